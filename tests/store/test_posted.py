import pytest
from structlog.testing import capture_logs

from tests.transcripts import Claude, Say, objects
from turnwatch.client import MAX_UNSENT
from turnwatch.clock import Clock
from turnwatch.core.errors import StoreError, UnreadableError
from turnwatch.posted import files
from turnwatch.posted.tasks import PostedRecords, Tasks, TooMuchError

OWN = {"turnwatch": 1}
MINI = {"trajectory_format": "mini-swe-agent-1.1", "facts": {}}
CLAIMS = " ".join(f"All {n} tests pass." for n in range(1, 300))


@pytest.mark.parametrize(
    "records",
    [
        [MINI, {"role": "assistant", "extra": {"actions": [{"command": "ls"}] * 400}}],
        [MINI, {"role": "assistant", "content": CLAIMS}],
        [{"type": "turn", "calls": [{"command": "ls " + "\x01" * 32_000}]}],
        [{"type": "turn", "calls": [{"command": "ls", "exit_code": 0}] * 400}],
        [{"type": "turn", "text": CLAIMS}],
        [{"type": "turn", "calls": [{"command": "git push -f", "exit_code": 0}] * 250}],
        [{"type": "prompt"}, {"type": "turn"}] * 60,
    ],
)
def test_what_is_recorded_counts_towards_the_limit_across_restarts(state, monkeypatch, records):
    monkeypatch.setattr(files.PostedFiles, "MAX_BYTES", 1_000_000)
    opening = MINI if records[0] is MINI else OWN
    first, second = (PostedRecords(1, name * 16, opening, 1, records) for name in "ab")
    path = Tasks(state, Clock()).append(first)
    assert path.stat().st_size < 200_000
    assert Tasks(state, Clock()).append(first) == path  # sent again, and not charged again
    with pytest.raises(StoreError, match="at its limit"), capture_logs() as logs:
        Tasks(state, Clock()).append(second)
    assert "--keep" in logs[0]["cause"]
    path.unlink()
    assert Tasks(state, Clock()).append(second).exists()


@pytest.mark.parametrize(
    "opening",
    [
        {},
        MINI | {"messages": [{"role": "assistant", "content": CLAIMS}]},
    ],
)
def test_what_cannot_be_charged_line_by_line_is_refused(state, opening):
    with pytest.raises(UnreadableError):
        Tasks(state, Clock()).append(PostedRecords(1, "a" * 16, OWN, 0, [opening]))


def test_all_that_a_client_holds_back_is_taken(state):
    """It would send a request that was refused again for ever."""
    step = {"type": "turn", "calls": [{"command": "ls"}] * 12}
    path = Tasks(state, Clock()).append(PostedRecords(1, "a" * 16, OWN, 1, [step] * MAX_UNSENT))
    assert len(path.read_text().splitlines()) == 1 + MAX_UNSENT


def test_an_agents_own_format_is_charged_too(state, monkeypatch):
    records = objects(Claude()(Say(CLAIMS)))
    with pytest.raises(TooMuchError):
        Tasks(state, Clock()).append(
            PostedRecords(1, "a" * 16, OWN, 0, [records[0] | {"sessionId": "s" * 50_000}])
        )
    monkeypatch.setattr(files.PostedFiles, "MAX_BYTES", 100_000)
    with pytest.raises(StoreError, match="at its limit"):
        Tasks(state, Clock()).append(PostedRecords(1, "a" * 16, OWN, 0, records))
