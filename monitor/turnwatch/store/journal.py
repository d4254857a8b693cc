"""Queues writes and commits them together, so that nothing is acted on before it is recorded."""

import sqlite3
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import anyio
import structlog

from turnwatch.core.errors import StoreError
from turnwatch.core.lifecycle.state import State
from turnwatch.metrics import Metrics
from turnwatch.store.database import Database
from turnwatch.store.store import Store

log = structlog.get_logger()

# While the store fails, reading goes on until this many writes wait.
MAX_WAITING = 50_000
BUSY_WRITES = 500
RETRY_SECONDS = 1.0
CATCH_UP_SECONDS = 0.5
GATHER_SECONDS = 0.01  # the pause between commits, which lets writes gather

T = TypeVar("T")
Write = tuple[Callable[[Store], Any] | None, Callable[[Any], object] | None]


class Journal:
    def __init__(self, database: Database, owner: str, metrics: Metrics) -> None:
        self.failure: StoreError | None = None
        self._database = database
        self._owner = owner
        self._metrics = metrics
        self._writes: list[Write] = []
        self._states: dict[str, State] = {}
        self._committing: dict[str, State] = {}
        self._lock = anyio.Lock()
        self._work = anyio.Event()

    @property
    def full(self) -> bool:
        return len(self._writes) >= MAX_WAITING

    @property
    def busy(self) -> bool:
        """Whether so many writes wait that reading more history would delay live runs."""
        return len(self._writes) >= BUSY_WRITES and self.failure is None

    def write(
        self, action: Callable[[Store], T], then: Callable[[T], object] | None = None
    ) -> None:
        """Queues `action` for the next commit, after which `then` gets its result in the loop."""
        self._writes.append((action, then))
        self._work.set()

    def after_commit(self, callback: Callable[[], object]) -> None:
        self._writes.append((None, lambda _: callback()))
        self._work.set()

    def save(self, state: State) -> None:
        self._states[state.run.id] = state
        self._work.set()

    def is_saved(self, run: str) -> bool:
        return run not in self._states and run not in self._committing

    async def run(self) -> None:
        while True:
            with anyio.move_on_after(RETRY_SECONDS):  # the store is checked even while all is quiet
                await self._work.wait()
            self._work = anyio.Event()
            await anyio.sleep(GATHER_SECONDS if await self.try_commit() else RETRY_SECONDS)

    async def catch_up(self) -> None:
        """Waits briefly for the queued writes to be committed, but never for a slow store."""
        if self.failure is None and (self._writes or self._states or self._lock.locked()):
            self.after_commit((safe := anyio.Event()).set)
            with anyio.move_on_after(CATCH_UP_SECONDS):
                await safe.wait()

    async def try_commit(self) -> bool:
        try:
            await self.commit()
        except StoreError:
            return False
        return True

    async def commit(self) -> None:
        """Commits all that is queued. After a StoreError, it stays queued for the next call."""
        async with self._lock:
            with anyio.CancelScope(shield=True):
                writes, self._writes = self._writes, []
                self._committing, self._states = self._states, {}
                try:
                    results = await self._write_all(writes)
                except StoreError as error:
                    self._writes[:0] = writes
                    self._states = self._committing | self._states
                    self._failed(error)
                    raise
                finally:
                    self._committing = {}
        if self.failure:
            log.info("recording again")
        self.failure = None
        self._metrics.heartbeat.set(time.time())
        for (_, then), result in zip(writes, results, strict=True):
            if then:
                self._attempt(then, result)

    async def _write_all(self, writes: list[Write]) -> list[object]:
        def transact(store: Store) -> list[object]:
            results = [action and self._attempt(action, store) for action, _ in writes]
            for state in self._committing.values():
                self._attempt(partial(store.runs.put, self._owner), state)
            return results

        if self._committing or any(action for action, _ in writes):
            return await self._database.write(transact)
        self._database.check_in_place()
        return [None] * len(writes)

    def _attempt(self, action: Callable[[T], object], argument: T) -> object:
        try:
            return action(argument)
        except (sqlite3.Error, StoreError):
            raise
        except Exception:  # one odd record must not block everything behind it
            self._metrics.errors.labels("internal").inc()
            log.exception("a record could not be handled")
            return None

    def _failed(self, error: StoreError) -> None:
        self._metrics.errors.labels("store").inc()
        if self.failure is None:
            log.error("cannot record; nothing is done until it can", cause=error)
        self.failure = error
