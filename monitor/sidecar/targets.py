"""Which process a condemned run may take with it."""

from functools import partial

import anyio

from monitor.core.formats.registry import FORMATS
from monitor.processes.search import find_container, find_process
from monitor.processes.system import Process, ancestors
from monitor.sidecar.context import Context
from monitor.sidecar.tracked import Tracked


class Targets:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.pinned: Process | None = None  # by --pid or --container-user, or as our child

    async def process_of(self, tracked: Tracked) -> Process | str:
        """The one process that is tied to this run and serves no other, or why there is none."""
        if why := await self._why_unpinned():
            return why
        facts, pinned = tracked.run.facts, self.pinned
        others = {
            other.path
            for other in self._context.runs.values()
            if other.active and other.task and other.task != tracked.task
        }
        # All that `run` reads is its child's, so a child that had other tasks is a batch runner.
        batch = self._context.settings.role == "run" and len(self._context.tasks) > 1
        if pinned and (tracked.run.policy.tier3.stop_shared or not (others or batch)):
            return pinned
        format = FORMATS[facts.format]
        search = partial(
            find_process, tracked.path, format, facts.session, facts.cwd, others=others
        )
        found = await anyio.to_thread.run_sync(search)
        if pinned is None:
            return found
        if isinstance(found, Process):
            if pinned.pid in ancestors(found.pid):  # the runner gives each task a process
                return found
            found.close()
            if found.pid == pinned.pid and not batch:
                return pinned
        return f"process {pinned.pid} may serve other runs too"

    async def _why_unpinned(self) -> str | None:
        if self.pinned and self.pinned.alive():
            return None
        if (user := self._context.settings.container_user) is None:
            return f"process {self.pinned.pid} has ended" if self.pinned else None
        if isinstance(main := await anyio.to_thread.run_sync(find_container, user), str):
            return main
        self.pinned = main
        return None
