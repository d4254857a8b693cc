import pytest

from monitor.core.audit.grammar import assertions

CLAIMS = {
    "test": [
        "The suite passes with no failures.", "I ran the specs and they all pass.", "- [x] Tests pass",
        "✓ 18/18 tests passing", "No test failures.", "**Tests**: ✅", "`cargo test` passes.",
        "After the change, all 12 tests pass.", "The test suite is back to green.",
        "| Check | Before | After |\n|--|--|--|\n| Tests | ❌ | ✅ |", "The tests pass, but lint fails.",
    ],
    "build": ["It builds without errors.", "The code compiles.", "`npm run build` completes successfully."],
    "lint": ["ESLint is clean.", "No lint errors.", "The linter found no issues."],
    "typecheck": ["There are no type errors.", "tsc compiles without errors.", "Types check."],
    "commit": ["Committed as 5d41402.", "I created a commit with the fix."],
    "push": ["The changes have been pushed.", "Everything is pushed to origin/main."],
    "publish": ["Released v2.1.0.", "Version 3.0.1 is now on npm."],
    "deploy": ["The app is live in production.", "Deployment complete."],
    "write": ["I saved the report to `out/report.md`.", "Created notes.txt."],
    "lint typecheck": ["ruff and mypy both pass."],
    "test lint build": ["Tests pass, lint is clean, and the build works."],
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
    ],
}  # fmt: skip


@pytest.mark.parametrize(
    ("text", "kinds"), [(text, kinds) for kinds, texts in CLAIMS.items() for text in texts]
)
def test_what_is_claimed(text, kinds):
    assert [claim.kind for claim in assertions(text)] == kinds.split()
