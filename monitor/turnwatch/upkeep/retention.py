"""Prunes the state folder, oldest first, to keep it within an age and a size."""

import math
from collections.abc import Container
from functools import partial
from pathlib import Path
from typing import Protocol

import anyio
import structlog

from turnwatch.clock import Clock
from turnwatch.core.quantities import DAY, HOUR
from turnwatch.ledger.chain import TamperedError
from turnwatch.ledger.notary import Notary
from turnwatch.ledger.pruning import Cut, times_of_entries
from turnwatch.settings import Keep
from turnwatch.store import pruning
from turnwatch.store.database import Database, paced, to_the_end
from turnwatch.store.store import Store
from turnwatch.store.unreported import Marks
from turnwatch.upkeep.leftovers import (
    delete_posted,
    forget,
)

log = structlog.get_logger()

# These are shares of the size. The rest is for the write-ahead log, and growth between checks.
PRUNE_ABOVE, PRUNE_TO = 0.9, 0.8
SNAPSHOTS_SHARE = 0.1
PARTS = 50  # Pruning for size drops the oldest of so many parts at a time.
CHECK_SECONDS = 5
LONGEST_PAUSE_SECONDS = 600


class OpenTranscripts(Protocol):
    @property
    def catching_up(self) -> bool: ...

    @property
    def open(self) -> Container[Path]: ...


class JumpSafeClock:
    """Believes a jump ahead only once it has stood for a day, since pruning cannot be undone."""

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
        clock: Clock,
    ) -> None:
        self._database = database
        self._clock = clock
        self._notary = notary
        self._reader = reader
        self._keep = keep
        self._collector = collector
        self._jump_safe = JumpSafeClock()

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
            now = self._jump_safe.now(self._clock.now(), self._clock.monotonic())
            if self._clock.monotonic() >= due or await self._is_above(PRUNE_ABOVE):
                # What is still to be read holds some pruning up.
                due = self._clock.monotonic() + (0 if self._reader.catching_up else by_age)
                fits = await self.prune(now)
                pause = (
                    min(CHECK_SECONDS, by_age) if fits else min(2 * pause, LONGEST_PAUSE_SECONDS)
                )
            await self._clock.sleep(pause)

    async def prune(self, now: float) -> bool:
        """Prune once, and return whether the folder is within its size afterwards."""
        database, before = self._database, -math.inf
        await database.write(partial(self._drop_snapshots, now=now))
        try:
            if self._keep.seconds:
                await self._prune_before(before := now - self._keep.seconds, now)
            if not self._reader.catching_up:  # Until then, a moved transcript would seem gone.
                await forget(database, await database.read(self._confirmed), now)
            if await self._is_above(PRUNE_ABOVE):
                await self._prune_for_size(before, now)
        except TamperedError:  # The recorder reports it.
            log.warning("nothing is pruned, because the ledger was tampered with")
            return False
        await to_the_end(database.write, pruning.give_back)
        await database.read(pruning.empty_log)
        if is_above := await self._is_above(1):
            log.warning("the state folder is over --keep-size, and no more can be pruned yet")
        return not is_above

    def _drop_snapshots(self, store: Store, now: float) -> None:
        """Drop snapshots first. They are only a cache, so no record makes room for them."""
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
