import asyncio
import time

import msgspec
import pytest
from msgspec.structs import replace

from tests import browser as browsers
from tests.fleet.simulated import Chain, a_response, a_sync, headers, look, news, sent
from tests.live import eventually
from tests.web.pages import shows, text
from tests.web.states import a_run, many_runs
from turnwatch.core.fleet import OrderAnswer, PolicyInUse
from turnwatch.core.lifecycle.inputs import Ordered
from turnwatch.core.listing import MARKS, Query
from turnwatch.enforce.orders import RefusedError
from turnwatch.fleet import listing, orders, schema
from turnwatch.fleet.source import FleetSource, standing
from turnwatch.store.runs import UnknownRunError
from turnwatch.store.store import Store
from turnwatch.views.status import row


def ids(page):
    return [each.state.run.id for each in page.runs]


def bills(page):
    return [each.state.run.bill for each in page.runs]


def test_lists_and_totals_are_those_of_a_sidecar_with_the_same_runs(stored, tmp_path):
    now = time.time()
    runs = [replace(s, run=replace(s.run, id=f"{n:04x}")) for n, s in enumerate(many_runs(40))] + [
        a_run(id="b1", updated=now, score=0.2, breaches=1),
        a_run(id="b2", updated=now, score=0.6, task="100% of parcel_1"),
        a_run(id="b3", updated=now, phase="escalated", crossed=True),
        a_run(id="b4", updated=5, phase="condemned", deadline=9),
        a_run(id="b5", updated=now - 1, phase="stopped"),
        a_run(id="b6", updated=now - 5000),
    ]
    responses = [
        a_response(id, run=id, session=id, cost=0.5 if n % 5 else None)
        for n, id in enumerate(state.run.id for state in runs)
    ]
    stored.sync(runs=[news(a_run(id=state.run.id, crossed=True)) for state in runs])
    stored.sync(responses=sent(responses))
    stored.sync(runs=[news(state, 2) for state in runs])
    with Store(tmp_path / "state") as store:
        with store.transaction():
            store.account.add(responses)
            for state in runs:
                store.runs.put("watch", state)
        assert stored.do(listing.page_totals) == store.runs.listing.totals(None, now)
        for only in (None, "active", *MARKS):
            for search in ("", "PARCEL weigh", "%", "l_1"):
                for offset, limit in ((0, None), (2, 5), (6, 3)):
                    query = Query(only=only, search=search, offset=offset, limit=limit)
                    ours, theirs = stored.do(listing.page, query), store.runs.page(query, None, now)
                    assert (ids(ours), ours.total) == (ids(theirs), theirs.total), query
                    assert bills(ours) == bills(theirs)


def test_a_bounded_search_says_so_and_still_finds_names(stored, monkeypatch):
    monkeypatch.setattr(listing, "SEARCHED", 2)
    for n in range(4):
        run = a_run(id=f"{n}" * 12, updated=n, task="Weigh it.")
        stored.sync(str(n), identity={"pod": f"pod-{n}", "task": f"Task-{n}"}, runs=[news(run)])
    page = stored.do(listing.page, Query(search="weigh"))
    assert (ids(page), page.searched) == (["3" * 12, "2" * 12], 2)
    for name in ("pod-0", "Task-0", "0" * 8):
        assert ids(stored.do(listing.page, Query(search=name))) == ["0" * 12]


def test_a_whole_id_is_never_ambiguous(stored):
    stored.sync(runs=[news(a_run(id=id)) for id in ("ab", "abc", "abd9")])
    assert [stored.do(listing.named, name).id for name in ("ab", "abd")] == ["ab", "abd9"]
    for name in ("a", "", "\0", "c"):
        with pytest.raises(UnknownRunError):
            stored.do(listing.named, name)


async def test_a_run_whose_sidecar_is_gone_is_not_at_work_and_takes_no_order(stored):
    source, sidecars = FleetSource(stored), schema.sidecars
    for name in ("a", "b", "c"):
        stored.sync(name, runs=[news(a_run(id=name, updated=time.time()))], leaving=name == "b")
    stored.execute(sidecars.update().where(sidecars.c.id == "c").values(seen=sidecars.c.seen - 61))
    assert ids(await source.listing(Query(only="active"))) == ["a"]
    for name, why in (("b", "has shut down"), ("c", "not been heard from")):
        shown = row(await source.find(name), time.time())
        assert (shown["active"], shown["state"]["label"]) == (False, "out of touch")
        with pytest.raises(RefusedError, match=why):
            await source.give(Ordered("stop", "me"), name)


async def test_an_order_reaches_its_own_sidecar_under_the_id_that_it_knows(stored, monkeypatch):
    source = FleetSource(stored)
    for name in ("one", "two"):
        stored.sync(name, runs=[news(a_run())])
    [derived] = {each.id for each in stored.rows(schema.runs)} - {"a1"}
    giving = asyncio.create_task(source.give(Ordered("extend", "me", 7), derived))
    [order] = await asyncio.to_thread(eventually, lambda: stored.sync("two").orders)
    assert (order.run, order.order, order.turns) == ("a1", "extend", 7)
    assert stored.sync("one", answers=[OrderAnswer(order.id)]).orders == []
    assert stored.sync("two", answers=[OrderAnswer(order.id, "it is over")]).orders == [order]
    with pytest.raises(RefusedError, match="it is over"):
        await giving
    stored.execute(schema.orders.update().values(time=schema.orders.c.time - 31))
    assert stored.sync("two").orders == []
    monkeypatch.setattr(orders, "ANSWER_SECONDS", 0)
    with pytest.raises(RefusedError, match="did not answer"):
        await source.give(Ordered("stop", "me"), "a1")


def test_a_policy_is_shown_as_armed_if_any_sidecar_has_it_so(stored):
    dry = [PolicyInUse(name="default", unarmed="a dry run")]
    stored.sync("one", policies=dry)
    assert stored.do(standing)["policies"][0]["unarmed"] == "a dry run"
    stored.sync("two")
    stored.sync("one", policies=dry)
    assert stored.do(standing)["policies"][0]["unarmed"] is None


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_the_page_shows_the_fleet(collect, tmp_path):
    collector = collect()
    chain = Chain().add(run="a1", command="make check", status="failed", exit_code=2)
    chain.add("claim", run="a1", verdict="weak", text="It works.", path="\udcff", line=2)
    identity = {"pod": "pod-7", "task": "depot-12"}
    run = news(a_run(updated=time.time()))
    with browsers.chromium(tmp_path / "profile") as browser:
        browser.get(f"{collector.url}/?token={collector.token}")
        shows(browser, "#empty", "--collector")
        for sync in (
            a_sync(identity=identity, runs=[run], looks=[look("a1", 1)], **chain.after()),
            a_sync(identity=identity, after=2),
        ):
            collector.http.post(
                "/fleet/sync", content=msgspec.json.encode(sync), headers=headers("a")
            )
        shows(browser, "#runs", "depot-12 · pod-7")
        shows(browser, "#timeline", "make check")
        shows(browser, "#trouble", "that of pod-7: entry 2 is missing")
        assert "It works." in text(browser, "#claims")
        assert browser.get_log("browser") == []
