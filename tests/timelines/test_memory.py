"""What a sidecar holds follows the runs that are at work, and not those that it has seen."""

import gc
import os
import time

import anyio
import pytest

from tests.inside import sidecar_inside, until
from tests.live import entries
from tests.transcripts import Claude, Own, Say, Shell, append
from turnwatch.ingest import backlog, eviction, tamper_check
from turnwatch.ingest.reader import Reader
from turnwatch.ingest.transcript import Transcript
from turnwatch.transcripts.stamps import Stamp

ROOM = 12
RUNS = 5 * ROOM


@pytest.fixture
def inside(monkeypatch, state, folder):
    """Starts a sidecar with little room and little patience."""
    monkeypatch.setattr(backlog, "ROOM", ROOM)
    monkeypatch.setattr(tamper_check, "QUIET_SECONDS", 0)
    monkeypatch.setattr(eviction, "SETTLE_SECONDS", 0)
    return lambda **options: sidecar_inside(monkeypatch, state, folder, **options)


@pytest.fixture
def open_at_once(monkeypatch):
    """How many transcripts were open, each time that one more was."""
    counts, open_one = [], Reader._open

    def counting(reader, *arguments, **options):
        counts.append(len(reader.open) + 1)
        return open_one(reader, *arguments, **options)

    monkeypatch.setattr(Reader, "_open", counting)
    return counts


def short_runs(folder, count=RUNS):
    for n in range(count):
        writer = Own()
        append(folder / f"short{n}.jsonl", writer(Shell(f"echo {n}")) + writer.end())


def commands(state):
    return len(entries(state, "command"))


def transcripts_alive():
    return sum(type(each) is Transcript for each in gc.get_objects())


@pytest.mark.parametrize("burst", [True, False], ids=["in a burst", "found at the start"])
async def test_short_runs_are_all_read_but_few_at_once(inside, open_at_once, folder, state, burst):
    gc.collect()
    before = transcripts_alive()
    short_runs(folder, 0 if burst else RUNS)
    async with inside() as sidecar:
        short_runs(folder, RUNS if burst else 0)
        await until(lambda: commands(state) == RUNS and len(sidecar.reader.open) <= ROOM // 2)
        assert max(open_at_once) <= ROOM
        assert len(sidecar.registry.states) <= ROOM // 2
        assert len(sidecar.registry._paths) <= ROOM // 2
        # No collection has to find them: a full one is rare.
        await until(lambda: transcripts_alive() - before <= ROOM // 2)


async def test_unfinished_runs_are_all_held_and_keep_no_other_out(inside, folder, state):
    async with inside() as sidecar:
        working = [append(folder / f"{n}.jsonl", Own()(Shell("make"))) for n in range(2 * ROOM)]
        short_runs(folder, 2 * ROOM)
        await until(lambda: commands(state) == 4 * ROOM)
        await until(lambda: len(sidecar.reader.open) <= 2 * ROOM + ROOM // 2)
        guarded = [
            s for s in sidecar.registry.states.values() if s.unfinished and s.activity.heard_at
        ]
        assert {state.run.path for state in guarded} == set(map(str, working))


async def test_what_waits_is_read_before_a_shutdown(inside, folder, state):
    async with inside():
        short_runs(folder, 2 * ROOM)
    assert commands(state) == 2 * ROOM


async def test_what_is_added_to_a_file_that_waits_since_the_start_is_live(inside, folder):
    writer = Own()
    path = append(folder / "oldest.jsonl", writer(Shell("make")))
    os.utime(path, (time.time() - 60,) * 2)
    short_runs(folder, 2 * ROOM)
    async with inside() as sidecar:
        assert path not in sidecar.reader.open
        append(path, writer(Shell("make again")))
        assert await sidecar.reader.catch_up(path, 40)
        (live,) = (state for state in sidecar.registry.states.values() if state.activity.heard_at)
        assert live.run.turns == 2


async def test_a_call_that_comes_while_its_transcript_is_let_go_is_not_unanswered(
    inside, folder, state, monkeypatch
):
    async def late(reader, *arguments):
        monkeypatch.setattr(Reader, "abandon", abandon)
        append(path, writer.prompt("Go on.") + writer(Shell("make")).splitlines(True)[0])
        assert await reader.catch_up(path, 40)
        await abandon(reader, *arguments)
        done.set()

    path, writer, abandon, done = folder / "a.jsonl", Claude(), Reader.abandon, anyio.Event()
    monkeypatch.setattr(eviction, "ENDED_SECONDS", 0)
    monkeypatch.setattr(Reader, "abandon", late)
    async with inside():
        append(path, writer(Say("Done.")))
        await until(done.is_set)
    assert not commands(state)


async def test_a_call_that_is_under_way_at_the_start_is_not_unanswered(inside, folder, state):
    *called, answer = Claude()(Shell("make")).splitlines(True)
    path = append(folder / "a.jsonl", "".join(called))
    append(folder / "other.jsonl", Claude()(Shell("ls")))
    async with inside() as sidecar:
        await until(lambda: commands(state) and set(sidecar.reader.open) <= {path})
        await anyio.sleep(0.2)
        append(path, answer)
    assert [entry["status"] for entry in entries(state, "command")] == ["ok", "ok"]


async def test_run_forgets_a_file_that_is_deleted(inside, folder, state):
    async with inside(role="run") as sidecar:
        short_runs(folder, ROOM)
        await until(lambda: sidecar.reader._evicted)
        for path in await anyio.to_thread.run_sync(lambda: list(folder.iterdir())):
            path.unlink()
        await until(lambda: not sidecar.reader._evicted)


@pytest.mark.parametrize(
    ("size", "seconds", "is_at_work"),
    [(200, 2, True), (200, 0, False), (100, 2, False)],
    ids=["it grows", "it is being copied", "it is touched"],
)
def test_only_a_file_that_goes_on_growing_passes_the_others(folder, size, seconds, is_at_work):
    line = backlog.Backlog()
    line.add(folder, Stamp(1, 1, 100, 0, 0), now=0)
    assert line.add(folder, Stamp(1, 1, size, seconds * 10**9, 0), now=5).is_at_work == is_at_work
