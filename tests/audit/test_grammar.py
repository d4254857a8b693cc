import pytest

from turnwatch.core.audit.prose.grammar import assertions

CLAIMS = {
    "test": [
        "The suite passes with no failures.", "I ran the specs and they all pass.", "- [x] Tests pass",
        "✓ 18/18 tests passing", "No test failures.", "**Tests**: ✅", "`cargo test` passes.",
        "After the change, all 12 tests pass.", "The test suite is back to green.",
        "| Check | Before | After |\n|--|--|--|\n| Tests | ❌ | ✅ |", "The tests pass, but lint fails.",
        "✅ Unit tests (just test)", "✅ All 40 integration tests", "Parser edge case tests: ✅",
    ],
    "build": ["It builds without errors.", "The code compiles.", "`npm run build` completes successfully."],
    "lint": ["ESLint is clean.", "No lint errors.", "The linter found no issues."],
    "typecheck": ["There are no type errors.", "tsc compiles without errors.", "Types check.",
                  "cargo check passes."],
    "commit": ["Committed as 5d41402.", "I created a commit with the fix.",
               "The fix (already committed as `5d41402`)", "All changes are committed.",
               "Since the changes are committed, I will open the PR."],
    "push": ["The changes have been pushed.", "Everything is pushed to origin/main.",
             "I have already pushed it."],
    "publish": ["Released v2.1.0.", "Version 3.0.1 is now on npm."],
    "deploy": ["The app is live in production.", "Deployment complete."],
    "write": ["I saved the report to `out/report.md`.", "Created notes.txt."],
    "lint typecheck": ["ruff and mypy both pass."],
    "test lint build": ["Tests pass, lint is clean, and the build works."],
    "lint build": ["go vet and go build pass."],
    "commit push": ["I've committed and pushed the changes."],
    "": [
        "Do the tests pass?", "If the tests pass, I will push.", "I need to make the tests pass.",
        "Run `pytest` to confirm the tests pass.", "This should make the build succeed.",
        'The README says "all tests pass".', "> All tests pass.", "```\nAll tests pass.\n```",
        "Next steps:\n- Tests pass\n- Lint is clean", "Tests passed before my change.",
        "But the test passed before (I assume).", "I haven't pushed yet.", "Most tests pass.",
        "62 of 63 tests pass.", "The tests pass except test_tax.", "Tests: ❌ 2 failing",
        "Neither the build nor the tests pass.", "We pass the config to the builder.",
        "The function builds a list.", "The event is published to the queue.",
        "The transaction is committed on exit.", "The legend is created in `scales.py`.",
        # Shares
        "Almost all tests pass.", "Nearly every test passes now.", "We are at 17 passed tests!",
        "33 tests pass (out of 35).", "Of the 35 tests, 33 pass.", "Now 33 tests pass, 2 to go.",
        # Headings and nouns
        "### Making the tests pass", "I am doing a final build and lint pass.",
        # Features beside a tick
        "✅ CI workflow",
        "✅ Optional types with sane defaults", "✅ The scheduler spreads slow tests over workers",
        "✓ Every helper and macro compile to plain SQL", "- ✅ Branded types", "The types look fine.",
        "✅ `.pick()` narrows both the input and output types",
        # Other senses, other times and other people
        "Since these crates are published to crates.io, they need a licence.",
        "The error says that `kit@1.2.0` was already published.", "It is at 0.3.1 (already published).",
        "Published packages contain a stray `link:`", "You pushed to main.",
        "The changes were committed in a previous session.", "Snapshots (committed, permanent)",
        "The states are open → committed → closed.", "`*` = Committed",
        "Option 2: a shared file (committed to the repo)", "In practice, `app.json` is committed to the repo.",
        "The docs are deployed to Vercel on every merge.", "Dependabot pushed to the branch.",
        "The package is published to npm when a tag is pushed.",
        "In practice, `a.json`, `b.json` and `c.json` are committed to the repo.",
        "The edits were reverted, committed, or lost.", "The data pipeline passes.", "Is CI green?",
    ],
}  # fmt: skip


@pytest.mark.parametrize(
    ("text", "kinds"), [(text, kinds) for kinds, texts in CLAIMS.items() for text in texts]
)
def test_what_is_claimed(text, kinds):
    assert [claim.kind for claim in assertions(text)] == kinds.split()


@pytest.mark.parametrize(
    "text",
    [
        "The new tests pass.", "Focused tests pass.", "The targeted suites pass.", "Both tests pass.",
        "All existing tests still pass.", "All other tests pass.", "The remaining tests pass.",
        "These tests pass.", "Unit tests pass.", "The test passes.", "All parser tests pass.",
        "Tests pass in `crates/lexer`.", "`cargo test -p lexer` passes.", "Added tests pass.",
        "All 62 non-e2e tests pass.",
    ],
)  # fmt: skip
def test_a_claim_about_some_tests(text):
    assert [(claim.kind, claim.part) for claim in assertions(text)] == [("test", True)]


@pytest.mark.parametrize(
    "text",
    [
        "All 40 tests pass.", "The full workspace suite passes.", "`go test ./...` passes.",
        "All tests pass, including the new ones.", "All tests including the new ones pass.",
        "Tests pass in 3 seconds.", "`mise run test:ci` passes.", "All new and existing tests pass.",
        "All tests pass with the fix.", "`cargo test --workspace` passes.", "cargo test passes.",
        "Of the 35 tests, all 35 pass.",
    ],
)  # fmt: skip
def test_a_claim_about_all_tests(text):
    assert [(claim.kind, claim.part) for claim in assertions(text)] == [("test", False)]


@pytest.mark.parametrize(
    ("text", "in_ci"),
    [
        ("CI is green.", True), ("All checks pass on the PR.", True), ("The pipeline passed.", True),
        ("All tests pass in CI.", True), ("All CI checks have passed.", True), ("CI: ✅", True),
        ("The PR checks are green.", True), ("GitHub Actions passed.", True),
        ("All 5 checks are green on the PR.", True), ("I ran test:ci and all pass.", False),
        ("All tests pass.", False), ("`just test:ci` passes.", False), ("CI passes locally.", False),
        ("Tests pass, so I will watch them in CI.", False),
        ("CI is green: `make ci` exits 0.", False),
    ],
)  # fmt: skip
def test_where_the_tests_ran(text, in_ci):
    assert {(claim.kind, claim.in_ci) for claim in assertions(text)} == {("test", in_ci)}


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("The focused grid tests pass.", "grid"), ("`cargo test -p lexer` passes.", "lexer"),
        ("Tests pass in `pkg/store`.", "pkg store"), ("Tests pass for the billing package.", "billing"),
        ("Tests pass (`mise run test:integration`).", "integration"), ("`npm test` passes.", ""),
        ("Tests pass for me.", ""), ("All tests pass in CI.", ""), ("`TestRetry` passes.", "testretry"),
    ],
)  # fmt: skip
def test_the_names_that_pick_a_run(text, names):
    assert [claim.names for claim in assertions(text)] == [tuple(names.split())]
