"""The fleet's totals are sums over responses, each counted once."""

import os
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from msgspec.structs import replace

from tests.account.test_caps import capped, work
from tests.fleet.conftest import JOINING, OPERATOR
from tests.fleet.simulated import Stored, a_response, a_sync, news, sent
from tests.fleet.test_fleet import on_sqlite, summary
from tests.live import eventually
from tests.transcripts import Claude, append
from tests.web.states import a_run
from turnwatch.core.account.bill import Bill, bill_of
from turnwatch.core.account.prices import Tariff, Tokens
from turnwatch.core.account.responses import once
from turnwatch.core.account.summaries import summaries
from turnwatch.core.events import LOCAL
from turnwatch.core.listing import Query
from turnwatch.core.quantities import DAY, HOUR
from turnwatch.fleet import counts, exports, listing, schema
from turnwatch.fleet.ingest import ingest
from turnwatch.fleet.retention import prune
from turnwatch.remote.fleet_runs import read_records

DATED = {"session": "s", "started": 5.0}


def figures(stored):
    """Returns the dollars on the page, in the list of runs, in the metrics, and in the last day."""
    counted = {row.name: row.value for row in stored.rows(schema.totals)}
    every = (
        stored.do(listing.page_totals).cost or 0,
        sum(each.state.run.bill.known for each in stored.do(listing.page, Query()).runs),
        counted.get(counts.key("cost_dollars"), 0),
        sum(stored.sync("idle").hourly_dollars.values()),
    )
    return [round(each, 6) for each in every]


def costs(stored):
    return {
        each.state.run.id: each.state.run.cost for each in stored.do(listing.page, Query()).runs
    }


def test_two_state_folders_that_read_one_run_count_it_once(stored):
    run, turns = news(a_run(**DATED)), [a_response(str(n), cost=0.3) for n in range(22)]
    stored.sync("one", runs=[run], responses=sent(turns[:19]))
    stored.sync("two", runs=[run], responses=sent(turns))
    stored.sync("one", responses=sent(turns))
    assert figures(stored) == [6.6] * 4
    assert (stored.do(listing.page_totals).turns, costs(stored)["a1"]) == (22, 6.6)


def test_a_local_id_or_a_path_means_nothing_in_another_state_folder(stored):
    for sidecar, format in (("one", "claude-code"), ("two", "turnwatch")):
        response = a_response(LOCAL + "1", session="/srv/a.jsonl", format=format)
        for _ in range(2):
            stored.sync(sidecar, runs=[news(a_run())], responses=sent([response]))
    assert (figures(stored), list(costs(stored).values())) == ([2] * 4, [1, 1])


def test_runs_with_one_id_in_two_pods_are_each_billed_their_own(stored):
    for sidecar, cost in (("one", 1), ("two", 2)):
        stored.sync(sidecar, runs=[news(a_run())], responses=sent([a_response(sidecar, cost=cost)]))
    assert sorted(costs(stored).values()) == [1, 2]


def test_responses_that_come_before_their_run_are_billed_to_it(stored):
    for sidecar, id in (("one", "1"), ("two", "2")):
        stored.sync(sidecar, responses=sent([a_response(id)]))
        stored.sync(sidecar, runs=[news(a_run(**DATED))])
    assert (figures(stored), costs(stored)["a1"]) == ([2] * 4, 2)


def test_each_response_is_in_the_hour_of_its_own_time_unless_it_was_posted(stored):
    now = time.time()
    ages = {"old": 25 * HOUR, "early": 20 * HOUR, "new": 0, "ahead": -9 * HOUR}
    responses = [a_response(name, time=now - age) for name, age in ages.items()]
    responses.append(a_response("posted", is_posted=True))
    answer = stored.sync(runs=[news(a_run())], responses=sent(responses))
    assert answer.hourly_dollars == {now // HOUR - 20: 1, now // HOUR: 2}
    assert figures(stored) == [5, 5, 5, 3]


@pytest.mark.parametrize("saver", ["one", "two"])
def test_a_saved_session_replaces_what_it_printed_and_no_counter_falls(stored, saver):
    printed = [a_response(f"{LOCAL}{n}", format="claude-stream") for n in range(3)]
    saved = [a_response(str(n), run="a2") for n in range(4)]
    stored.sync("one", runs=[news(a_run())], responses=sent(printed))
    stored.sync(saver, runs=[news(a_run(id="a2"))], responses=sent(saved[:1]))
    assert figures(stored) == [1, 1, 3, 1]
    stored.sync(saver, responses=sent(saved))
    stored.sync("one", responses=sent(printed))
    assert figures(stored) == [4] * 4


def test_a_response_is_taken_back_at_the_price_at_which_it_was_added(stored, monkeypatch):
    listed = replace(a_response("1", cost=None), tariff=Tariff("claude-sonnet-4-5"))
    stored.sync(runs=[news(a_run())], responses=sent([listed]))
    assert figures(stored) == [0.0042] * 4
    monkeypatch.setattr("turnwatch.core.account.bill.listed_price", lambda *_: (None, ""))
    stored.sync(responses=sent([replace(listed, cost=2.0)]))
    assert figures(stored) == [2] * 4


def test_a_price_that_is_unknown_is_told_until_it_is_known(stored):
    def told():
        totals = stored.do(listing.page_totals)
        return totals.cost, totals.unknown_cost, totals.wandered_cost, costs(stored)["a1"]

    responses = [a_response("1"), a_response("2", cost=None)]
    stored.sync(runs=[news(a_run())], responses=sent(responses))
    assert told() == (1, 1, None, None)
    stored.sync(runs=[news(a_run(crossed=True), 2)], responses=sent([a_response("2")]))
    assert told() == (2, 0, 2, 2)


def test_a_bad_response_is_left_out_and_an_absurd_one_is_bounded(stored):
    odd = "\0" + "".join(chr(0x1F300 + n * 7 % 900) for n in range(999))
    junk = [msgspec.Raw(each) for each in (b"7", b"[]", b"{}", b'["a", 1, [], []]')]
    bad = [a_response(""), a_response("1", run="no\0id"), a_response("2", session="x" * 300_000)]
    most = Tokens(*[2**53 - 1] * 5)
    absurd = [
        replace(a_response(odd, session=odd, time=1e308, cost=1e12), tokens=most, turns=2**53 - 1),
        replace(a_response("3", time=-1e308, cost=None), tariff=Tariff(odd), tokens=most),
    ]
    stored.sync(runs=[news(a_run())], responses=junk + sent([*bad, *absurd, a_response("4")]))
    assert (len(stored.rows(schema.responses)), figures(stored)) == (3, [1e8 + 1] * 4)


def test_replicas_that_get_the_same_responses_at_once_count_them_once(stored, database):
    chance = random.Random(1)
    rounds = [
        [
            replace(a_response(f"{chance.randrange(30)}", run=run, precedence=(rank,)), cost=cost)
            for rank, run in enumerate(("a1", "a2", "a3"))
            for cost in chance.sample(range(1, 9), 3)
        ]
        for _ in range(24)
    ]
    with Stored.at(database) as other, ThreadPoolExecutor(4) as threads:

        def report(n):
            runs = [news(a_run(id=id, **DATED, crossed=n > 9), n) for id in ("a1", "a2", "a3")]
            sync = a_sync(runs=runs, responses=sent(rounds[n]))
            (stored, other)[n % 2].do(ingest, {"abcd"[n % 4]: sync})

        list(threads.map(report, range(len(rounds))))
    truth = bill_of(once(each for responses in rounds for each in responses), {})
    totals = stored.do(listing.page_totals)
    assert figures(stored) == [truth.known] * 4
    assert (totals.turns, totals.wandered_cost) == (truth.turns, truth.known)


async def test_responses_are_pruned_with_their_runs_but_the_last_day_stays(stored):
    def age(table, seconds, *where):
        stored.execute(table.update().where(*where).values(received=table.c.received - seconds))

    responses = [a_response("1"), a_response("2", run="a2", cost=2)]
    stored.sync(runs=[news(a_run()), news(a_run(id="a2"))], responses=sent(responses))
    age(schema.runs, 2000, schema.runs.c.id == "a1")
    age(schema.responses, 2000)
    await prune(stored, keep=1000)
    stored.sync("two", responses=sent(responses[:1]))
    assert figures(stored) == [2, 2, 3, 3]

    age(schema.responses, 2 * DAY)
    await prune(stored, keep=1000)
    assert [row.run for table in (schema.responses, schema.sums) for row in stored.rows(table)] == [
        "a2",
        "a2",
    ]
    assert figures(stored)[:3] == [2, 2, 3]


def old_news(dollars, revision=1, usage=None, **fields):
    bill = Bill(usage or {"m": Tokens(revision)}, settled=dollars, turns=revision)
    state = a_run(**{"updated": time.time(), "bill": bill} | fields)
    return {"version": 1, "runs": [news(state, revision)]}, state


def test_a_sidecar_of_version_1_is_told_what_the_others_have_spent(stored):
    def others(sidecar, dollars, **fields):
        return stored.sync(sidecar, **old_news(dollars, **fields)[0]).others_daily_dollars

    assert others("one", 100, id="a0", updated=time.time() - 2 * DAY) == 0
    assert others("one", 5.7, **DATED) == 0
    assert others("two", 6.6, **DATED) == 0
    assert others("three", 2) == 6.6
    assert stored.sync("one", version=1).others_daily_dollars == pytest.approx(0.9 + 2)


def test_the_totals_of_a_run_of_version_1_replace_its_earlier_ones(stored):
    """A model's share of the dollars can fall while the run's total grows."""
    stored.sync(**old_news(1, 1, {"a": Tokens(9), "b": Tokens(1)}, updated=5)[0])
    stored.sync(**old_news(2, 2, {"a": Tokens(9), "b": Tokens(91)})[0])
    assert figures(stored) == [2] * 4


@pytest.mark.parametrize(("fields", "reader"), [({}, "one"), (DATED, "one"), (DATED, "two")])
@pytest.mark.parametrize("scope", ["", LOCAL])
def test_an_upgraded_sidecar_adds_nothing_twice(stored, fields, reader, scope):
    members, state = old_news(2, format="claude-code", **fields)
    stored.sync("one", **members)
    stored.sync("one", responses=sent(summaries(state)))
    assert figures(stored) == [2] * 4
    real = [a_response(scope + id, session=state.session) for id in "123"]
    stored.sync(reader, runs=[news(state, 2)], responses=sent(real))
    stored.sync("one", responses=sent(summaries(state)))
    assert figures(stored) == [3] * 4


@pytest.mark.parametrize("a_page", [2, 1000])
def test_the_export_has_each_response_of_the_period_once(stored, monkeypatch, a_page):
    monkeypatch.setattr(exports, "ROWS_A_PAGE", a_page)
    responses = [a_response(str(n), time=10 + n // 3, cost=n) for n in range(12)]
    stored.sync(runs=[news(a_run())], responses=sent([*responses, a_response("x", run="ff")]))
    found, after = [], ""
    while after is not None:
        page = stored.do(exports.responses_in, exports.ExportQuery(since=11, until=13, after=after))
        found += [msgspec.json.decode(each)[5] for each in page.items]
        after = page.next
    assert sorted(found) == [3, 4, 5, 6, 7, 8]


def test_a_report_gets_responses_that_name_its_records(stored, collect, monkeypatch):
    now, url = time.time(), collect().url
    for sidecar in ("one", "two"):
        responses = [
            a_response(sidecar, time=now - 100),
            a_response(LOCAL + "1", run="a2", session=sidecar, time=now - 10),
        ]
        runs = [news(a_run(**DATED, updated=now)), news(a_run(id="a2", updated=now))]
        stored.sync(sidecar, runs=runs, responses=sent(responses))
    monkeypatch.setenv("TURNWATCH_TOKEN", OPERATOR["TURNWATCH_TOKEN"])

    def holders(runs=(), since=None, until=None):
        return sorted(each.holder.run for each in read_records(url, runs, since, until)[1])

    ids = {each.run.id for each in read_records(url, [], None, None)[0]}
    (derived,) = ids - {"a1", "a2"}
    (copy,) = [row.id for row in stored.rows(schema.runs) if row.is_copy]
    assert holders() == sorted(["a1", "a1", "a2", derived])
    assert holders(until=now - 50) == holders([copy]) == ["a1", "a1"]
    assert holders(since=now - 50) == sorted(["a2", derived])


def dollars(count, **options):
    """Writes a session in which each turn costs a dollar."""
    return Claude(**options)(*work(count)).replace("claude-test", "depot-1")


@on_sqlite
def test_no_agent_is_stopped_for_a_run_that_two_folders_read(collect, pod, agent, tmp_path):
    collector, policy = collect(), capped(tmp_path, "daily_cost = 8")
    pods = [pod(collector.url, "--enforce", "--policy", policy) for _ in range(2)]
    agents, text = [agent(each.folder / "a.jsonl") for each in pods], dollars(6)
    for process in agents:
        process.write(text)
    eventually(lambda: summary(collector).get("runs") == 2 and summary(collector)["cost"] == 6)
    time.sleep(8)  # for each to hear of the other, and to check its caps
    assert ([each.alive for each in agents], summary(collector)["cost"]) == ([True, True], 6)
    agents[0].write(dollars(3))
    eventually(lambda: not agents[1].alive)


@on_sqlite
def test_an_old_run_is_billed_to_its_own_hours(collect, pod, stored, tmp_path):
    collector, then = collect(), datetime.now(UTC) - timedelta(hours=3)
    sidecar = pod(collector.url, "--policy", capped(tmp_path, ""))
    append(sidecar.folder / "old.jsonl", dollars(9, time=then - timedelta(days=3)))
    append(sidecar.folder / "recent.jsonl", dollars(2, time=then))
    eventually(lambda: summary(collector).get("cost") == 11)
    assert stored.sync().hourly_dollars == {then.timestamp() // HOUR: 2}


@on_sqlite
def test_in_an_outage_a_new_run_knows_that_the_fleet_is_over_its_cap(
    collect, stored, turnwatch, tmp_path, state
):
    collector = collect()
    options = ["--enforce", "--collector", collector.url, "--state", state]
    options += ["--policy", capped(tmp_path, "daily_cost = 5")]

    def run():
        agent = [sys.executable, "-c", "print('started')"]
        done = turnwatch("run", *options, "--", *agent, env=os.environ | JOINING)
        return "started" in done.stdout, "agents spent $6.00 in a day" in done.stderr

    assert run() == (True, False)
    stored.sync(responses=sent([a_response("1", cost=6)]))
    assert run() == (False, True)
    collector.stop()
    assert run() == (False, True)
