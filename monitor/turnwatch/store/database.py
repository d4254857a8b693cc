"""Lets an event loop use the store: all work runs in threads, and no read waits for a write."""

import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self, TypeVar

import anyio

from turnwatch.store.store import Store

T = TypeVar("T")
Step = Callable[[Store], T]

SHARE = 0.2  # the share of a core that paced work may take


class Database:
    def __init__(self, folder: Path | None) -> None:
        self._writer = Store(folder)
        self._writing = anyio.CapacityLimiter(1)
        self.folder = self._writer.folder
        self._idle_readers = [Store(self.folder, create=False)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for store in (*self._idle_readers, self._writer):
            store.close()

    async def write(self, action: Callable[[Store], T]) -> T:
        """Runs the action in one transaction, or raises StoreError."""

        def transact() -> T:
            with self._writer.transaction():
                return action(self._writer)

        return await anyio.to_thread.run_sync(transact, limiter=self._writing)

    async def read(self, query: Callable[[Store], T]) -> T:
        def ask() -> T:
            with self.reader() as store:
                return query(store)

        return await anyio.to_thread.run_sync(ask)

    @contextmanager
    def reader(self) -> Iterator[Store]:
        """Lends a connection for reading to code that already runs in a thread."""
        try:
            store = self._idle_readers.pop()
        except IndexError:
            store = Store(self.folder, create=False)
        try:
            with store.clear_errors():
                yield store
        finally:
            self._idle_readers.append(store)

    def check_in_place(self) -> None:
        self._writer.check_in_place()


async def paced(run: Callable[[Step[T]], Awaitable[T]], step: Step[T]) -> T:
    """Runs a step that can wait, then sleeps in proportion to the CPU time that it took.

    This leaves the processor and the write lock to live work. `run` is a database's `read` or
    `write`.
    """
    spent = 0.0

    def timed(store: Store) -> T:
        nonlocal spent
        started = time.thread_time()
        result = step(store)
        spent = time.thread_time() - started
        return result

    result = await run(timed)
    await anyio.sleep(spent * (1 - SHARE) / SHARE)
    return result


async def to_the_end(run: Callable[[Step[bool]], Awaitable[bool]], step: Step[bool]) -> None:
    """Repeats a paced step for as long as it returns True."""
    while await paced(run, step):
        pass
