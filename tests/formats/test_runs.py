"""Where a run begins and ends, what it has spent, and which records say nothing of it."""

import pytest

from tests.chained import commands_in
from tests.formats.writers import (
    PROMPT,
    WRITERS,
    claude,
    claude_stream,
    copilot,
    gemini,
    gemini_stream,
)
from tests.transcripts import Say, Shell, append, jsonl, objects
from turnwatch.core.formats.decoder import LineDecoder
from turnwatch.core.formats.registry import FORMATS
from turnwatch.files.policies import load_policy
from turnwatch.offline.replay import trace_file

WORK = [Shell("make", say="Building."), Say("It builds.")]


@pytest.fixture
def runs(tmp_path_factory):
    def of(records, *fields):
        path = append(tmp_path_factory.mktemp("runs") / "a.jsonl", jsonl(records))
        traces = trace_file(path, load_policy("default"))
        return [tuple(getattr(run, f) for f in fields or ("turns", "ended")) for run in traces]

    return of


def renamed(records, *keys):
    return [each | {key: f"{each[key]}b" for key in keys if key in each} for each in records]


@pytest.mark.parametrize("writer", [gemini, gemini_stream])
def test_geminis_words_before_a_call_are_not_the_end(runs, writer):
    ((ended, looks),) = runs(objects(writer(WORK[:1] * 5)), "ended", "looks")
    assert (ended, [look.turn for look in looks]) == (None, [1, 2, 3, 4, 5])
    assert runs(objects(writer(WORK))) == [(2, "finished")]


def test_a_gemini_call_counts_from_when_it_is_scheduled(runs, folder):
    *opening, settled = objects(gemini(WORK[:1]))
    call = settled["toolCalls"][0] | {"status": "scheduled", "result": None}
    opening.append(settled | {"toolCalls": [call]})
    assert runs(opening) == [(1, None)]
    path = append(folder / "a.jsonl", jsonl([*opening, settled, settled]))
    assert [ran.exit_code for ran in commands_in(path)] == [0]


def test_resuming_gemini_does_not_finish_a_killed_run(runs):
    text = "[The previous response was interrupted before it completed.]"
    filler = {"id": "f", "type": "gemini", "content": [{"text": text}], "tokens": None}
    assert runs([*objects(gemini(WORK[:1])), filler]) == [(1, "interrupted")]


def test_nobody_prompts_a_gemini_subagent_twice(runs):
    header, *messages = objects(gemini(WORK))
    assert runs([header | {"kind": "subagent"}, *messages, *renamed(messages, "id")]) == [
        (4, "finished")
    ]


def copilot_event(kind, data, **fields):
    return {"type": kind, "data": data, "parentId": None} | fields


def with_usage(records):
    usage = {"usage": {"inputTokens": 1000, "outputTokens": 50}}
    for record in records:
        if record["type"] == "assistant.message":
            yield record | {"type": "session.usage_record", "data": usage}
            record["data"]["outputTokens"] = 50
        yield record


def test_copilots_tokens_count_once_at_once_and_for_whoever_spent_them(runs):
    root = list(with_usage(objects(copilot(WORK))))
    helper = [each | {"agentId": "helper"} for each in renamed(root[1:], "id")]
    totals = {"modelMetrics": {"any": {"usage": {"inputTokens": 4000, "outputTokens": 200}}}}
    assert runs(root[:5], "tokens") == [(1050,)]
    whole = [*root, *helper, copilot_event("session.shutdown", totals)]
    assert runs(whole, "subagent", "tokens") == [(False, 2100), (True, 2100)]


def test_copilots_stream_names_its_session_last(runs):
    records = [*objects(copilot(WORK[:1]))[1:], {"type": "result", "sessionId": "s", "exitCode": 1}]
    assert runs(records, "session", "ended") == [("s", "error")]


@pytest.mark.parametrize("case", ["claude-code", "codex", "copilot", "gemini", "cursor"])
@pytest.mark.parametrize(("text", "turns"), [("turnwatch: not so.", [4]), ("Again.", [2, 2])])
def test_a_hand_back_is_no_prompt(runs, case, text, turns):
    first = WRITERS[case][1](WORK)
    second = renamed(objects(first.replace(PROMPT, text)), "id", "uuid")
    assert text in str(second)
    second = [each for each in second if "projectHash" not in each]
    assert [count for count, _ in runs(objects(first) + second)] == turns


def test_a_first_prompt_may_start_with_our_name(runs):
    records = objects(copilot(WORK).replace(PROMPT, "turnwatch: fix its weights."))
    assert runs(records, "id") == runs(objects(copilot(WORK)), "id")


def test_each_prompt_in_claudes_stream_is_a_run_but_no_other_init_is(runs):
    pair = renamed(objects(claude_stream(WORK)))
    for number, record in enumerate(pair):
        record["uuid"] = f"u{number}"
    init, *work, result = again = renamed(pair, "uuid")
    notice = init | {"subtype": "task_notification", "task_id": "job", "status": "completed"}
    assert runs(pair + again) == [(2, "finished")] * 2
    assert runs(pair + again, "id")[:1] == runs(pair, "id")
    assert runs([*pair, notice, *again]) == [(4, "finished")]
    assert runs([*pair, init, result]) == [(2, "finished")]  # a local command
    assert runs([*pair[:3], init, *work[2:], result]) == [(2, "finished")]  # compaction


@pytest.mark.parametrize(("steps", "ended"), [(WORK[:1], "interrupted"), (WORK, "finished")])
def test_resuming_claude_does_not_finish_a_killed_run(runs, steps, ended):
    records = objects(claude(steps))
    records[-1]["message"]["stop_reason"] = None  # as older versions leave it
    filler = {"model": "<synthetic>", "content": "No response requested."}
    assert runs([*records, records[1] | {"message": filler}], "ended") == [(ended,)]


def test_a_claude_run_that_a_hook_halted_was_interrupted(runs, folder):
    prompt, call, result, other_call, other_result = objects(claude([Shell("a"), Shell("b", 2)]))
    other_call["message"]["id"] = call["message"]["id"]
    halt = {"type": "attachment", "attachment": {"type": "hook_stopped_continuation"}}
    summary = {"type": "system", "subtype": "turn_duration"}
    records = [prompt, call, other_call, result, halt, other_result, summary]
    assert runs(records) == [(1, "interrupted")]
    path = append(folder / "a.jsonl", jsonl(records))
    assert [ran.exit_code for ran in commands_in(path)] == [0, 2]

    ending = {"type": "result", "subtype": "success", "terminal_reason": "hook_stopped"}
    assert runs([*objects(claude_stream(WORK[:1])), ending]) == [(1, "interrupted")]


@pytest.mark.parametrize(
    ("format", "record"),
    [
        ("claude-code", {"type": "attachment", "attachment": {"type": "skill_listing"}}),
        ("claude-code", {"type": "system", "subtype": "compact_boundary"}),
        ("claude-code", {"type": "last-prompt"}),
        ("claude-code", {"type": "api-request-blob"}),
        ("codex", {"type": "response_item", "payload": {"type": "message", "role": "developer"}}),
        ("claude-stream", {"type": "stream_event"}),
        ("codex", {"type": "event_msg", "payload": {"type": "context_compacted"}}),
        ("codex-exec", {"type": "item.updated", "item": {}}),
        ("copilot", copilot_event("session.background_tasks_changed", {}, ephemeral=True)),
        ("copilot", copilot_event("hook.start", {})),
        ("gemini", {"$set": {"lastUpdated": "now"}}),
    ],
)
def test_bookkeeping_is_not_unknown_and_hides_nothing_that_is(format, record):
    decoder = LineDecoder(FORMATS[format])
    decoder.feed(jsonl([record] * 30).encode())
    assert decoder.unknown_records == 0
    decoder.feed(jsonl([{"type": "reply-v2"}, record] * 30).encode())
    assert decoder.unknown_records == 30
