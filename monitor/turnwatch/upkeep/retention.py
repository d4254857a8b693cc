"""Keeping the state folder within an age and a size: what goes, and in which order. What follows pruning: posted transcripts are deleted, and those that are gone are forgotten."""

import math
import time
from collections.abc import Container, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

import anyio
import structlog

from turnwatch.core.quantities import DAY, HOUR
from turnwatch.core.text import storable
from turnwatch.ledger.chain import TamperedError
from turnwatch.ledger.notary import Notary
from turnwatch.ledger.pruning import Cut, times_of_entries
from turnwatch.posted import files as posted
from turnwatch.posted.spans import FOLDER as SPANS
from turnwatch.posted.tasks import FOLDER as TASKS
from turnwatch.settings import Keep
from turnwatch.store import pruning
from turnwatch.store.database import Database, paced, to_the_end
from turnwatch.store.store import Store
from turnwatch.store.unreported import Marks
from turnwatch.transcripts.stamps import exists

# Of the database, for runs whose transcript is gone: a copy may turn up, and be read again.
GONE_SHARE = 0.25
SLACK = 0.1  # of that; forgetting goes through all keys, so it waits for enough to do
FILES_A_STEP = 50

T = TypeVar("T")


async def delete_posted(database: Database, before: float, being_read: Container[Path]) -> None:
    """Only once nothing else is left of one, so that its loss is not taken for tampering."""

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
    """What stayed of a pruned run is kept for as long as its transcript could be read again."""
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
    """A cursor counts the transcripts at its path, which keeps the ids of their runs apart."""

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


log = structlog.get_logger()

# Shares of the size. What is left over is for the write-ahead log, and for growth between checks.
PRUNE_ABOVE, PRUNE_TO = 0.9, 0.8
SNAPSHOTS_SHARE = 0.1
PARTS = 50  # for size, the oldest of so many goes at a time
CHECK_SECONDS = 5
LONGEST_PAUSE_SECONDS = 600


class OpenTranscripts(Protocol):
    @property
    def catching_up(self) -> bool: ...

    @property
    def open(self) -> Container[Path]: ...


class JumpSafeClock:
    """Pruning cannot be undone, so a leap ahead is believed only once it has stood for a day."""

    def __init__(self) -> None:
        self._offset, self._believed_at = math.inf, 0.0

    def now(self, wall: float, steady: float) -> float:
        if wall - steady < self._offset + HOUR or steady - self._believed_at >= DAY:
            self._offset, self._believed_at = wall - steady, steady
        return steady + self._offset


class Retention:
    def __init__(
        self,
        database: Database,
        notary: Notary,
        reader: OpenTranscripts,
        keep: Keep,
        collector: str | None,
    ) -> None:
        self._database = database
        self._notary = notary
        self._reader = reader
        self._keep = keep
        self._collector = collector
        self._clock = JumpSafeClock()

    async def run(self) -> None:
        keep = self._keep
        if not (keep.seconds or keep.bytes):
            await anyio.sleep_forever()
        if await self._database.read(lambda store: store.unreported.has_others(self._collector)):
            log.warning(
                "what a collector at another address has not confirmed is never pruned;"
                " if it is gone, run `turnwatch ledger forget-collectors`"
            )
        by_age = min(max(keep.seconds / 10, 1), HOUR) if keep.seconds else HOUR
        pause, due = min(CHECK_SECONDS, by_age), 0.0
        while True:
            now = self._clock.now(time.time(), time.monotonic())
            if time.monotonic() >= due or await self._is_above(PRUNE_ABOVE):
                # What is still to be read holds some pruning up.
                due = time.monotonic() + (0 if self._reader.catching_up else by_age)
                fits = await self.prune(now)
                pause = (
                    min(CHECK_SECONDS, by_age) if fits else min(2 * pause, LONGEST_PAUSE_SECONDS)
                )
            await anyio.sleep(pause)

    async def prune(self, now: float) -> bool:
        """Whether the folder is within its size afterwards."""
        database, before = self._database, -math.inf
        await database.write(partial(self._drop_snapshots, now=now))
        try:
            if self._keep.seconds:
                await self._prune_before(before := now - self._keep.seconds, now)
            if not self._reader.catching_up:  # or a transcript that has moved would seem gone
                await forget(database, await database.read(self._confirmed), now)
            if await self._is_above(PRUNE_ABOVE):
                await self._prune_for_size(before, now)
        except TamperedError:  # the recorder reports it
            log.warning("nothing is pruned, because the ledger was tampered with")
            return False
        await to_the_end(database.write, pruning.give_back)
        await database.read(pruning.empty_log)
        if is_above := await self._is_above(1):
            log.warning("the state folder is over --keep-size, and no more can be pruned yet")
        return not is_above

    def _drop_snapshots(self, store: Store, now: float) -> None:
        """They are only a cache, so no record makes room for them."""
        seconds, size = self._keep.seconds or math.inf, self._keep.bytes or math.inf
        store.snapshots.drop(now - seconds, SNAPSHOTS_SHARE * size)

    async def _prune_for_size(self, before: float, now: float) -> None:
        def horizons(store: Store) -> list[float]:
            return [*times_of_entries(store, PARTS), *pruning.times_of_runs(store, PARTS), now]

        for horizon in await paced(self._database.read, horizons):
            if before < horizon <= now:
                await self._prune_before(before := horizon, now)
                if not await self._is_above(PRUNE_TO):
                    return

    async def _prune_before(self, before: float, now: float) -> None:
        database = self._database
        confirmed = await database.read(self._confirmed)
        await database.read(self._notary.verify)
        cut = Cut(self._notary, before, confirmed.entry, now)
        await to_the_end(database.read, cut.find_end)
        if cut.anchor:
            await database.write(cut.sign_anchor)
            await to_the_end(database.write, cut.drop_some)
            log.info("pruned the ledger", through=cut.anchor.through, until=cut.anchor.until)
        place: pruning.Place | None = pruning.START
        while place:
            step = partial(
                pruning.prune_runs, after=place, before=before, confirmed=confirmed, now=now
            )
            place = await paced(database.write, step)
        if not self._reader.catching_up:
            await delete_posted(database, before, self._reader.open)

    def _confirmed(self, store: Store) -> Marks:
        return store.unreported.by_all(self._collector)

    async def _is_above(self, share: float) -> bool:
        limit = self._keep.bytes
        return bool(
            limit and await paced(self._database.read, pruning.folder_bytes) > share * limit
        )
