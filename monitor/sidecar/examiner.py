"""What is true of a run right now: its process, and whether its transcript is all read."""

from functools import partial

import anyio

from monitor.core.lifecycle.inputs import Examined
from monitor.sidecar.reader import Reader
from monitor.sidecar.registry import Registry
from monitor.sidecar.targets import Named, process_of

CATCH_UP_SECONDS = 10


class Examiner:
    def __init__(self, registry: Registry, reader: Reader, named: Named | None) -> None:
        self._registry = registry
        self._reader = reader
        self._named = named
        self._searching = anyio.CapacityLimiter(2)

    async def examine(self, run: str) -> Examined:
        registry = self._registry
        state, path = registry.states[run], registry.path_of(run)
        assert path
        others = registry.rivals_of(state)
        search = partial(process_of, state, path, self._named, others, registry.saw_several_tasks)
        try:
            process = await anyio.to_thread.run_sync(search, limiter=self._searching)
        except Exception as error:  # an attempt that got no answer would never end
            process = f"its process cannot be looked for: {error}"
        if await self._reader.catch_up(path, CATCH_UP_SECONDS):
            return Examined(process)
        if self._reader.has_unread(path):
            return Examined(process, unread=True)
        return Examined("its transcript is gone, or cannot be read")
