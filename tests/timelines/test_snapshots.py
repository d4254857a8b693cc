"""A long transcript is taken up where it was left, with the results of an undisturbed reading."""

import signal
import sqlite3
import zlib
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import get_type_hints

import pytest

from tests.formats.writers import SCENARIO, WRITERS, save
from tests.inside import sidecar_inside, until
from tests.live import ENFORCE, entries, eventually, policy_file
from tests.transcripts import FAILED, Claude, Edit, Say, Shell, append, healthy, looping
from turnwatch.clock import Clock
from turnwatch.core.errors import StoreError
from turnwatch.core.timelines import Timelines
from turnwatch.ingest.liveness import RereadLane
from turnwatch.ingest.snapshots import LINES_WORTH_SAVING, Snapshot, Snapshots, _code_digest
from turnwatch.ledger.keys import Signer
from turnwatch.store.cursors import Cursor, SealedSnapshot
from turnwatch.store.database import Database
from turnwatch.store.store import FILE_NAME, Store
from turnwatch.transcripts.file_pipeline import FilePipeline
from turnwatch.transcripts.follower import Follower
from turnwatch.transcripts.subagents import SubagentWork

LONG = LINES_WORTH_SAVING // 2 + 10  # turns of Claude Code's
LINE_BY_LINE = [
    case
    for case, (_, write) in WRITERS.items()
    if case == "opencode-store" or (isinstance(write(SCENARIO), str) and "-files" not in case)
]

# With this, a sidecar that reads the first command again says so.
TELLING = """
import sys, turnwatch.core.commands as commands
called = commands.CommandPairing.called
def telling(self, call, run):
    if call.command == "cat f0":
        print("read again", file=sys.stderr, flush=True)
    return called(self, call, run)
commands.CommandPairing.called = telling
"""


@pytest.fixture
def telling(tmp_path):
    return {"PYTHONPATH": str(append(tmp_path / "site" / "sitecustomize.py", TELLING).parent)}


@pytest.fixture
def snapshots(state):
    with Database(state) as database:
        yield Snapshots(database, Signer.load(state), "watch", Clock())


def through_the_store(snapshots, state, follower, pipeline):
    snapshot = Snapshot(
        bookmark=follower.bookmark,
        policies=(),
        pipeline=pipeline,
        lanes={},
        timelines=Timelines(),
        lines=0,
        runs={},
    )
    with Store(state) as store, store.transaction():
        snapshots.save(follower.path, snapshots.seal(snapshot, Cursor()), store)
    return snapshots.open(follower.path, Cursor()).snapshot


def read_on(follower, pipeline):
    found, more = [], True
    while more:
        batch = follower.poll()
        assert not batch.restarted
        found += [each for event in batch.events for each in pipeline.feed(event)]
        more = batch.more
    return found


def saved_in(state):
    with closing(sqlite3.connect(state / FILE_NAME)) as db:
        return db.execute("SELECT data FROM snapshots").fetchall()


@pytest.mark.parametrize("case", LINE_BY_LINE)
def test_every_format_goes_on_as_if_undisturbed(case, folder, state, snapshots):
    steps = [*healthy(4), *looping(12), *SCENARIO]
    path, format = save(case, folder, steps[:1]), WRITERS[case][0]
    steady = Follower(path), FilePipeline(path, format)
    follower, pipeline = Follower(path), FilePipeline(path, format)
    for count in range(1, len(steps) + 1):
        save(case, folder, steps[:count])
        assert read_on(follower, pipeline) == read_on(*steady)
        assert pipeline.open_runs() == steady[1].open_runs()
        saved = through_the_store(snapshots, state, follower, pipeline)
        follower, pipeline = Follower(path), saved.pipeline
        assert follower.resume(saved.bookmark)
    assert sum(run.turns for run in pipeline.open_runs()) > 12


def test_a_snapshot_opens_only_with_its_key_its_transcript_and_its_place(
    folder, state, snapshots, tmp_path
):
    path = append(folder / "a.jsonl", text := Claude()(*healthy(5)))
    follower, pipeline = Follower(path), FilePipeline(path, "claude-code")
    read_on(follower, pipeline)
    through_the_store(snapshots, state, follower, pipeline)

    assert snapshots.open(path, Cursor(generation=1)) is None
    with Database(state) as database:
        stranger = Snapshots(database, Signer.load(tmp_path / "other"), "watch", Clock())
        assert stranger.open(path, Cursor()) is None
    for changed in (text.replace("line 0", "line 9"), text[:-1], ""):
        path.write_text(changed)
        assert snapshots.open(path, Cursor()) is None
    path.write_text(text + "more")
    assert snapshots.open(path, Cursor())


def test_snapshots_take_bounded_room(state):
    with Store(state) as store, store.transaction():
        for n in range(5):
            store.snapshots.put(Path(str(n)), "watch", SealedSnapshot(1, bytes(100)), 0, 1e9 + n)
        store.snapshots.drop(before=1e9 + 1, room=1000)
        assert len(kept := [n for n in range(5) if store.snapshots.get(Path(str(n)), "watch")]) == 4
        store.snapshots.drop(before=0, room=250)
        assert [n for n in kept if store.snapshots.get(Path(str(n)), "watch")] == [3, 4]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_restart_gives_the_results_of_an_undisturbed_sidecar(
    watch, folder, state, tmp_path, telling, ending
):
    path, write = folder / "a.jsonl", Claude()
    options = (folder, "--policy", policy_file(tmp_path))
    steady, first = watch(*options, state=tmp_path / "steady"), watch(*options)
    append(path, write(*healthy(LONG)))
    eventually(lambda: saved_in(state))
    append(path, write(Shell("pytest", 1, FAILED)))
    eventually(lambda: first.entries("command", exit_code=1))
    first.stop(ending)

    # To change a file again is no progress, which another process must know too.
    append(path, write(Edit("src/part_1.py")))
    second = watch(*options, env=telling)
    append(path, write(*looping(30), Say("All tests pass.")))

    def results(sidecar):
        eventually(lambda: sidecar.entries("claim") and sidecar.runs()[0]["turns"] == LONG + 33)
        run = sidecar.api(f"runs/{sidecar.runs()[0]['run']}").json()
        shown = {name: run[name] for name in ("tokens", "score", "signals", "timeline", "scope")}
        kinds = ("command", "claim", "decision")
        return shown, [[(e["key"], e.get("turn")) for e in sidecar.entries(k)] for k in kinds]

    assert results(second) == results(steady)
    assert second.entries("decision", tier=3)
    assert second.entries("claim")[0]["verdict"] == "contradicted"
    if ending == signal.SIGTERM:  # else what was chained after the snapshot is held against it
        assert second.stop() == 0
        assert not second.logged("read again")


def test_a_long_run_is_stopped_after_a_restart(watch, agent, folder, tmp_path):
    looper, write = agent(folder / "a.jsonl"), Claude()
    options = (folder, "--policy", policy_file(tmp_path), *ENFORCE)
    first = watch(*options)
    looper.write(write(*healthy(LONG)))
    first.has_read(LONG)
    first.stop()
    second = watch(*options)
    looper.write(write(*looping(40)))
    assert eventually(lambda: second.entries("stop"))[0]["result"] == "stopped"


@pytest.mark.parametrize("edited", ["line 0 of", "after the snapshot"])
def test_an_edit_while_the_sidecar_was_down_is_found(watch, folder, state, edited):
    path, write, first = folder / "a.jsonl", Claude(), watch(folder)
    append(path, write(*healthy(LONG)))
    eventually(lambda: saved_in(state))
    append(path, write(Shell("make", 0, "after the snapshot"), Shell("ls")))
    eventually(lambda: first.entries("command", command="ls"))
    first.close()
    path.write_text(path.read_text().replace(edited, edited.upper()))
    second = watch(folder)
    assert len(eventually(lambda: second.entries("tamper"))) == 1


def test_under_another_policy_it_is_read_from_its_start(watch, folder, tmp_path, telling):
    path, write, first = folder / "a.jsonl", Claude(), watch(folder)
    append(path, write(*healthy(LONG)))
    first.has_read(LONG)
    first.stop()
    append(path, write(*healthy(1)))
    second = watch(folder, "--policy", policy_file(tmp_path), env=telling)
    eventually(lambda: second.runs()[0]["turns"] == LONG + 1)
    assert eventually(lambda: second.logged("read again"))


def test_the_page_of_a_long_run_starts_from_its_snapshot(watch, folder, state, tmp_path):
    path, write, sidecar = folder / "a.jsonl", Claude(), watch(folder)
    append(path, write(*healthy(2), Say("Done.")) + write.prompt("More.") + write(*healthy(450)))
    eventually(lambda: saved_in(state))
    append(path, write(Shell("curl example.org", 7), Say("It is down.")))
    sidecar.has_read(455)
    runs = sorted(sidecar.runs(), key=lambda run: run["turns"])

    def stories():
        pages = [sidecar.api(f"runs/{run['run']}").json() for run in runs]
        return [(page["timeline"], page["earlier_steps"], page["scope"]) for page in pages]

    short, long = stories()
    assert (len(short[0]), len(long[0]), long[1]) == (3, 400, 52)
    assert (long[0][-2]["exit_code"], len(long[2]["writes"])) == (7, 150)
    with closing(sqlite3.connect(state / FILE_NAME)) as db, db:
        db.execute("UPDATE snapshots SET data = x'00'")
    assert stories() == [short, long]


def test_a_snapshot_shows_no_text(watch, folder, state):
    sidecar = watch(folder)
    append(folder / "a.jsonl", Claude()(*healthy(LONG)))
    ((data,),) = eventually(lambda: saved_in(state))
    assert sidecar.stop() == 0
    with pytest.raises(zlib.error):
        zlib.decompress(data[12:])
    assert b"cat f" not in data


def test_a_change_to_any_class_in_a_snapshot_retires_it(monkeypatch, tmp_path):
    fields = get_type_hints(Snapshot)
    kinds = [
        Snapshot,
        RereadLane,
        SubagentWork,
        *(fields[name] for name in ("bookmark", "pipeline")),
    ]
    monkeypatch.setattr("turnwatch.__file__", str(tmp_path / "turnwatch" / "__init__.py"))
    for kind in kinds:
        before = _code_digest()
        append(tmp_path / f"{kind.__module__.replace('.', '/')}.py", "# changed\n")
        assert _code_digest() != before, kind


@pytest.fixture
def inside(monkeypatch, state, folder):
    """Starts a sidecar to which every transcript is long."""
    monkeypatch.setattr("turnwatch.ingest.snapshots.LINES_WORTH_SAVING", 1)
    return lambda **options: sidecar_inside(monkeypatch, state, folder, **options)


async def test_run_takes_no_old_record_behind_its_snapshot_for_its_childs(inside, folder):
    path, write = folder / "a.jsonl", Claude(time=datetime.now(UTC) - timedelta(hours=1))
    async with inside(role="run"):
        append(path, write(*healthy(3)))
    async with inside():  # so the next start passes the file over
        append(path, write(*looping(20)))
    async with inside(role="run") as sidecar:
        append(path, Claude(write.session + "-later")(Shell("ls")))
        assert await sidecar.reader.catch_up(path, 40)
        assert sum(each.turns for each in sidecar.reader.child_account.sums()) == 1


async def test_what_is_added_behind_a_snapshot_is_live_whatever_its_clock_says(inside, folder):
    path, write = folder / "a.jsonl", Claude(time=datetime.now(UTC) - timedelta(hours=1))
    async with inside(role="run"):
        append(path, write(*healthy(3)))
    async with inside(role="run") as sidecar:
        assert await sidecar.reader.catch_up(path, 40)
        append(path, write(*looping(2)))
        assert await sidecar.reader.catch_up(path, 40)
        assert sum(each.turns for each in sidecar.reader.child_account.sums()) == 2


@pytest.mark.parametrize(
    ("failing", "error"),
    [
        ("turnwatch.transcripts.follower.Follower.poll", OSError("it is locked")),
        ("turnwatch.runs.registry.Registry._known", StoreError("it is locked")),
        ("pickle.loads", AttributeError("a library was upgraded")),
    ],
    ids=["the transcript", "the store", "the snapshot"],
)
async def test_a_run_is_guarded_although_taking_it_up_failed(
    inside, folder, state, monkeypatch, failing, error
):
    def fail(*_):
        failures.append(error)
        raise error

    path, write, failures = folder / "a.jsonl", Claude(), []
    async with inside():
        append(path, write(*healthy(3)))
    async with inside() as sidecar:
        with monkeypatch.context() as patch:
            patch.setattr(failing, fail)
            append(path, write(Shell("make")))
            was_read = await sidecar.reader.catch_up(path, 40)
        assert failures
        assert was_read == (failing == "pickle.loads")
        append(path, write(Shell("make again")))
        await until(lambda: entries(state, "command", command="make again"))
        assert await sidecar.reader.catch_up(path, 40)
        (run,) = sidecar.registry.states.values()
        assert (run.run.turns, bool(run.activity.heard_at)) == (5, True)
        assert len(entries(state, "command")) == 4


async def test_a_batch_that_the_store_cut_short_is_read_again(inside, folder, state, monkeypatch):
    def fail(*_):
        raise StoreError("the store is locked")

    path, write = folder / "a.jsonl", Claude()
    async with inside() as sidecar:
        with monkeypatch.context() as patch:
            patch.setattr("turnwatch.store.runs.Runs.get", fail)
            append(path, write(Shell("first"), Shell("second")))
            assert not await sidecar.reader.catch_up(path, 40)
        append(path, write(Shell("third")))
        await until(lambda: entries(state, "command", command="third"))
    assert [entry["command"] for entry in entries(state, "command")] == ["first", "second", "third"]
