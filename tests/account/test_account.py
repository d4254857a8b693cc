"""The pure account, and the stored one against it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnwatch.core.account.bill import bill_of
from turnwatch.core.account.prices import Tariff, Tokens
from turnwatch.core.account.responses import Account, Holder, Response, once
from turnwatch.core.policy.schema import Price
from turnwatch.store.store import Store

PRICES = {"m": Price(input=1e6, output=0)}  # a dollar a token


def response(id, tokens=1, *, time=0, run="a", session="s", format="codex", **holder):
    return Response(
        id, time, Holder(run, session, format, **holder), Tariff("m"), Tokens(tokens), turns=1
    )


def dollars(responses):
    return bill_of(responses, PRICES).known


RECORDS = st.builds(
    lambda n, tokens, time, found: response(
        str(n), tokens, time=time, run=f"run {found}", precedence=(0, 0, found)
    ),
    *(st.integers(0, most) for most in (5, 9, 4000, 2)),
)


@given(st.lists(RECORDS), st.randoms())
def test_order_and_repetition_change_nothing(records, random):
    shuffled = random.sample(records * 2, 2 * len(records))
    assert {r.id: r for r in once(shuffled)} == {r.id: r for r in once(records)}


@given(st.lists(st.lists(RECORDS, max_size=4), max_size=6), st.integers(0, 4000))
def test_the_store_and_the_memory_hold_what_the_pure_rule_gives(tmp_path_factory, batches, since):
    account, expected = Account(), once(each for batch in batches for each in batch)
    with Store(tmp_path_factory.mktemp("state")) as store:
        for batch in batches:
            store.account.add(batch)
            for each in batch:
                account.add(each)
        assert dollars(account.sums()) == dollars(expected)
        assert dollars(store.account.sums_of_session("s")) == dollars(expected)
        assert store.account.ever_spent()["turns"] == len(expected)
        recent = store.account.sums_since(since, with_posted=False)
        assert dollars(recent) == dollars(each for each in expected if each.time >= since)


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    "coarse",
    [response("x", 7, run="b", format="codex-exec"), response("x", 7, is_summary=True)],
    ids=["printed", "summed up"],
)
def test_the_more_detailed_record_stands(state, coarse, step):
    records = [coarse, response("y", 5)][::step]
    with Store(state) as store:
        for each in records:
            store.account.add([each])
        assert dollars(store.account.sums_of_session("s")) == dollars(once(records)) == 5


def test_a_session_has_its_subagents_and_theirs(state):
    family = [
        response("x"),
        response("y", session="t", parent="s"),
        response("z", session="u", parent="t"),
    ]
    with Store(state) as store:
        store.account.add([*family, response("w", session="v")])
        assert [dollars(store.account.sums_of_session(name)) for name in "stu"] == [3, 2, 1]
