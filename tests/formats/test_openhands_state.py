"""The OpenHands SDK keeps its model and tokens beside its events, and saves them afterwards."""

import json

from turnwatch.core.events import Session, Usage
from turnwatch.transcripts.files import read
from turnwatch.transcripts.follower import Follower
from turnwatch.transcripts.stamps import stamp_of


def write_replies(events, number):
    events.mkdir()
    for n in range(number):
        reply = {"kind": "MessageEvent", "source": "agent", "llm_response_id": f"r{n}"}
        reply["llm_message"] = {"content": "Done."}
        (events / f"event-{n:05}-a.json").write_text(json.dumps(reply))


def save_state(events, *spent):
    usages = [{"response_id": f"r{n}", "prompt_tokens": each} for n, each in enumerate(spent)]
    user = {"token_usages": usages, "accumulated_token_usage": {"prompt_tokens": sum(spent)}}
    state = {"agent": {"llm": {"model": "m"}}, "stats": {"usage_to_metrics": {"default": user}}}
    (events.parent / "base_state.json").write_text(json.dumps(state))


def tokens(events):
    return [(each.at.line, each.input_tokens) for each in events if type(each) is Usage]


def test_each_turn_has_its_own_tokens(tmp_path):
    write_replies(folder := tmp_path / "events", 2)
    save_state(folder, 100, 250)
    events = list(read(folder).events)
    assert tokens(events) == [(1, 100), (2, 250)]
    assert [each.model for each in events if type(each) is Session] == ["m"]


def test_tokens_saved_later_are_read_once(tmp_path):
    write_replies(folder := tmp_path / "events", 2)
    before, follower = stamp_of(folder), Follower(folder)
    (tmp_path / "base_state.json").write_text('{"agent": ')
    assert tokens(follower.poll().events) == []
    while stamp_of(folder) == before:  # file times are coarse
        save_state(folder, 100)
    save_state(folder, 100, 250)
    assert tokens(follower.poll().events) == [(2, 350)]
    assert not follower.poll().events
