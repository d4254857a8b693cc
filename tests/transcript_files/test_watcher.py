"""Files that are written without an event, as macOS does for those that are held open."""

import os
import time
from contextlib import asynccontextmanager

import anyio
import pytest

from tests.inside import until
from tests.transcripts import append
from turnwatch.transcripts import watcher
from turnwatch.transcripts.stamps import Stamp
from turnwatch.transcripts.watcher import ActiveFiles, Watcher

LAST_YEAR = (time.time() - 365 * 86_400,) * 2


@pytest.fixture
def silent(folder, tmp_path):
    """Makes a transcript, and gives a second name for it, under which no write is reported."""

    def make(name, times=None):
        os.utime(append(folder / name, "{}\n"), times)
        os.link(folder / name, tmp_path / name)
        return tmp_path / name

    return make


@asynccontextmanager
async def changes_after_the_only_scan(monkeypatch, folder, held=()):
    monkeypatch.setattr(watcher, "SCAN_SECONDS", 3600)
    monkeypatch.setattr(watcher, "SLOWEST_SCAN_SECONDS", 3600)
    changes = {}
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(Watcher([folder], print).run, changes.__setitem__, held)
        await until(lambda: changes)
        changes.clear()
        yield changes
        tasks.cancel_scope.cancel()


@pytest.mark.parametrize("is_held", [False, True], ids=["changed lately", "old, but held"])
async def test_an_active_file_is_polled_and_an_old_one_is_not(monkeypatch, folder, silent, is_held):
    old, busy = silent("a.jsonl", LAST_YEAR), silent("b.jsonl", LAST_YEAR if is_held else None)
    held = [folder / "b.jsonl"] * is_held
    async with changes_after_the_only_scan(monkeypatch, folder, held) as changes:
        append(old, "{}\n")
        for size in (6, 9):
            append(busy, "{}\n")
            await until(lambda: size in [stamp.size for stamp in changes.values()])  # noqa: B023
        assert list(changes) == [folder / "b.jsonl"]


def test_of_many_files_only_the_newest_and_the_held_are_active(folder):
    files, now = ActiveFiles(), time.time_ns()
    paths = [folder / f"{age}.jsonl" for age in range(3 * watcher.NEWEST)]
    for age, path in enumerate(paths):
        files.note(str(path), path, Stamp(1, age, 1, now - age, now))
    files.note(str(paths[0]), paths[0], None)
    expected = [*paths[1 : watcher.NEWEST + 1], paths[-1]]
    assert set(files.now({paths[-1]})) == set(map(str, expected))
    assert len(files.now(set(paths))) == len(expected)  # the others are forgotten


def test_a_file_keeps_its_name_when_it_gets_another(folder):
    known, files = append(folder / "z" / "known.jsonl", "{}\n"), Watcher([folder], print)
    assert list(files.scan()) == [known]
    os.link(append(known, "{}\n"), folder / "earlier.jsonl")
    assert list(files.scan()) == [known]
