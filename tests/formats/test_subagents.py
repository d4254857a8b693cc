"""A subagent with a file of its own says whose it is."""

from itertools import takewhile

import pytest

from tests.formats.writers import codex, gemini
from tests.transcripts import Say, Shell, append, jsonl, objects
from turnwatch.core.events import Session, Turn
from turnwatch.transcripts.files import read
from turnwatch.transcripts.follower import Follower

STEPS = [Shell("make"), Say("It builds.")]


def rollout(**header):
    records = objects(codex(STEPS))
    records[0]["payload"] |= header
    return jsonl(records)


def chat(kind):
    header, *messages = objects(gemini(STEPS))
    return jsonl([header | {"kind": kind}, *messages])


SPAWNED = {"subagent": {"thread_spawn": {"parent_thread_id": "root", "depth": 1}}}
CASES = {
    "codex": ("a.jsonl", rollout(source=SPAWNED), "root"),
    "codex review": (
        "a.jsonl",
        rollout(source={"subagent": "review"}, parent_thread_id="root"),
        "root",
    ),
    "codex, parent unsaid": ("a.jsonl", rollout(source={"subagent": "review"}), None),
    "a person's fork": ("a.jsonl", rollout(source=None, forked_from_id="root"), None),
    "gemini": ("chats/root/a.jsonl", chat("subagent"), "root"),
    "gemini, moved": ("saved/a.jsonl", chat("subagent"), None),
    "gemini, no subagent": ("chats/old/a.jsonl", chat("main"), None),
}


@pytest.mark.parametrize(("name", "text", "parent"), CASES.values(), ids=CASES)
def test_the_parent_is_told_before_the_first_turn(folder, name, text, parent):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    path = append(folder / name, text)
    events = list(read(path).events)
    assert list(Follower(path).poll().events) == events
    opening = takewhile(lambda event: not isinstance(event, Turn), events)
    assert [e.parent for e in opening if isinstance(e, Session) and e.id] == [parent]
    assert not [e for e in events if isinstance(e, Session) and (e.shared or e.interactive)]
