from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.fleet.simulated import Stored, a_request
from turnwatch.core.fleet import PolicyInUse
from turnwatch.fleet.grants import grant
from turnwatch.fleet.schema import disarms, grants
from turnwatch.store.store import Store


def refusal(stored, sidecar="one", **members):
    return stored.do(grant, sidecar, a_request(**members)).refusal


def test_the_cap_is_for_each_pool_and_asking_again_uses_none(stored):
    assert [refusal(stored, sidecar) for sidecar in "aaba"] == [None] * 4
    assert "used up" in refusal(stored, "c")
    assert "used up" in refusal(stored, "a", episode=2)
    assert refusal(stored, "c", pool="tasks") is None
    assert "used up" in refusal(stored, policy=PolicyInUse(name="none"), kills_per_hour=0)


@pytest.mark.parametrize(
    ("caps", "granted"),
    [((1, 1), [True, False]), ((1, 2, 2), [True, True, False]), ((2, 1, 2), [True, False, True])],
)
def test_several_policies_get_the_same_stops_alone_and_in_a_fleet(stored, state, caps, granted):
    with Store(state) as store, store.transaction():
        alone = [store.grants.take(f"a{n}", 1, "processes", cap, 0) for n, cap in enumerate(caps)]
    in_a_fleet = [
        not refusal(stored, run=f"a{n}", policy=PolicyInUse(name=f"{n}\0"), kills_per_hour=cap)
        for n, cap in enumerate(caps)
    ]
    assert alone == in_a_fleet == granted


def test_the_hour_rolls(stored):
    assert refusal(stored, "a", kills_per_hour=1) is None
    stored.execute(grants.update().values(time=grants.c.time - 3000))
    assert refusal(stored, "b", kills_per_hour=1)
    stored.execute(grants.update().values(time=grants.c.time - 601))
    assert refusal(stored, "b", kills_per_hour=1) is None
    assert refusal(stored, "a", kills_per_hour=1)


def test_two_replicas_grant_exactly_the_cap(stored, database):
    with Stored.at(database) as other, ThreadPoolExecutor(8) as threads:
        for name in "abcde":
            stored.execute(grants.delete())
            asked = {"policy": PolicyInUse(name=name), "kills_per_hour": 5}
            futures = [
                threads.submit(refusal, (stored, other)[n % 2], str(n), **asked) for n in range(16)
            ]
            assert [future.result() for future in futures].count(None) == 5


def test_a_disarm_holds_for_its_guarantee_or_by_hand_for_all(stored):
    old, new = (PolicyInUse(name="strict", guarantee=name) for name in ("old", "new"))
    assert refusal(stored, policy=old) is None
    stored.execute(disarms.insert().values(policy="strict", guarantee="old", reason="over", time=0))
    assert refusal(stored, policy=old) == "the policy is disarmed across the fleet: over"
    assert stored.sync(policies=[old]).disarmed == {"strict": "over"}
    assert (refusal(stored, policy=new), stored.sync(policies=[new]).disarmed) == (None, {})
    stored.execute(disarms.insert().values(policy="strict", guarantee="", reason="by hand", time=0))
    assert "by hand" in refusal(stored, policy=new)
    assert stored.sync().disarmed == {}
