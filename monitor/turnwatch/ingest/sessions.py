"""Finds a session's other transcripts: its subagents' files, and the file behind a stream."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import anyio

from turnwatch.core.formats.base import Format
from turnwatch.core.formats.registry import session_format
from turnwatch.core.run import Run
from turnwatch.runs.registry import Registry
from turnwatch.transcripts.opencode_store import file_of, is_store
from turnwatch.transcripts.stamps import Stamp, stamp_of
from turnwatch.transcripts.subagents import Header, SubagentFiles
from turnwatch.transcripts.watcher import OnChange, Watcher

POLL_SECONDS = 0.25
SESSION_FILE_SECONDS = 1.0  # An agent may print a turn before it has saved it.


class SessionFiles:
    """Looks for the files of a session. Its methods block, so call them in a thread."""

    def __init__(self, watcher: Watcher, registry: Registry, opened: Iterable[Path]) -> None:
        """`opened` holds the reader's paths, which the watcher and the registry may lack."""
        self._watcher = watcher
        self._registry = registry
        self._opened = opened

    def is_read_elsewhere(self, printed: Format, run: Run, *, live: bool) -> bool:
        """Tell whether a followed file says all that this printed stream does."""
        richer, session = session_format(printed), run.session
        if richer is None or richer is printed or not session:
            return False
        # This thread really waits for the file, so it uses the system's clock.
        until = time.monotonic() + live * SESSION_FILE_SECONDS
        while not (found := self._follows(richer, session)) and time.monotonic() < until:
            time.sleep(0.05)
        return found

    def root_of(self, subagent: Run) -> Path | None:
        """Return the file of the session that a subagent works for."""
        for header in self._files_of(subagent.parent or subagent.session or ""):
            if header.format and header.format.name == subagent.format and not header.agent:
                return header.path
        return None

    def _follows(self, format: Format, session: str) -> bool:
        runs = (state.run for state in list(self._registry.states.values()))
        if any((run.format, run.session) == (format.name, session) for run in runs):
            return True
        return any(header.format is format for header in self._files_of(session))

    def _files_of(self, session: str) -> Iterator[Header]:
        # The agents put at least the start of a session's id into the name of its file.
        opened = [path for path in list(self._opened) if session[:8] in str(path)]
        for header in map(Header, [*opened, *self._watcher.paths_with(session[:8])]):
            header.read_on()
            if header.session == session:
                yield header


async def follow_subagents(roots: Sequence[Path], on_change: OnChange) -> None:
    """Report changes to the subagents' files of each transcript that was named as a file."""
    headers = [Header(root) for root in roots if not (root.is_dir() or is_store(root))]
    files: dict[Path, SubagentFiles] = {}
    stamps: dict[Path, Stamp | None] = {}

    def look() -> dict[Path, Stamp | None]:
        found: dict[Path, Stamp | None] = {}
        for root in headers:
            if root.path not in files and file_of(root.path).is_file():
                root.read_on()
                if root.format and root.session:
                    files[root.path] = SubagentFiles(root.path, root.format.name, root.session)
        for each in files.values():
            with suppress(OSError):
                found |= {path: stamp_of(path) for path in each.find()}
        return found

    while headers:
        found = await anyio.to_thread.run_sync(look)
        for path in found.keys() | stamps.keys():
            if found.get(path) != stamps.get(path):
                on_change(path, found.get(path))
        stamps = found
        await anyio.sleep(POLL_SECONDS if files else 1)
    await anyio.sleep_forever()
