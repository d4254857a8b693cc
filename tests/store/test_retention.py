"""Retention prunes what is old from a state folder, and leaves what is still needed."""

import shutil
import time
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import anyio
import pytest

from turnwatch.clock import Clock
from turnwatch.core.account.bill import bill_of
from turnwatch.core.account.prices import Tariff
from turnwatch.core.account.responses import Holder, Response
from turnwatch.core.errors import UsageError
from turnwatch.core.findings import Look
from turnwatch.core.quantities import DAY, HOUR, parse_age, parse_size
from turnwatch.core.run import Run
from turnwatch.core.signals.reading import Reading
from turnwatch.ledger import appending
from turnwatch.ledger.appending import Redacted, append
from turnwatch.ledger.keys import Signer
from turnwatch.ledger.notary import Notary
from turnwatch.ledger.verify import Trust, verify_store
from turnwatch.posted.tasks import PostedRecords, Tasks
from turnwatch.settings import Keep
from turnwatch.store import database as pace
from turnwatch.store.cursors import Cursor, SealedSnapshot
from turnwatch.store.database import Database
from turnwatch.store.runs import state_from
from turnwatch.store.store import Store
from turnwatch.store.unreported import Marks
from turnwatch.upkeep import leftovers
from turnwatch.upkeep.retention import JumpSafeClock, Retention

A_DAY = Keep(DAY)


@pytest.fixture(autouse=True)
def no_rests(monkeypatch):
    monkeypatch.setattr(pace, "SHARE", 1)


@pytest.fixture
def store(state):
    with Store(state) as opened:
        yield opened


def prune(folder, keep=A_DAY, days=2, collector=None):
    """Prunes as a sidecar would, so many days from now."""
    with Database(folder) as database:
        idle = SimpleNamespace(catching_up=False, open=())
        retention = Retention(database, Notary(Signer.load(folder)), idle, keep, collector, Clock())
        return anyio.run(retention.prune, time.time() + days * DAY)


def sign(store):
    with store.transaction():
        append(store, Redacted("policy", "", {}))
    Notary(Signer.load(store.folder)).verify_and_sign(store)


def spent(id, run, time, dollars):
    return Response(id, time, Holder(run, run, "turnwatch"), Tariff(), cost=dollars, turns=1)


def record(store, id, path="/gone", commands=2, ended="finished", **fields):
    run = Run(id=id, path=str(path), format="turnwatch", number=1, ended=ended, task="Fix it")
    state = state_from(run=run, **{"updated": time.time()} | fields)
    with store.transaction():
        for n in range(commands):
            members = {"run": id, "path": str(path), "command": "make " * 100}
            append(store, Redacted("command", f"{id} {n}", members, f"same {id} {n}"))
            store.runs.add_look("watch", Look(id, n, Reading(turn=n), None))
        store.runs.put("watch", state)
        store.account.add([spent(id, id, state.activity.updated, 1)])
        store.cursors.put(Path(path), Cursor())
    sign(store)
    return state


def count(store, *tables):
    return [store.db.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in tables]


def test_only_what_is_old_goes(store):
    record(store, "a")
    sign(store)
    prune(store.folder, days=0)
    assert (store.pruned.until(), store.ledger.first()) == (None, 1)
    prune(store.folder)
    assert count(store, "runs", "listed", "looks") == [0, 0, 0]
    assert (store.ledger.about("a"), store.runs.get("a", "watch").run.task) == ([], "")


def test_nothing_is_left_of_runs_whose_transcripts_are_long_gone(store, folder, monkeypatch):
    monkeypatch.setattr(leftovers, "GONE_SHARE", 0)
    (folder / "here").touch()
    for name in ("here", "gone"):
        record(store, name, folder / name, phase="spared")
        store.runs.report(name, True)
    sign(store)
    prune(store.folder)
    assert count(store, "pruned_runs", "cursors", "outcomes") == [1] * 3
    assert count(store, "responses", "sums") == [0, 0]
    assert count(store, "pruned_keys", "chained") == [2, 2]
    assert store.runs.get("here", "watch").phase == "spared"
    with store.transaction():
        assert not append(store, Redacted("command", "here 0", {}))
        assert not append(store, Redacted("command", "in a fork", {}, "same here 1"))


def test_the_budget_and_a_disarming_are_never_forgotten(store, monkeypatch):
    monkeypatch.setattr(leftovers, "GONE_SHARE", 0)
    with store.transaction():
        append(store, Redacted("disarm", "disarmed", {}))
    runs = [record(store, id, exempt=True, calibration="c", crossed=id == "a") for id in "abc"]
    for id in "abc":
        store.runs.report(id, id != "c")
    sign(store)
    prune(store.folder)
    assert count(store, "runs", "pruned_runs") == [0, 0]
    assert (store.ledger.holds("key", "disarmed"), store.ledger.has("disarmed")) == (False, True)
    for _ in ("while they are gone", "with one back"):
        assert (store.runs.good_exempt("c"), store.runs.finished_exempt("c")) == ((1, 2), (1, 3))
        store.runs.put("watch", runs[0])


def test_the_caps_keep_their_day(store, monkeypatch):
    monkeypatch.setattr(leftovers, "GONE_SHARE", 0)
    now = time.time()
    run = Run(id="a", path="/gone", format="f", number=1, ended="finished")
    store.runs.put("watch", state_from(run=run, updated=now - 2 * HOUR))
    store.account.add([spent(str(h), "a", now - h * HOUR, h) for h in (50, 40, 4, 3)])
    assert store.grants.take("a", 1, "processes", 1, now)
    prune(store.folder, Keep(HOUR), days=0)
    assert count(store, "runs", "responses") == [0, 2]
    assert bill_of(store.account.sums_since(0, with_posted=True), {}).known == 7
    assert not store.grants.take("b", 1, "processes", 1, now)


def test_a_run_at_work_and_an_undelivered_alert_stay(store):
    record(store, "a", ended=None)
    store.outbox.add("receiver", "id", "a", b"{}", 0, repeats=False)
    sign(store)
    prune(store.folder, Keep(bytes=1), days=0)
    assert (count(store, "runs", "looks"), store.outbox.pending()) == ([1, 2], {"receiver": (1, 0)})
    assert len(store.ledger.about("a")) == 2


@contextmanager
def clock_off_by(days):
    with patch.object(appending, "datetime") as clock:
        clock.now = lambda zone: datetime.now(zone) + timedelta(days)
        yield


@pytest.mark.parametrize("keep", [A_DAY, Keep(bytes=1)])
def test_what_was_dated_ahead_holds_no_pruning_up(store, keep):
    with clock_off_by(400):
        record(store, "ahead")
    record(store, "a")
    sign(store)
    prune(store.folder, keep)
    assert count(store, "runs") == [0]


def test_the_anchor_tells_the_latest_time_though_the_clock_went_back(store):
    started = time.time() - 1
    record(store, "a")
    with clock_off_by(-10):
        sign(store)
        sign(store)
    prune(store.folder)
    until = datetime.fromisoformat(verify_store(store.folder, Trust()).pruned_until)
    assert until.timestamp() > started


def test_a_clock_that_leaps_ahead_is_believed_only_after_a_day():
    clock = JumpSafeClock()
    assert clock.now(wall=1000, steady=0) == 1000
    assert clock.now(wall=1005 + 400 * DAY, steady=5) == 1005
    assert clock.now(wall=1010, steady=10) == 1010
    assert clock.now(wall=500, steady=15) == 500
    assert clock.now(wall=9 * DAY, steady=20) == 505
    assert clock.now(wall=10 * DAY, steady=20 + DAY) == 10 * DAY


def test_an_age_that_may_be_meant_as_days_or_months_is_refused(turnwatch, folder, state):
    assert parse_age("90D", "") == 90 * DAY
    for text in ("6m", "1y", "0d", "-1d"):
        with pytest.raises(UsageError, match="90d"):
            parse_age(text, "--keep")
    done = turnwatch("watch", folder, "--state", state, "--keep", "90", "--keep-size", "much")
    assert (done.returncode, "--keep takes days or hours" in done.stderr) == (64, True)


def test_a_collector_is_waited_for_and_no_number_is_given_twice(store):
    record(store, "a")
    confirmed = Marks(store.ledger.head()[0] + 1, 1, 2)
    record(store, "b")
    sign(store)
    prune(store.folder, collector="new")
    assert store.pruned.until() is None
    store.unreported.confirm("fleet", confirmed)
    prune(store.folder)
    assert (store.ledger.first(), count(store, "runs", "looks")) == (confirmed.entry, [1, 2])
    store.unreported.forget_collectors()
    prune(store.folder)
    assert count(store, "runs", "looks") == [0, 0]
    record(store, "c", commands=1)
    assert [store.unreported.runs(2, 9)[0][0], store.unreported.looks(4, 9)[0][0]] == [3, 5]


def test_the_oldest_go_until_the_folder_fits_and_the_file_shrinks(store):
    for n in range(25):
        record(store, f"{n:02}", commands=80)
    (store.folder / "snapshots").mkdir()
    (store.folder / "snapshots" / "cache").write_bytes(b"x" * 500_000)
    assert prune(store.folder, Keep(bytes=2_000_000), days=0)
    size = sum(file.stat().st_size for file in store.folder.rglob("*") if file.is_file())
    assert 1_300_000 < size < 2_000_000
    left = sorted(state.run.id for state in store.runs.since(0, "watch"))
    assert left == [f"{n:02}" for n in range(25 - len(left), 25)] != []
    assert verify_store(store.folder, Trust()).intact


def test_a_posted_task_goes_after_its_entries_and_may_go_on(store):
    tasks, header = Tasks(store.folder, Clock()), {"turnwatch": 1}
    path = tasks.append(PostedRecords(1, "t" * 16, header, 0, [header, {"type": "turn"}]))
    record(store, "a", path)
    prune(store.folder)
    assert path.exists()
    sign(store)
    prune(store.folder)
    assert [*store.folder.glob("tasks/*"), *store.folder.glob("charges/*")] == []
    tasks.append(PostedRecords(1, "t" * 16, header, 2, [{"type": "end"}]))
    assert path.read_text().splitlines() == ['{"turnwatch": 1}', "null", '{"type": "end"}']


def test_the_first_releases_folder_can_be_pruned(state):
    shutil.copytree(Path(__file__).parents[1] / "release" / "af8b1b0" / "state", state)
    whole = verify_store(state, Trust()).entries
    prune(state, days=3650)
    verdict = verify_store(state, Trust())
    assert (verdict.intact, verdict.pruned + verdict.entries) == (True, whole + 2)
    assert verdict.pruned > whole / 2


def test_a_size_needs_a_unit():
    assert [parse_size(text, "") for text in ("2GB", "1.5 m", "1KiB")] == [2e9, 1.5e6, 1024]
    for text in ("2", "0GB", "-1GB", "much"):
        with pytest.raises(UsageError):
            parse_size(text, "--keep-size")


def save_snapshots(store, number, size):
    with store.transaction():
        for n in range(number):
            store.snapshots.put(
                Path(str(n)), "watch", SealedSnapshot(1, bytes(size)), 0, time.time()
            )


def test_snapshots_are_kept_no_longer_than_the_rest(store):
    save_snapshots(store, 1, 100)
    prune(store.folder, days=0)
    assert count(store, "snapshots") == [1]
    prune(store.folder)
    assert count(store, "snapshots") == [0]


def test_no_record_makes_room_for_snapshots(store):
    record(store, "a")
    save_snapshots(store, 30, 100_000)
    assert prune(store.folder, Keep(bytes=2_000_000), days=1)
    assert (len(store.ledger.about("a")), count(store, "snapshots")) == (2, [2])
