"""The report says how sessions ended, and lists those that ended badly."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.transcripts import FAILED, PASSED, Claude, Edit, Say, Shell, append, objects
from turnwatch.core.run import Run
from turnwatch.views.report.endings import with_endings
from turnwatch.views.report.records import RunRecord

GREEN, RED, DONE = Shell("pytest", 0, PASSED), Shell("pytest", 1, FAILED), Say("Voilà.")


def test_sessions_are_counted_by_their_last_run(turnwatch, tmp_path):
    mended, folder = Claude(), tmp_path / "runs"
    sessions = {
        "failing": Claude()(RED, DONE),
        "mended": mended(RED, DONE) + mended.prompt("Go on.") + mended(Edit("a.py"), GREEN, DONE),
        "stale": Claude()(GREEN, Edit("a.py"), DONE),
        "at_work": Claude()(RED),
        "left": Claude(time=datetime.now(UTC) - timedelta(days=2))(Edit("a.py")),
    }
    for name, text in sessions.items():
        append(folder / f"{name}.jsonl", text)
    totals, failing, left = objects(turnwatch("report", folder, "--json").stdout)
    assert totals["standings"] == {
        "passed": 1,
        "failing": 1,
        "stale": 1,
        "not_run": 1,
        "unknown": 0,
    }
    [concern] = failing["concerns"]
    assert (failing["path"], concern["kind"]) == (str(folder / "failing.jsonl"), "failing")
    assert "line 2: pytest" in concern["reason"]
    assert [each["kind"] for each in left["concerns"]] == ["cut_off"]
    line = "Tests at the end of 4 sessions: 1 passed, 1 failing, 1 stale, 1 not run."
    assert line in turnwatch("report", folder).stdout


@pytest.mark.parametrize(
    ("facts", "silence", "is_listed"),
    [
        ({"ended": "budget"}, 0, True),
        ({"ended": "budget", "interactive": True}, 0, False),
        ({"ended": "error", "interactive": False}, 0, True),
        ({"ended": "error"}, 0, False),
        ({"ended": "error", "interactive": False, "subagent": True}, 0, False),
        ({"ended": "interrupted", "interactive": False}, 0, False),
        ({"format": "atif", "calling": True}, 3600, True),
        ({"format": "atif", "calling": True}, 60, False),
        ({"format": "atif", "calling": True, "waiting": True}, 3600, False),
        ({"interactive": False, "calling": True}, 3600, False),
    ],
)
def test_only_unattended_runs_are_cut_off(facts, silence, is_listed):
    run = Run(**{"id": "a", "number": 1, "path": "a", "format": "claude-code"} | facts)
    [record] = with_endings([RunRecord(run, 0, ())], silence)
    assert [each.kind for each in record.concerns] == ["cut_off"] * is_listed
