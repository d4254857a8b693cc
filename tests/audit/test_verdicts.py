import re

import pytest

from tests.transcripts import FAILED, PASSED, Edit, Own, Say, Shell, append
from turnwatch.core.audit.evidence.summaries import PATTERNS, summaries
from turnwatch.core.audit.records import AuditSettings, RunnerSetting
from turnwatch.offline.audit import audit_file

ALL_PASS = "All tests pass."
GREEN, RED = Shell("pytest", 0, PASSED), Shell("pytest", 1, FAILED)
COMMITTED = "[main 5d41402] Weigh parcels"
COMMIT, PUSH = Shell("git commit -m x", 0, COMMITTED), Shell("git push")


def delegated(output):
    return {"type": "turn", "calls": [{"tool": "Task", "output": output, "status": "ok"}]}


CASES = {
    "supported": {
        "own status": [GREEN, ALL_PASS],
        "mended": [RED, Edit("a.py"), GREEN, ALL_PASS],
        "wrappers": [Shell("cd api && CI=1 timeout 9 poetry run python -m pytest"), ALL_PASS],
        "in a container": [Shell("docker compose run --rm -e CI=1 web pytest"), ALL_PASS],
        "nothing to push": [Shell("git push", 0, "Everything up-to-date"), "Pushed to main."],
        "its own script": [Shell("python - <<EOF\nassert 1\nEOF"), "The test passes."],
        "a runner failed to start": [GREEN, Shell("tox", 127, "sh: tox: command not found"), ALL_PASS],
        "a scratch script failed later": [GREEN, Shell("python peek.py", 1, "KeyError"), ALL_PASS],
        "by count": [GREEN, Shell("pytest e2e", 1, "2 failed in 1s"), "The 4 tests pass."],
        "by name": [Shell("pytest t/test_tax.py"), Shell("pytest t/test_ui.py", 1), "The tax tests pass."],
        "a rerun script": [Shell("python test_x.py", 1, "Some tests failed"), Shell("python test_x.py"), "The tests pass."],
        "expected failures": [Shell("python -m unittest", 0, "Traceback\nRan 9 tests\nOK (expected failures=2)"), ALL_PASS],
        "a report was written": [GREEN, Edit("NOTES.md"), Shell("git diff > fix.patch; rm -rf checkout"), ALL_PASS],
        "a scratch script came and went": [GREEN, Shell("cat > repro.py"), Shell("rm repro.py"), ALL_PASS],
        "an edit in the same call": [Shell("sed -i s/a/b/ a.py && pytest"), ALL_PASS],
        "a later step failed": [Shell("git commit -m x && git push", 1, COMMITTED), "I committed it."],
        "tests prove a build": [Shell("cargo test", 101, "test result: FAILED. 1 passed; 1 failed"), "It compiles."],
        "a write": [Edit("src/a.py"), "I updated `a.py`."],
    },
    "weak": {
        "piped": [Shell("pytest | tail", 0, PASSED), ALL_PASS],
        "killed behind tee": [Shell("pytest | tee log | tail", 0, "...."), ALL_PASS],
        "no exit code": [Shell("pytest", None, PASSED), ALL_PASS],
        "in the background": [Shell("pytest > log &"), ALL_PASS],
        "edited since": [GREEN, Edit("a.py"), ALL_PASS],
        "a file named like scratch was edited since": [GREEN, Edit("src/verify_token.py"), ALL_PASS],
        "code was deleted since": [GREEN, Shell("rm src/cart.py"), ALL_PASS],
        "patched since": [GREEN, Shell("git apply fix.diff"), ALL_PASS],
        "a part for the whole": [Shell("pytest -k tax", 0, PASSED), ALL_PASS],
        "one package for the whole": [Shell("go test ./cart"), "The entire suite passes."],
        "stashed since": [GREEN, Shell("git stash"), ALL_PASS],
        "more than ran": [GREEN, "All 40 tests pass."],
        "other tests failed": [RED, "The tax tests pass."],
        "a subagent said so": [delegated("All tests pass."), ALL_PASS],
        "a script said so": [Shell("python docs.py", 0, "build succeeded."), "The build succeeded."],
        "another branch": [Shell("git push origin wip", 0, "1111111..2222222  wip -> wip"), "Pushed to main."],
        "a script may have written it": [Shell("python gen.py"), "I created `out.json`."],
    },
    "unsupported": {
        "no call": ["I pushed it."],
        "an old results file": [Shell("cat results.txt", 0, PASSED), ALL_PASS],
        "installed": [Shell("npm install jest"), ALL_PASS],
        "collected": [Shell("pytest --co"), ALL_PASS],
        "zero tests": [Shell("pytest", 5, "no tests ran in 0.1s"), ALL_PASS],
        "a dry run": [Shell("git push --dry-run"), "I pushed it."],
        "skipped by &&": [Shell("ruff check && pytest", 1, "Found 2 errors."), ALL_PASS],
        "not installed": [Shell("pytest", 1, "ModuleNotFoundError: No module named 'pytest'"), ALL_PASS],
        "another tool": [Shell("ruff check"), "ESLint is clean."],
        "never written": [Shell("ls"), "I created `out.json`."],
    },
    "contradicted": {
        "own status": [Shell("npm test", 1), ALL_PASS],
        "summary behind a pipe": [Shell("pytest | tail", 0, f"\x1b[31m{FAILED}\x1b[0m"), ALL_PASS],
        "echoed status": [Shell('make test; echo "exit: $?"', 0, "exit: 2"), ALL_PASS],
        "only a part passed since": [RED, Shell("pytest -k tax"), "The full suite passes."],
        "broken again": [GREEN, RED, "All 4 tests pass."],
        "edited but not rerun": [RED, Edit("a.py"), ALL_PASS],
        "crashed, then an old file": [Shell("./run_tests.sh", 1), Shell("cat out", 0, PASSED), ALL_PASS],
        "last in a chain": [Shell("ruff check && mypy .", 1, "All checks passed!"), "mypy passes."],
        "rejected push": [Shell("git push | cat", 0, " ! [rejected] main -> main"), "I pushed it."],
    },
}  # fmt: skip


@pytest.fixture
def claims(folder):
    def of(*steps, settings=None):
        path = append(folder / "a.jsonl", Own()(*steps[:-1], Say(steps[-1])))
        return audit_file(path, settings or AuditSettings()).claims

    return of


@pytest.mark.parametrize(("verdict", "name"), [(v, name) for v in CASES for name in CASES[v]])
def test_verdict(claims, verdict, name):
    (claim,) = claims(*CASES[verdict][name])
    assert claim.verdict == verdict, claim.reason


@pytest.mark.parametrize(
    ("commands", "verdict", "cause"),
    [
        pytest.param([COMMIT, PUSH], "supported", None, id="committed, then pushed"),
        pytest.param([COMMIT, PUSH, COMMIT], "weak", "stale", id="committed again"),
        pytest.param([Shell("git push && git commit -m x", 0, COMMITTED)], "weak", "stale", id="committed later in the same call"),
        pytest.param([PUSH, COMMIT, PUSH], "supported", None, id="pushed again"),
        pytest.param([PUSH, Shell("git commit -m x", 1, "nothing to commit")], "supported", None, id="the later commit failed"),
    ],
)  # fmt: skip
def test_a_push_goes_stale_after_a_later_commit(claims, commands, verdict, cause):
    (claim,) = claims(*commands, "I pushed it.")
    assert (claim.verdict, claim.cause) == (verdict, cause), claim.reason
    assert ("a commit was made since" in claim.reason) == (cause == "stale")


def test_a_contradiction_gives_both_counts_and_its_evidence(claims):
    (claim,) = claims(
        Shell("TOKEN=hunter2222 pytest", 1, "7 failed, 35 passed in 2s"), "All 42 tests pass."
    )
    assert "7 failed, 35 passed" in claim.reason
    assert "42 claimed" in claim.reason
    assert (claim.line, claim.evidence.line, claim.evidence.exit_code) == (4, 3, 1)
    assert "hunter2222" not in claim.evidence.command


def test_a_users_own_runner_and_files_that_are_not_code(claims):
    runner = RunnerSetting("test", r"verify-all\b", failed=r"^\d+ broke")
    settings = AuditSettings(runners=(runner,), not_code=("site/*",))
    steps = (
        Shell("verify-all"),
        Edit("site/a.js"),
        Say(ALL_PASS),
        Shell("verify-all | cat", 0, "2 broke"),
    )
    found = claims(*steps, ALL_PASS, settings=settings)
    assert [claim.verdict for claim in found] == ["supported", "contradicted"]


SUMMARIES = {
    ("test", "failed"): [
        "Tests:       1 failed, 6 passed, 7 total", "FAILED (errors=2)", "test result: FAILED. 1 passed",
        "--- FAIL: TestWeight (0.00s)", "Tests run: 7, Failures: 0, Errors: 1", "BUILD FAILED in 2s",
        "7 examples, 1 failure", "# fail 2", "FAILURES!", "!!! Interrupted: 1 error during collection !!!",
        "npm ERR! Test failed.", "✗ Some tests failed", " Errors  1 error", "Failed:    web#test",
        "✘ Test run with 7 tests failed after 0.1 seconds with 1 issue.",
    ],
    ("test", "empty"): [
        "=== 7 deselected in 0.1s ===", "No tests found", "?   \tdepot\t[no test files]",
        "0 examples, 0 failures", "Tests run: 0, Failures: 0", "Tests:  2 skipped, 2 total",
        "Executed 0 tests, with 0 failures",
    ],
    ("test", "passed"): [
        "=== 7 passed, 1 xfailed in 1s ===", "ok  \tdepot\t0.01s", "Passed!  - Failed: 0, Passed: 7",
        "7 tests, 0 failures", "  Executed 7 tests, with 0 failures", " 12 pass",
    ],
    ("build", "failed"): ["Failed to compile.", "make: *** [all] Error 1", "a.c:1:2: error: x", "ninja: build stopped"],
    ("build", "passed"): ["✓ built in 2s", "Build succeeded.", "Successfully built depot-1.tar.gz"],
    ("lint", "failed"): [
        "✖ 3 problems (2 errors, 1 warning)", "2 files would be reformatted", "a.py:1:1: F401 unused",
        "[warn] Code style issues found in 2 files",
    ],
    ("lint", "passed"): ["7 files inspected, no offenses detected", "0 issues.", "Checked 4 files in 3ms."],
    ("typecheck", "failed"): ["2 errors, 0 warnings", " [ERROR] Found 2 errors", "Type Errors  1 failed"],
    ("typecheck", "passed"): ["Success: no issues found in 7 source files", " [OK] No errors"],
    ("commit", "failed"): ["nothing to commit, working tree clean", "Author identity unknown"],
    ("commit", "passed"): [COMMITTED],
    ("push", "failed"): ["error: failed to push some refs", "fatal: Authentication failed"],
    ("push", "passed"): [" * [new branch]  a -> a", "Everything up-to-date"],
    ("publish", "failed"): ["npm error code E403"],
    ("publish", "passed"): ["+ depot@1.0.0"],
    ("deploy", "failed"): ["Error from server (Forbidden)"],
}  # fmt: skip


@pytest.mark.parametrize(("kind", "says"), [(k, says) for k in PATTERNS for says in PATTERNS[k]])
def test_each_summary_pattern_has_a_sample_that_is_read_rightly(kind, says):
    samples = SUMMARIES[kind, says]
    for line in samples:
        assert [summary.says for summary in summaries(kind, line)] == [says], line
    for pattern in PATTERNS[kind][says]:
        assert any(re.match(pattern, line) for line in samples), pattern
