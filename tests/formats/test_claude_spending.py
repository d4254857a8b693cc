"""Each of Claude Code's responses is billed once, at its own price, wherever it is recorded."""

import pytest

from tests.formats.billing import (
    answered,
    asked,
    billed,
    claude_record,
    events_of,
    responses_of,
    with_results,
)
from turnwatch.core.events import Turn
from turnwatch.core.formats.readers import claude
from turnwatch.core.formats.translator import Translator, digest

CLAUDE = "claude-code"
GENUINE = "msg_01" + "Ab3" * 7 + "x"
IDS = pytest.mark.parametrize("id", ["gateway", "msg_" + "7f" * 12, GENUINE])


def boundary(at):
    return claude_record("system", at, subtype="compact_boundary")


def in_progress(record):
    data = {"type": "agent_progress", "agentId": "a12", "message": record}
    return claude_record("progress", 5, data=data)


def aside(records, name="a12", **changes):
    return [each | {"isSidechain": True, "agentId": name} | changes for each in records]


@IDS
def test_a_reused_id_hides_neither_turns_nor_tokens(id):
    def session():
        calls = [answered(id, n) for n in range(3)]
        return with_results(asked(), *calls, answered(id, 4, text="Done."))

    one, other = session(), session()
    fork = [each | {"sessionId": "fork"} for each in one]
    bill = billed(CLAUDE, one, other, fork)
    assert (bill.turns, bill.cost) == (8, 8)


@IDS
def test_a_reused_id_in_a_conversation_of_words(id):
    talk = [each for n in range(3) for each in (asked(at=n), answered(id, n, text="Well."))]
    assert billed(CLAUDE, talk).cost == 3


@pytest.mark.parametrize(
    "more",
    [{"requestId": "req_1"}, {"apiBlockIndex": 1}, {"id": "msg_bdrk_01" + "a" * 22}],
    ids=str,
)
def test_parallel_calls_with_results_between_them_are_one_response(more):
    lines = [answered(**{"id": GENUINE} | more) for _ in range(3)]
    bill = billed(CLAUDE, with_results(asked(), *lines))
    assert (bill.turns, bill.cost) == (1, 1)


def test_a_reused_id_starts_a_response_after_a_final_reply_or_with_another_request():
    final = answered("gateway", text="Done.")
    final["message"]["stop_reason"] = "end_turn"
    assert billed(CLAUDE, [asked(), final, answered("gateway")]).cost == 2
    retried = [answered("gateway", requestId=id) for id in ("req_1", "req_2")]
    assert billed(CLAUDE, [asked(), *retried]).cost == 2


def test_a_gateway_whose_long_ids_vary_may_interleave_too():
    bill = billed(CLAUDE, with_results(asked(), answered(), answered(GENUINE), answered(GENUINE)))
    assert (bill.turns, bill.cost) == (2, 2)


@pytest.mark.parametrize("prefix", ["msg_", "msg_" + "0" * 24])
def test_ids_that_a_gateway_counts_up_may_start_again(prefix):
    lines = [answered(f"{prefix}{n}") for n in (1, 2, 3, 1, 2)]
    bill = billed(CLAUDE, with_results(asked(), *lines))
    assert (bill.turns, bill.cost) == (5, 5)


@pytest.mark.parametrize("ids", [("req_1", "req_2"), (None, None)])
def test_a_side_question_repeats_its_parent_for_nothing(ids):
    parent = with_results(asked(), *(answered(requestId=ids[0]) for _ in range(2)))
    copies = [each | {"uuid": f"new-{n}", "requestId": ids[1]} for n, each in enumerate(parent)]
    side = aside([*copies, asked("Why?", 8), answered(at=9, text="Because.")])
    assert billed(CLAUDE, parent, side).cost == 3


def test_progress_records_and_a_subagents_file_tell_of_the_same_responses():
    words, call = (answered(GENUINE, text=text, requestId="req_1") for text in ("Looking.", None))
    second = answered(model="claude-haiku-4-5")
    parent = [asked(), answered(), *map(in_progress, with_results(asked(), call, second))]
    own = aside(with_results(asked(), words, call, second))
    assert billed(CLAUDE, parent).cost == billed(CLAUDE, parent, own).cost == 3
    assert billed(CLAUDE, parent).usage["claude-haiku-4-5"].input == 1000
    assert sum(isinstance(each, Turn) for each in events_of(CLAUDE, parent)) == 1


def test_records_that_a_compaction_writes_again_give_nothing():
    early = with_results(asked(), answered(at=1), answered(at=2))
    once = [*early, boundary(3), *with_results(answered(at=4))]
    assert events_of(CLAUDE, once + early) == events_of(CLAUDE, once)


def test_a_fork_after_a_compaction_is_billed_only_for_its_own_turns():
    kept = with_results(answered(at=2), answered(at=3))
    queued = {"type": "queue-operation", "operation": "enqueue"}
    original = [*with_results(asked(), answered(at=1)), *kept, boundary(4)]
    fork = [queued | {"timestamp": asked(at=9)["timestamp"]}, *kept, asked(at=9), answered(at=10)]
    fork = [each | {"sessionId": "fork"} for each in fork]
    for files in ((fork, original), (original, fork)):
        holders = sorted(each.holder.session for each in responses_of(CLAUDE, *files))
        assert holders == ["first", "first", "first", "fork"]


def test_what_comes_before_the_first_message_dates_a_transcript_but_does_not_identify_it():
    first = asked(at=5)
    records = [{"type": "custom-title", "customTitle": "Parcels"}, claude_record("queue-operation")]
    translator = Translator(claude.SESSION)
    events = translator.translate_all([*records, first])
    assert events[0].at.time == events[-1].at.time - 5
    assert translator.opening == digest(first)


@pytest.mark.parametrize("kind", ["advisor_message", "compaction"])
def test_iterations_that_the_counts_leave_out_are_billed_once(kind):
    extra = {"type": kind, "model": "claude-fable-5", "input_tokens": 4000}
    usage = {"iterations": [{"type": "message", "input_tokens": 1000}, extra]}
    lines = [answered(GENUINE, text=text, usage=usage) for text in ("Hm.", "So.")]
    bill = billed(CLAUDE, [asked(), *lines])
    assert {model: used.input for model, used in bill.usage.items()} == {
        "claude-opus-5": 1000,
        "claude-fable-5": 4000,
    }
    assert bill.turns == 1


@pytest.mark.parametrize(
    ("usage", "factor", "is_whole"),
    [
        ({"speed": "standard", "service_tier": "standard", "inference_geo": "not_available"}, 1, True),
        ({"server_tool_use": {"web_search_requests": 0}, "fallback_credit": None}, 1, True),
        ({"output_tokens_details": {"thinking_tokens": 3}, "total_tokens": 1000}, 1, True),
        ({"speed": "fast"}, 2, True),
        ({"speed": "fast", "inference_geo": "us"}, 2.2, True),
        ({"speed": "ludicrous"}, 1, False),
        ({"hologram_tokens": 7}, 1, False),
        ({"server_tool_use": {"web_search_requests": 2}}, 1, False),
        ({"iterations": [{"type": "oracle", "input_tokens": 9}]}, 1, False),
    ],
    ids=str,
)  # fmt: skip
def test_options_change_the_price_or_put_it_in_doubt(usage, factor, is_whole):
    records = [asked(), answered(usage=usage)]
    bill = billed(CLAUDE, records, prices={})
    assert bill.known == pytest.approx(0.005 * factor)
    assert (not bill.unpriced) == is_whole
    assert billed(CLAUDE, records).cost == 1  # a policy's price ignores them
