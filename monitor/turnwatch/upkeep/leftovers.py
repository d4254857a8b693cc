"""Deletes what pruning leaves behind: posted transcripts, and traces of files that are gone."""

import math
from collections.abc import Container, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from turnwatch.core.text import storable
from turnwatch.posted import files as posted
from turnwatch.posted.spans import FOLDER as SPANS
from turnwatch.posted.tasks import FOLDER as TASKS
from turnwatch.store import pruning
from turnwatch.store.database import Database, paced
from turnwatch.store.store import Store
from turnwatch.store.unreported import Marks
from turnwatch.transcripts.stamps import exists

# Runs whose transcript is gone may take this share of the database, since a copy may turn up.
GONE_SHARE = 0.25
# Forgetting goes through all keys, so it waits until that room is exceeded by this share.
SLACK = 0.1
FILES_A_STEP = 50

T = TypeVar("T")


async def delete_posted(database: Database, before: float, being_read: Container[Path]) -> None:
    """Delete old posted files that nothing refers to, so that no loss looks like tampering."""

    def find(store: Store) -> list[Path]:
        files = [*store.folder.glob(f"{TASKS}/*.jsonl"), *store.folder.glob(f"{SPANS}/*/*.jsonl")]
        old = [path for path in files if _was_written_before(path, before)]
        needed = pruning.paths_of_runs(store, with_pruned=False) if old else set()
        return [path for path in old if not _is_needed(store, path, needed)]

    def delete(store: Store, paths: list[Path]) -> None:
        for path in paths:
            if path not in being_read and _was_written_before(path, before):
                store.cursors.mark_gone(path)
                store.after_commit(partial(posted.delete, store.folder, path))

    for paths in _in_steps(await paced(database.read, find)):
        await paced(database.write, partial(delete, paths=paths))


async def forget(database: Database, confirmed: Marks, now: float) -> None:
    """Drop what is remembered of pruned runs whose transcripts cannot be read again."""
    if await _forget_runs(database, confirmed, now):
        for table in ("pruned_keys", "chained"):
            after: object = -math.inf
            while after is not None:
                step = partial(pruning.forget_keys, after=after, table=table)
                after = await paced(database.write, step)
    await _forget_cursors(database)


async def _forget_runs(database: Database, confirmed: Marks, now: float) -> int:
    def look(store: Store, below: float) -> list[tuple[pruning.Remembered, bool]]:
        page = pruning.remembered(store, below)
        return [(run, not (run.path and exists(Path(run.path)))) for run in page]

    room = GONE_SHARE * await database.read(pruning.database_bytes)
    slack = room * SLACK
    below, beyond = math.inf, []
    while page := await paced(database.read, partial(look, below=below)):
        below = page[-1][0].number
        for run, is_gone in page:
            if is_gone and (room := room - run.size) < 0:
                beyond.append(run.number)
    if room > -slack:
        return 0
    forgotten = 0
    for numbers in _in_steps(beyond):
        step = partial(pruning.forget_runs, numbers=numbers, confirmed=confirmed, now=now)
        forgotten += await paced(database.write, step)
    return forgotten


async def _forget_cursors(database: Database) -> None:
    """Drop the cursors of missing files, unless a new file there could reuse a run's id."""

    def find(store: Store) -> list[Path]:
        gone = [path for path in store.cursors.paths() if not exists(path)]
        needed = pruning.paths_of_runs(store, with_pruned=True) if gone else set()
        return [path for path in gone if not _is_needed(store, path, needed)]

    def delete(store: Store, paths: list[Path]) -> None:
        for path in paths:
            if not exists(path):
                store.cursors.delete(path)

    for paths in _in_steps(await paced(database.read, find)):
        await paced(database.write, partial(delete, paths=paths))


def _is_needed(store: Store, path: Path, by_runs: set[str]) -> bool:
    return storable(path) in by_runs or store.ledger.holds("path", storable(path))


def _was_written_before(path: Path, before: float) -> bool:
    with suppress(OSError):
        return path.stat().st_mtime < before
    return False


def _in_steps(items: list[T]) -> Iterator[list[T]]:
    return (items[start : start + FILES_A_STEP] for start in range(0, len(items), FILES_A_STEP))
