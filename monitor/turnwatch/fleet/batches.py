"""Stores the syncs that arrive together in one transaction, which costs far less than one each."""

from dataclasses import dataclass, field

import anyio
import structlog

from turnwatch.core.errors import StoreError
from turnwatch.core.fleet import Sync, Synced
from turnwatch.fleet.database import FleetDatabase
from turnwatch.fleet.ingest import ingest

log = structlog.get_logger()

GATHER_SECONDS = 0.05
MAX_ITEMS = 150  # a batch is kept short, since in SQLite a grant waits for it
MAX_WAITING_BYTES = 128 * 2**20


@dataclass
class _QueuedSync:
    sidecar: str
    sync: Sync
    size: int
    done: anyio.Event = field(default_factory=anyio.Event)
    answer: Synced | None = None
    failure: str = ""


class Batches:
    def __init__(self, database: FleetDatabase) -> None:
        self._database = database
        self._waiting: list[_QueuedSync] = []
        self._bytes = 0
        self._arrived = anyio.Event()

    async def store(self, sidecar: str, sync: Sync, size: int) -> Synced:
        """Returns the answer once the sync is committed, or raises StoreError."""
        if self._bytes + size > MAX_WAITING_BYTES:
            raise StoreError("the collector is behind, and takes this later")
        self._waiting.append(waiting := _QueuedSync(sidecar, sync, size))
        self._bytes += size
        self._arrived.set()
        await waiting.done.wait()
        if waiting.answer is None:
            raise StoreError(waiting.failure)
        return waiting.answer

    async def run(self) -> None:
        is_behind = False
        while True:
            if not self._waiting:
                self._arrived = anyio.Event()
                await self._arrived.wait()
            if not is_behind:
                await anyio.sleep(GATHER_SECONDS)
            batch = self._next()
            is_behind = bool(self._waiting)
            await self._commit(batch)

    def _next(self) -> list[_QueuedSync]:
        """Takes the next batch from the queue, with at most one sync of each sidecar."""
        batch: dict[str, _QueuedSync] = {}
        left, items = [], 0
        for each in self._waiting:
            if items >= MAX_ITEMS or each.sidecar in batch:
                left.append(each)
            else:
                batch[each.sidecar] = each
                sync = each.sync
                items += (
                    1 + len(sync.entries) + len(sync.runs) + len(sync.looks) + len(sync.responses)
                )
        self._waiting = left
        return list(batch.values())

    async def _commit(self, batch: list[_QueuedSync]) -> None:
        syncs = {each.sidecar: each.sync for each in batch}
        answers, failure = {}, "the collector cannot store this sync; its log says why"
        try:
            answers = await self._database.write(lambda connection: ingest(connection, syncs))
        except StoreError as error:
            failure = str(error)
        except Exception:
            if len(batch) > 1:  # retry them singly, so that only the faulty sync fails
                for each in batch:
                    await self._commit([each])
                return
            log.exception("internal error", pod=batch[0].sync.identity.get("pod"))
        for each in batch:
            each.answer, each.failure = answers.get(each.sidecar), failure
            self._bytes -= each.size
            each.done.set()
