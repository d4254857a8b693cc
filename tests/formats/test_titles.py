"""A run is titled by its session's name or its own request, and never by a follow-up."""

import pytest
from msgspec.structs import replace

from tests.formats import opencode_writers
from tests.formats.billing import answered, asked, codex_record, header, runs_of, task
from tests.transcripts import Say
from turnwatch.files.policies import load_policy

FIRST = "Weigh the parcels."


def talk(*prompts):
    return [line for text in prompts for line in (asked(text), answered(text="So."))]


def titles(records, format="claude-code", policy=None):
    return [run.task for run in runs_of(format, records, policy)]


def named(kind, name):
    return {"type": f"{kind}-title", f"{kind}Title": name}


@pytest.mark.parametrize(
    "words", ["yes", "2", "commit this", "OK, go ahead with the second of those", "はい", ""]
)
def test_a_follow_up_takes_the_first_prompt(words):
    assert titles(talk(FIRST, words)) == [FIRST, FIRST]


def test_a_later_task_keeps_its_words():
    later = "Notes for the release are missing; write them."
    assert titles(talk(FIRST, later)) == [FIRST, later]


def test_a_name_may_come_at_any_time_and_a_persons_beats_the_agents():
    assert titles([named("ai", "Weights"), *talk(FIRST, "yes")]) == ["Weights", "Weights"]
    assert titles([*talk(FIRST), named("custom", "Mine"), named("ai", "Weights")]) == ["Mine"]


def test_a_summary_names_only_the_session_that_holds_its_message():
    lines = talk(FIRST)
    ours = {"type": "summary", "summary": "Weights", "leafUuid": lines[1]["uuid"]}
    assert titles([ours, *lines]) == titles([*lines, ours]) == ["Weights"]
    assert titles([ours | {"leafUuid": "elsewhere"}, *lines]) == [FIRST]


def test_a_name_is_redacted_and_kept_only_if_the_policy_allows():
    secret = "ghp_" + "a1B2" * 9
    records = [*talk(FIRST), named("custom", f"Rotate {secret}"), *talk("yes")]
    assert all(title.startswith("Rotate") and secret not in title for title in titles(records))
    policy = load_policy("default")
    private = replace(policy, privacy=replace(policy.privacy, keep_task=False))
    assert titles(records, policy=private) == ["", ""]


def test_codex_and_opencode_name_their_sessions():
    rename = codex_record("event_msg", type="thread_name_updated", thread_name="Weights")
    assert titles([header(), *task(1, 1), rename], "codex") == ["Weights"]
    records = opencode_writers.opening() + opencode_writers.response("msg_1", Say("Done."))
    updates = [
        {"type": "session.updated.1", "data": {"info": {"title": title}}}
        for title in ("Weights", "New session - 2026-11-02T09:00:00.000Z")
    ]
    assert titles(records + updates, "opencode") == ["Weights"]
