"""Which transcripts in the agents' usual folders are our child's."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import anyio

from monitor.core.events import Session
from monitor.processes import signs, system
from monitor.processes.search import find_process
from monitor.sidecar.reader import Reader
from monitor.tail.follower import Follower
from monitor.tail.stamps import Stamp
from monitor.tail.watcher import Watcher, usual_folders

TRY_SECONDS = 0.3


class Discovery:
    """Make it before the child starts: what is on disk by then is history."""

    def __init__(
        self, reader: Reader, spool: Path | None, on_problem: Callable[[], object]
    ) -> None:
        self._reader = reader
        self._spool = spool
        self._watcher = Watcher(usual_folders(), on_problem)
        self._before = self._watcher.scan()
        self._ours: set[Path] = set()
        self._changed: dict[Path, Stamp] = {}

    async def run(self, child: int) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._watcher.run, self._notice)
            while not self._prints_its_transcript():
                changed, self._changed = self._changed, {}
                for path, stamp in changed.items():
                    if await anyio.to_thread.run_sync(_is_written_by, child, path):
                        self._follow(path, self._changed.pop(path, stamp))
                await anyio.sleep(TRY_SECONDS if changed else 0.05)

    def drain(self) -> None:
        for path, stamp in self._watcher.scan().items():
            self._notice(path, stamp)

    def _prints_its_transcript(self) -> bool:
        printed = self._reader.open.get(self._spool) if self._spool else None
        return bool(printed and printed.last.format)

    def _notice(self, path: Path, stamp: Stamp | None) -> None:
        if path in self._ours:
            self._reader.changed(path, stamp)
        elif stamp:
            self._changed[path] = stamp

    def _follow(self, path: Path, stamp: Stamp) -> None:
        self._ours.add(path)
        if before := self._before.get(path):
            self._reader.open_with_history(path, before)
        self._reader.changed(path, stamp)


def _is_written_by(child: int, path: Path) -> bool:
    follower, session, cwd = Follower(path), None, None
    with suppress(OSError):
        for event in follower.poll().events:
            if isinstance(event, Session):
                session, cwd = session or event.id, cwd or event.cwd
    if (format := follower.format) is None:
        return False
    table = system.snapshot()
    family = set(system.family([child], table))
    found = find_process(path, format, session, cwd)
    if not isinstance(found, str):
        with found:
            return found.pid in family
    if format.process != "open-file":
        return False
    # Such an agent leaves no sign of its own. It is ours if no other of its kind is running.
    running = {pid for pid in table if signs.runs(pid, format.programs)}
    return bool(running) and running <= family
