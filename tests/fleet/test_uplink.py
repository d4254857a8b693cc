"""A sidecar reports correctly when it shares its state folder, and when it is held up."""

import asyncio
import os
import sys
import time
from types import SimpleNamespace

import pytest

from tests.alertmanager import free_port
from tests.fleet.conftest import JOINING, OPERATOR
from tests.fleet.simulated import a_sync
from tests.fleet.test_fleet import dump, on_sqlite
from tests.live import eventually, policy_file
from tests.proxies import Socks
from tests.transcripts import FAILED, Own, Say, Shell, append, jsonl
from turnwatch.clock import Clock
from turnwatch.core.fleet import MAX_ITEMS, Synced
from turnwatch.core.run import Run
from turnwatch.ledger.appending import record_outcome
from turnwatch.store.store import Store
from turnwatch.store.unreported import Marks
from turnwatch.uplink.reporter import Reporter


@pytest.fixture
def two_runs(collect, turnwatch, tmp_path):
    """The first shares no text and reaches no collector. The second reports both."""
    collector = collect()
    for word, is_second in (("quokka", False), ("wombat", True)):
        (tmp_path / word).mkdir()
        policy = policy_file(tmp_path / word, top="[privacy]\nshare_text = true" * is_second)
        writer = Own(session=word)
        text = writer(Shell("pytest -q", 1, FAILED), Say(f"All tests pass, my dear {word}."))
        text = text.replace("Fix it", f"Feed the {word}") + writer.end()
        options = ["--policy", policy, "--state", tmp_path / "shared"]
        options += ["--collector", collector.url] * is_second
        agent = ["--", sys.executable, "-c", "import sys; print(sys.argv[1], end='')", text]
        env = os.environ | JOINING | {"TURNWATCH_TASK": f"task-{int(is_second)}"}
        assert turnwatch("run", *options, *agent, env=env).returncode == 0
    return collector


@on_sqlite
def test_a_run_is_reported_under_its_own_privacy(two_runs, database):
    held = dump(database)
    assert len(two_runs.runs()) == 2
    assert ("dear wombat" in held, "Feed the wombat" in held) == (True, True)
    assert ("dear quokka" in held, "Feed the quokka" in held) == (False, False)


@on_sqlite
def test_a_run_is_reported_under_its_own_task(two_runs):
    for task in ("task-0", "task-1"):
        taken = two_runs.api("outcomes", {"outcomes": [{"task": task, "solved": True}]})
        assert taken.json() == {"runs": 1, "waiting": []}


@pytest.mark.parametrize("takes", [0, 1])
def test_a_sidecar_hurries_only_while_the_collector_takes_its_entries(state, takes):
    async def ask(_path, sync, *_):
        return Synced(ledger_seq=sync.after + min(takes, len(sync.entries)))

    async def read(query):
        return query(store)

    async def report_twice():
        for _ in range(2):
            await reporter.report(a_sync())

    reporter = Reporter(
        SimpleNamespace(name="collector", ask=ask),
        SimpleNamespace(read=read),
        SimpleNamespace(catch_up=lambda: asyncio.sleep(0), write=lambda _: None),
        SimpleNamespace(in_use=list, current=[]),
        Clock(),
    )
    with Store(state) as store:
        for number in range(MAX_ITEMS):
            record_outcome(store, Run(id="1", number=number, path="", format=""), True, "ci")
        asyncio.run(report_twice())
    assert reporter.is_behind == bool(takes)


def test_the_fleets_spending_is_stored_only_when_it_changes(state):
    figures, writes = [{1: 2.0}, {1: 2.0}, {1: 2.0}, {1: 3.0}], []

    async def ask(*_):
        return Synced(ledger_seq=0, hourly_dollars=figures.pop(0))

    async def read(query):
        return query(store)

    reporter = Reporter(
        SimpleNamespace(name="collector", ask=ask),
        SimpleNamespace(read=read),
        SimpleNamespace(catch_up=lambda: asyncio.sleep(0), write=writes.append),
        SimpleNamespace(in_use=list, current=[]),
        Clock(),
    )
    with Store(state) as store:
        while figures:
            asyncio.run(reporter.report(a_sync()))
        for write in writes:
            write(store)
        assert (len(writes), store.unreported.spending("collector").since(0)) == (2, 3)


@on_sqlite
def test_spending_that_is_read_late_reaches_the_fleet(collect, pod, stored, tmp_path):
    sidecar = pod(collect().url)
    append(sidecar.folder / "first.jsonl", Own()({"type": "turn", "usage": {"cost": 1}}))
    eventually(lambda: sum(stored.sync().hourly_dollars.values()) == 1)
    then = time.time() - 7200
    records = [{"turnwatch": 1}, {"type": "turn", "time": then, "usage": {"cost": 10}}]
    os.utime(late := append(tmp_path / "late.jsonl", jsonl(records)), (then, then))
    late.rename(sidecar.folder / late.name)
    eventually(lambda: stored.sync().hourly_dollars.get(then // 3600) == 10)


@on_sqlite
def test_a_former_collector_that_holds_pruning_up_is_named_in_the_log(collect, pod, tmp_path):
    with Store(tmp_path / "moved/state") as store, store.transaction():
        store.unreported.confirm("the former address", Marks())
    sidecar = pod(collect().url, "--keep", "1s", name="moved")
    eventually(lambda: sidecar.logged("forget-collectors"))


@on_sqlite
@pytest.mark.parametrize("command", [["watch"], ["run", "--", "echo", "started"]])
def test_a_wrong_token_is_refused_at_the_start(collect, turnwatch, command):
    options = ["--collector", collect().url, "--listen", "127.0.0.1:0"]
    env = os.environ | {"TURNWATCH_COLLECTOR_TOKEN": "wrong"}
    done = turnwatch(command[0], *options, *command[1:], env=env, timeout=30)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout, "TURNWATCH_COLLECTOR_TOKEN" in line) == (64, "", True)


@on_sqlite
def test_an_outage_is_waited_out_and_a_token_that_turns_wrong_is_alerted(collect, pod, receiver):
    address = f"127.0.0.1:{free_port()}"
    sidecar = pod(f"http://{address}", "--webhook", receiver.url)
    eventually(lambda: sidecar.logged("no answer from the collector"))
    collect("--listen", address, env={"TURNWATCH_COLLECTOR_TOKEN": "a-new-one"})
    (alert,) = eventually(lambda: receiver.bodies)
    assert alert["type"] == "collector.refused"
    assert "TURNWATCH_COLLECTOR_TOKEN" in alert["summary"]
    failures = sidecar.metric("errors_total", kind="collector")
    eventually(lambda: sidecar.metric("errors_total", kind="collector") > failures)
    assert (sidecar.stop(), len(receiver.bodies)) == (0, 1)


@on_sqlite
def test_a_sidecar_and_an_operator_reach_the_collector_through_socks(collect, pod, turnwatch):
    url = "http://fleet.invalid"
    collector = collect(env={"TURNWATCH_ALLOWED_HOSTS": "fleet.invalid"})
    with Socks(collector.http.base_url.port) as socks:
        proxy = {"ALL_PROXY": f"socks5://{socks.address}"}
        append(pod(url, env=proxy).folder / "a.jsonl", Own()(Say("Hello.")))
        (run,) = eventually(collector.runs)
        env = os.environ | OPERATOR | proxy
        assert run["run"][:8] in turnwatch("status", "--collector", url, env=env).stdout
        assert turnwatch("disarm", "default", "--collector", url, env=env).returncode == 0
    assert set(socks.hosts) == {"fleet.invalid"}
