import asyncio
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from tests.fleet.conftest import JOINING
from tests.fleet.simulated import Chain, Stored, a_request, a_sync, headers, look, news, with_turns
from tests.live import eventually
from tests.web.states import a_run
from turnwatch.core.errors import StoreError
from turnwatch.core.fleet import LookNews, PolicyInUse, ReportedOutcome, RunNews
from turnwatch.core.lifecycle.state import Terms
from turnwatch.core.listing import Query
from turnwatch.fleet import batches, exports, listing, outcomes, schema
from turnwatch.fleet.ingest import ingest
from turnwatch.fleet.policies import put_disarm
from turnwatch.fleet.retention import prune
from turnwatch.fleet.source import standing


def totals(stored):
    return stored.do(listing.page_totals)


def test_a_sync_that_comes_again_or_late_changes_nothing(stored):
    chain = Chain().add(run="a1")
    first = {**with_turns(a_run(turns=1)), "looks": [look("a1", 1)], **chain.after()}
    second = {**with_turns(a_run(turns=2), revision=2), **chain.add(run="a1").after(1)}
    for members in (first, first, second, second, first):
        stored.sync(**members)
    assert (totals(stored).runs, totals(stored).turns) == (1, 2)
    assert (len(stored.rows(schema.entries)), len(stored.rows(schema.looks))) == (2, 1)
    assert sum(stored.sync("two").hourly_dollars.values()) == 2


def test_replicas_that_get_the_same_syncs_at_once_store_them_once(stored, database):
    with Stored.at(database) as other, ThreadPoolExecutor(4) as threads:
        chain = Chain()
        for turn in range(1, 6):
            runs = [a_run(id=f"{n:x}", turns=turn) for n in range(turn)]
            sync = a_sync(**with_turns(*runs, revision=turn), **chain.add().after(turn - 1))
            work = zip([stored, other] * 2, ("abc", "cba", "db", "ad"), strict=True)
            for future in [
                threads.submit(db.do, ingest, dict.fromkeys(names, sync)) for db, names in work
            ]:
                assert {answer.ledger_seq for answer in future.result().values()} == {turn}
    assert (totals(stored).runs, totals(stored).turns) == (20, 100)
    assert len(stored.rows(schema.runs)) == len(stored.rows(schema.entries)) == 20


def test_a_sidecar_cannot_write_anothers_run(stored):
    stored.sync("one", **with_turns(a_run(turns=1)))
    for revision in (7, 8):
        stored.sync("two", **with_turns(a_run(turns=revision), revision=revision))
    rows = {row.sidecar: row for row in stored.rows(schema.runs)}
    assert (rows["one"].id, rows["one"].revision, rows["two"].revision) == ("a1", 1, 8)
    assert stored.do(listing.named, rows["two"].id).local_id == "a1"
    assert totals(stored).turns == 9


def test_bad_items_are_cleaned_or_left_out_and_the_rest_is_stored(stored):
    odd = "\0" + "".join(chr(0x1F300 + n * 7 % 900) for n in range(999))
    junk = [b"7", b"[]", b"{}", b'{"ladder": 3}', b'{"ladder": {"taken": 1}}']
    runs = [RunNews(1, msgspec.Raw(each)) for each in junk] + [
        news(a_run(id="no\0id")),
        news(a_run(id="b1", task="x" * 300_000)),
        news(a_run(id="b2", task=odd, policy=odd, calibration=odd, tokens=2**63, updated=1e308)),
        news(a_run(id="b3")),
    ]
    chain = Chain().add(kind=7).add(run=[]).add("decision", run="b3").add(kind=odd, run=odd)
    answer = stored.sync(
        identity={"task": odd, "pod": odd, "\0": ""},
        policies=[PolicyInUse(name=odd[:200], unarmed=odd)],
        runs=runs,
        looks=[LookNews("b3", 1, None, msgspec.Raw(b"[]"))] * 2,
        blind=2**53 - 1,
        **chain.after(),
    )
    assert (answer.ledger_seq, answer.ledger_fault) == (4, None)
    assert [row.id for row in stored.rows(schema.runs)] == ["b2", "b3"]
    assert stored.do(listing.page, Query(search="\0")).total == 2


async def test_syncs_share_a_transaction_and_one_that_fails_fails_alone(stored, monkeypatch):
    sizes = []

    def failing(connection, syncs):
        sizes.append(len(syncs))
        answers = ingest(connection, syncs)
        assert "b" not in syncs
        return answers

    monkeypatch.setattr(batches, "ingest", failing)
    gathering, sync = batches.Batches(stored), a_sync(runs=[news(a_run())])
    task = asyncio.create_task(gathering.run())
    asked = (gathering.store(name, sync, 1) for name in "abca")
    answers = await asyncio.gather(*asked, return_exceptions=True)
    task.cancel()
    assert [isinstance(each, StoreError) for each in answers] == [False, True, False, False]
    assert (sizes[0], totals(stored).runs) == (3, 2)


async def test_old_runs_are_pruned_and_the_totals_follow(stored):
    old = [a_run(id=f"{n:x}", crossed=True, turns=1) for n in range(250)]
    stored.sync(**with_turns(*old), looks=[look("1", 1)], **Chain().add(run="1").after())
    for table in (schema.runs, schema.looks, schema.entries):
        stored.execute(table.update().values(received=table.c.received - 2000))
    stored.sync(
        "two", **with_turns(a_run(id="abc")), looks=[look("abc", 1)], **Chain().add().after()
    )
    await prune(stored, keep=1000)
    for table in (schema.runs, schema.looks, schema.entries):
        assert [row.sidecar for row in stored.rows(table)] == ["two"]
    left = totals(stored)
    assert (left.runs, left.turns, left.cost) == (1, 9, 9)
    assert (left.wandered, left.wandered_cost) == (0, None)
    assert stored.sync().ledger_seq == 1
    assert stored.do(standing)["pruned_until"] == a_run().activity.updated
    assert (
        stored.do(exports.records, exports.ExportQuery()).pruned_until == a_run().activity.updated
    )


async def test_a_run_that_is_kept_is_kept_whole(stored):
    chain = Chain().add(run="a0").add(run="a1").add(run="a0")
    stored.sync(runs=[news(a_run(id="a0"))], looks=[look("a0", 1), look("a1", 1)], **chain.after())
    for left in ([2, 3, 4], []):
        for table in (schema.runs, schema.looks, schema.entries):
            stored.execute(table.update().values(received=table.c.received - 2000))
        if left:
            stored.sync(runs=[news(a_run())], looks=[look("a1", 2)], **chain.add(run="a1").after(3))
        await prune(stored, keep=1000)
        assert [row.seq for row in stored.rows(schema.entries)] == left
        assert [(row.run, row.number) for row in stored.rows(schema.looks)] == (
            [("a1", 1), ("a1", 2)] if left else []
        )


def test_a_run_that_two_state_folders_have_read_is_tested_once(stored):
    for sidecar, revision in (("lost", 1), ("new", 1), ("new", 2)):
        state = a_run(session="s", started=5.0, calibration="g")
        stored.sync(sidecar, runs=[news(state, revision)])
    assert sorted(row.guarantee for row in stored.rows(schema.runs)) == ["", "g"]
    assert len(stored.do(exports.signals, exports.ExportQuery()).items) == 1


def test_each_launch_in_one_state_folder_is_an_attempt_of_its_own(stored):
    for n in (1, 2):
        state = a_run(id=f"a{n}", updated=n, terms=Terms(task="t", launch=str(n)))
        stored.sync(runs=[news(state, n)])
    assert stored.do(outcomes.record, [ReportedOutcome(task="t", solved=True)], "").runs == 1
    listed = stored.do(listing.page, Query()).runs
    assert {each.state.run.id: each.solved for each in listed} == {"a1": None, "a2": True}


def test_a_calibration_stays_disarmed_under_another_name(stored):
    stored.do(lambda db: put_disarm(db, policy="night", guarantee="g", reason="over budget"))
    policies = [PolicyInUse(name="renamed", guarantee="g"), PolicyInUse(name="other")]
    assert stored.sync(policies=policies).disarmed == {"renamed": "over budget"}


@pytest.mark.parametrize("age", ["7", "6m"])
def test_an_age_that_may_be_meant_otherwise_prunes_nothing(turnwatch, age):
    done = turnwatch("collect", "--listen", "127.0.0.1:0", "--keep", age, timeout=30)
    assert (done.returncode, "days or hours" in done.stderr) == (64, True)


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_each_token_opens_its_own_routes_and_bad_bodies_are_refused(collect):
    collector, own = collect(), headers("one")

    def status(path, body, **changed):
        return collector.http.post(path, content=body, headers=own | changed).status_code

    for path, good in (("/fleet/sync", a_sync()), ("/fleet/grant", a_request())):
        body = msgspec.json.encode(good)
        assert status(path, body, host="collector.example") == 200
        assert status(path, body, authorization=f"Bearer {collector.token}") == 401
        assert status(path, body, **{"turnwatch-sidecar": "short"}) == 400
        for bad in (b"", b"\xff", b'{"version": 3}', b'{"x":' + b"[" * 100_000):
            assert status(path, bad) == 400
    assert status("/fleet/sync", b" " * (16 * 2**20 + 1)) == 413
    assert status("/api/runs/a1/stop", b"") == 401
    assert collector.http.get("/api/runs", headers=own).status_code == 401
    assert JOINING["TURNWATCH_COLLECTOR_TOKEN"] not in str(collector.logs)
    assert collector.stop() == 0


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_an_outage_is_503_and_passes(collect, postgres):
    collector, sync = collect(), msgspec.json.encode(a_sync())

    def statuses():
        synced = collector.http.post("/fleet/sync", content=sync, headers=headers("one"))
        replies = (synced, collector.http.get("/healthz"), collector.api("runs"))
        return {reply.status_code for reply in replies}

    assert statuses() == {200}
    postgres.crash()
    try:
        assert statuses() == {503}
    finally:
        postgres.start()
    eventually(lambda: statuses() == {200})
