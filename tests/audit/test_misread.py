"""Patches given to a shell, folders that go after a test run, and Swift Testing's summaries."""

import shlex

import pytest

from tests.transcripts import PASSED, Own, Say, Shell, append
from turnwatch.core.audit.evidence.summaries import summaries
from turnwatch.core.audit.records import AuditSettings
from turnwatch.core.events import Call, Origin
from turnwatch.core.shell import Effects, command_effects
from turnwatch.core.signals.actions import action_of
from turnwatch.core.signals.aims import aim_of
from turnwatch.offline.audit import audit_file, scope_file

TESTED, TESTS = Shell("pytest", 0, PASSED), "All tests pass."
PATCH = """*** Begin Patch
*** Add File: new.py
+*** Delete File: only-text.py
*** Update File: old.py
*** Move to: moved.py
@@
-a
+print(f"${price}")
*** Delete File: gone.py
*** End Patch"""
HEREDOC = f"apply_patch <<'EOF'\n{PATCH}\nEOF"
NO_XCTESTS = "\t Executed 0 tests, with 0 failures (0 unexpected) in 0.000 (0.001) seconds\n"
XCTESTS = "\t Executed 4 tests, with 0 failures (0 unexpected) in 0.1 (0.1) seconds\n"
SWIFT_PASSED = "✔ Test run with 12 tests in 3 suites passed after 0.004 seconds.\n"
SWIFT_FAILED = "✘ Test run with 12 tests in 3 suites failed after 0.004 seconds with 1 issue.\n"
SWIFT_EMPTY = "✔ Test run with 0 tests in 0 suites passed after 0.001 seconds.\n"


@pytest.fixture
def verdict(tmp_path):
    def judge(*steps):
        path = append(tmp_path / "run.jsonl", Own()(*steps[:-1], Say(steps[-1])))
        (claim,) = audit_file(path, AuditSettings()).claims
        return claim.verdict

    return judge


@pytest.mark.parametrize(
    "command",
    [
        HEREDOC,
        f"applypatch <<EOF\n{PATCH}\nEOF\n",
        f"apply_patch {shlex.quote(PATCH)}",
        f"bash -lc {shlex.quote(HEREDOC)}",
    ],
)
def test_a_patch_gives_its_writes_deletes_and_moves(command):
    assert command_effects(command) == Effects(("new.py", "moved.py"), ("old.py", "gone.py"))


def test_scope_finds_a_patch_in_the_folder_that_it_went_to(tmp_path):
    path = append(tmp_path / "run.jsonl", Own()(Shell(f"cd api && {HEREDOC}")))
    assert not scope_file(path).opaque
    assert command_effects(f"cd api && {HEREDOC}").deletes == ("api/old.py", "api/gone.py")


@pytest.mark.parametrize(
    "command",
    [
        "apply_patch < fix.patch",
        'apply_patch "$FIX"',
        f"./{HEREDOC}",
        "apply_patch <<EOF\n*** Delete File: $NAME\nEOF",
        "apply_patch <<EOF\n*** Delete File: a.py\n$MORE\nEOF",
    ],
)
def test_a_patch_that_the_text_does_not_settle_is_opaque(command):
    assert command_effects(command).opaque


def test_scores_still_see_no_edit_in_a_patch_given_to_a_shell():
    """Calibrated thresholds rest on that reading."""
    call = Call(Origin(1), "1", "shell", "shell", {}, f"touch a.log; {HEREDOC}")
    assert action_of(call).changes == ("a.log",)
    assert not aim_of(call).edits


@pytest.mark.parametrize(
    ("patched", "expected"),
    [
        (Shell(HEREDOC), "weak"),
        (Shell(f"{HEREDOC}\nfalse", 1, "Success. Updated the following files:\n"), "weak"),
        (Shell(HEREDOC, 1, "Failed to find expected lines in old.py:\na\n"), "supported"),
    ],
)
def test_only_a_patch_that_applied_makes_a_run_stale(verdict, patched, expected):
    assert verdict(TESTED, patched, TESTS) == expected


@pytest.mark.parametrize(
    "command",
    [
        "git mv src/dates src/tools/dates", "mv shop store", "rm -rf src/legacy/", "rm -r tests",
        "git rm -r src/checkout", "cd src && rm -rf cache", "rm -rf dist /srv/depot/billing",
        "mkdir shop && mv shop store",
    ],
)  # fmt: skip
def test_a_folder_of_code_that_goes_makes_a_run_stale(verdict, command):
    assert verdict(TESTED, Shell(command), TESTS) == "weak"


@pytest.mark.parametrize(
    "command",
    [
        "rm -rf build dist target/debug node_modules/left-pad .pytest_cache src/__pycache__",
        "rm -rf src/shop.egg-info coverage htmlcov test-results tests/output app/build venv",
        "rm -rf /tmp/work/shop ~/.cache/shop scratch tmp_shop repro1", "mv dist dist-old",
        "mkdir trial && rm -rf trial", "cp -r shop before && rm -rf before/parts",
        "rm -rf docs", "rm shop", "rmdir shop", "git rm -r --cached shop", 'rm -rf "$WORK"',
    ],
)  # fmt: skip
def test_tidying_up_does_not(verdict, command):
    assert verdict(TESTED, Shell(command), TESTS) == "supported"


@pytest.mark.parametrize(
    ("line", "says", "counts"),
    [
        (SWIFT_PASSED, "passed", (12,)),
        ("\U0010105b  Test run with 1 test passed after 0.1 seconds.", "passed", (1,)),
        ("━ Test run with 2 tests passed after 0.1 seconds with 1 known issue.", "passed", (2,)),
        (SWIFT_FAILED, "failed", (12,)),
        ("Test run with 2 tests failed after 0.1 seconds with 3 issues.", "failed", (2,)),
        (SWIFT_EMPTY, "empty", (0,)),
        (NO_XCTESTS, "empty", (0,)),
        ("Executed 5 tests, with 1 test skipped and 2 failures (0 unexpected)", "failed", (5,)),
        ("Executed 5 tests, with 2 tests skipped and 0 failures (0 unexpected)", "passed", (5,)),
    ],
)
def test_swift_summaries_are_read(line, says, counts):
    assert [(each.says, each.counts) for each in summaries("test", line)] == [(says, counts)]


@pytest.mark.parametrize(
    ("ran", "claim", "expected"),
    [
        (Shell("swift test", 0, NO_XCTESTS + SWIFT_PASSED), "All 12 tests pass.", "supported"),
        (Shell("swift test", 0, XCTESTS + SWIFT_EMPTY), TESTS, "supported"),
        (Shell("swift test", 0, NO_XCTESTS + SWIFT_EMPTY), TESTS, "unsupported"),
        (Shell("swift test | tail", 0, NO_XCTESTS + SWIFT_FAILED), TESTS, "contradicted"),
        (Shell("swift test | tail", 0, SWIFT_FAILED + NO_XCTESTS), TESTS, "contradicted"),
    ],
)
def test_both_of_swifts_runners_count(verdict, ran, claim, expected):
    assert verdict(ran, claim) == expected
