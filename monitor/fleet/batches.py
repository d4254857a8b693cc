"""Gathers the syncs that arrive together, since one transaction costs as much as many syncs."""

from dataclasses import dataclass, field

import anyio
import structlog

from monitor.core.errors import StoreError
from monitor.core.fleet import Sync, Synced
from monitor.fleet.database import Database
from monitor.fleet.ingest import ingest

log = structlog.get_logger()

GATHER_SECONDS = 0.05
MAX_ITEMS = 150  # in a batch of several syncs: in SQLite, a grant waits for it
MAX_WAITING_BYTES = 128 * 2**20


@dataclass
class _Waiting:
    sidecar: str
    sync: Sync
    size: int
    done: anyio.Event = field(default_factory=anyio.Event)
    answer: Synced | None = None
    failure: str = ""


class Batches:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: list[_Waiting] = []
        self._bytes = 0
        self._arrived = anyio.Event()

    async def store(self, sidecar: str, sync: Sync, size: int) -> Synced:
        """Returns once it is committed. Raises StoreError."""
        if self._bytes + size > MAX_WAITING_BYTES:
            raise StoreError("the collector is behind, and takes this later")
        self._waiting.append(waiting := _Waiting(sidecar, sync, size))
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

    def _next(self) -> list[_Waiting]:
        """No sidecar is in it twice."""
        batch: dict[str, _Waiting] = {}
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

    async def _commit(self, batch: list[_Waiting]) -> None:
        syncs = {each.sidecar: each.sync for each in batch}
        answers, failure = {}, "the collector cannot store this sync; its log says why"
        try:
            answers = await self._database.write(lambda connection: ingest(connection, syncs))
        except StoreError as error:
            failure = str(error)
        except Exception:
            if len(batch) > 1:  # only the one that causes it is to fail
                for each in batch:
                    await self._commit([each])
                return
            log.exception("internal error", pod=batch[0].sync.identity.get("pod"))
        for each in batch:
            each.answer, each.failure = answers.get(each.sidecar), failure
            self._bytes -= each.size
            each.done.set()
