"""Finds out what is true of a run right now: its process, and whether all of it has been read."""

from contextlib import suppress
from functools import partial

import anyio

from turnwatch.core.errors import StoreError
from turnwatch.core.lifecycle.inputs import Examined
from turnwatch.core.lifecycle.state import State, Tie
from turnwatch.core.lifecycle.stopping import LAST_LINES_SECONDS
from turnwatch.enforce.targets import Named, process_of
from turnwatch.ingest.reader import Reader
from turnwatch.runs.registry import Registry
from turnwatch.store.database import Database

CATCH_UP_SECONDS = 10


class Examiner:
    def __init__(
        self, database: Database, registry: Registry, reader: Reader, named: Named | None
    ) -> None:
        self._database = database
        self._registry = registry
        self._reader = reader
        self._named = named
        self._searching = anyio.CapacityLimiter(2)

    async def examine(self, run: str) -> Examined:
        registry = self._registry
        state = registry.states[run]
        root = registry.root_of(state)
        process = await self._process_of(root) if root else ""
        elsewhere = isinstance(process, str) and await self._is_stopped_by_another(state)
        for path in {registry.path_of(each.run.id) for each in (state, root) if each}:
            if not (path and await self._reader.catch_up(path, CATCH_UP_SECONDS)):
                if self._reader.has_unread(path):
                    return Examined(process, unread=True)
                process = "its transcript is gone, or cannot be read"
        return Examined(process, False, registry.root_of(state), elsewhere)

    async def ended(self, run: str, tie: Tie) -> Examined:
        """Describe a process that ended just before it was held, perhaps by another sidecar."""
        elsewhere = await self._is_stopped_by_another(self._registry.states[run])
        return Examined(f"process {tie.pid} has ended", stopped_by_another=elsewhere)

    async def _process_of(self, root: State) -> Tie | str:
        registry = self._registry
        path, others = registry.path_of(root.run.id), registry.other_tasks_of(root)
        assert path
        search = partial(process_of, root, path, self._named, others, registry.saw_several_tasks)
        try:
            return await anyio.to_thread.run_sync(search, limiter=self._searching)
        except Exception as error:  # An attempt that got no answer would never end.
            return f"its process cannot be looked for: {error}"

    async def _is_stopped_by_another(self, state: State) -> bool:
        other = "run" if state.terms.owner == "watch" else "watch"
        with suppress(StoreError):
            if theirs := await self._database.read(lambda db: db.runs.get(state.run.id, other)):
                stopped = (
                    theirs.stop.stopped_at or 0
                ) + LAST_LINES_SECONDS > state.activity.updated
                return stopped or theirs.attempt.stage in ("preparing", "signalling")
        return False
