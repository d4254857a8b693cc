"""Each of Codex's responses is billed once, when it was made, at its own price."""

import pytest

from tests.formats.billing import (
    START,
    billed,
    codex_record,
    counted,
    header,
    responses_of,
    stamp,
    task,
    usage_record,
)

CODEX = "codex"
DAY = 86_400


def repeated(records, without=None):
    kinds = (each["payload"].get("type", each["type"]) for each in records)
    kept = (each for each, kind in zip(records, kinds, strict=True) if kind not in (without or ()))
    return [each | {"timestamp": stamp(DAY)} for each in kept]


def settings(**given):
    return codex_record("event_msg", type="thread_settings_applied", thread_settings=given)


@pytest.mark.parametrize(
    "without", [None, ["function_call", "function_call_output"], ["token_usage_record"]], ids=str
)
def test_a_fork_adds_only_its_own_responses(without):
    parent = [header(), *task(1, 3, itemised=True)]
    fork = [header(DAY), *repeated(parent, without), *task(DAY + 1, 1, 3000)]
    responses = responses_of(CODEX, fork, parent)
    assert sorted(each.time - START for each in responses) == [61, 121, 181, DAY + 61]
    assert billed(CODEX, fork, parent).cost == 4


def test_a_fork_that_drops_a_count_or_a_whole_task():
    first, second = task(1, 2), task(500, 3, 2000)
    fork = [header(DAY), *repeated(second[:8] + second[9:]), *task(DAY + 1, 1, 5000)]
    assert billed(CODEX, [header(), *first, *second], fork).known == 6


def test_inherited_responses_have_their_real_time_without_the_parents_file():
    fork = [header(DAY), *repeated(task(1, 3)), *task(DAY + 1, 1, 3000)]
    assert [each.time < START + DAY for each in responses_of(CODEX, fork)] == [1, 1, 1, 0]


@pytest.mark.parametrize("total", [0, 1000], ids=["its totals restart", "they go on"])
def test_a_subagent_that_repeats_its_parent(total):
    parent = [header(), *task(1, 1)]
    spawn = {"thread_spawn": {"parent_thread_id": parent[0]["payload"]["id"]}}
    own = task(DAY + 1, 2, total)
    own.insert(3, counted(DAY + 1, 1000))  # news of rate limits repeats the latest count
    child = [header(DAY, source={"subagent": spawn}), *repeated(parent[1:]), *own]
    assert billed(CODEX, child).cost == 2
    assert billed(CODEX, parent, child).cost == 3


@pytest.mark.parametrize("in_totals", [False, True])
def test_a_compaction_is_billed_once(in_totals):
    total = 7000 if in_totals else 2000
    compaction = [usage_record(200, 5000), *[counted(200, total, 5000)] * in_totals]
    compaction += [codex_record("compacted", 200), counted(200, total, 0)]
    records = [
        header(),
        *task(1, 2, itemised=True),
        *compaction,
        *task(300, 1, total, itemised=True),
    ]
    bill = billed(CODEX, records, [header(DAY), *repeated(records)])
    assert (bill.turns, bill.cost) == (3, 8)


def test_a_response_is_billed_while_its_command_still_runs():
    assert billed(CODEX, [header(), *task(1, 1, itemised=True)[:-2]]).cost == 1


def test_a_usage_record_may_follow_its_count():
    records = [header(), *task(1, 1), usage_record(70, 1000), *task(99, 1, 1000)]
    assert billed(CODEX, records).cost == 2


def test_a_service_tier_holds_until_it_is_changed():
    records = [header(), settings(service_tier="priority"), *task(1, 1)]
    records += [settings(), *task(99, 1, 1000)]
    assert billed(CODEX, records, prices={}).cost == pytest.approx(0.0125 + 0.005)


@pytest.mark.parametrize(("provider", "cost"), [("lmstudio", None), ("our-proxy", 0.005)])
def test_only_a_local_server_has_no_list_price(provider, cost):
    assert billed(CODEX, [header(model_provider=provider), *task(1, 1)], prices={}).cost == cost
