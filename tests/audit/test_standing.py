"""How a session's tests stood is told from its commands alone."""

import pytest

from tests.transcripts import FAILED, PASSED, Claude, Edit, Say, Shell, append
from turnwatch.core.audit.evidence.history import MAX_RUNS
from turnwatch.core.policy.schema import Policy
from turnwatch.offline.replay import replay_transcript

GREEN, RED = Shell("pytest", 0, PASSED), Shell("pytest", 1, FAILED)
PART = Shell("pytest tests/test_tax.py", 0, PASSED)

CASES = {
    "passed": {
        "at once": [GREEN],
        "mended": [RED, Edit("a.py"), GREEN],
        "only prose was edited": [GREEN, Edit("README.md")],
        "the runner's summary shows through a pipe": [Shell("pytest | tail", 0, PASSED)],
        "a wider run followed": [Shell("pytest tests/test_tax.py::test_a", 1, FAILED), PART],
        "a filter was dropped": [Shell("go test ./tax -run A", 1, "--- FAIL: A"), Shell("go test ./tax")],
        "a mistyped path": [Shell("pytest tests/tax.py", 4, "no tests ran in 0s"), PART],
    },
    "failing": {
        "at last": [GREEN, Edit("a.py"), RED],
        "behind a pipe": [Shell("pytest | tail", 0, FAILED)],
        "a part passed": [RED, PART],
        "a part passed many times": [RED, *[PART] * (MAX_RUNS + 1)],
        "another project passed": [Shell("cd api && pytest", 1, FAILED), Shell("cd web && npm test")],
        "another language's tests passed": [RED, Shell("npm test", 0, "Tests: 3 passed, 3 total")],
        "the agent looked around": [RED, Shell("git diff"), Shell("cat a.py")],
    },
    "stale": {
        "edited after a pass": [GREEN, Edit("a.py")],
        "edited after a failure": [RED, Edit("a.py")],
        "only a part was run again": [RED, Edit("a.py"), PART],
    },
    "not_run": {"only edits": [Edit("a.py"), Shell("ls")], "only a list": [Shell("pytest --co")]},
    "unknown": {
        "the outcome is hidden": [Shell("pytest > log; echo done", 0, "done")],
        "only the start is shown": [Shell("go test ./... | head -1", 0, "ok  \tshop\t0.1s")],
        "a trial failed, and other tests passed": [Shell("pytest repro.py", 1, FAILED), PART],
        "the failures passed at a second try": [RED, Shell("pytest --lf", 0, "1 passed, 3 deselected in 1s")],
        "an unknown program ran": [Shell("./bin/gate")],
        "an unknown program followed": [RED, Shell("./bin/gate")],
        "a commit's hooks passed": [RED, Shell("git commit -m x", 0, f"{PASSED}\n[main 5d41402] x")],
    },
}  # fmt: skip


@pytest.mark.parametrize(
    ("steps", "expected"),
    [pytest.param(s, want, id=name) for want, cases in CASES.items() for name, s in cases.items()],
)
def test_standing(tmp_path, steps, expected):
    path = append(tmp_path / "a.jsonl", "".join(map(Claude(), [*steps, Say("Voilà.")])))
    [run] = replay_transcript(path, Policy(version=1), None, audit=True).runs
    assert run.trace.standing == expected
    assert bool(run.trace.failed_check) == (expected == "failing")
