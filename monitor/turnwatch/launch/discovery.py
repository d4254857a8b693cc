"""Finds the child's transcripts: its session files in the usual folders, or else its output."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import anyio

from turnwatch.clock import Clock
from turnwatch.core.formats.base import Format
from turnwatch.core.formats.registry import session_format
from turnwatch.enforce.targets import process_behind, suspects
from turnwatch.ingest.reader import Reader
from turnwatch.launch.child import Child
from turnwatch.launch.spool import Spool
from turnwatch.processes import signs, system
from turnwatch.processes.conversations import Conversations
from turnwatch.transcripts.layout import usual_folders
from turnwatch.transcripts.stamps import Stamp, stamp_of
from turnwatch.transcripts.subagents import Header
from turnwatch.transcripts.watcher import Watcher

TRY_SECONDS = 0.3
CONVERSATION_SECONDS = 0.5
SESSION_FILE_SECONDS = 2  # A session file has this long to turn up after the first printed turn.


class Discovery:
    """Make it before the child starts: what is on disk by then is history."""

    def __init__(
        self,
        child: Child,
        reader: Reader,
        spool: Spool | None,
        on_problem: Callable[[], object],
        clock: Clock,
    ) -> None:
        self._child = child
        self._clock = clock
        self._reader = reader
        self._spool = spool
        self._watcher = Watcher(usual_folders() + ([spool.path] if spool else []), on_problem)
        self._before = self._watcher.scan()
        self._output = Header(spool.path) if spool else None
        self._printed_turn_at: float | None = None
        self._ours: dict[Path, Header] = {}
        self._others: dict[Path, Header] = {}  # These changed since the child started.
        self._disputed: set[Path] = set()  # Another process may have written these.
        self._changed: set[Path] = set()
        self._conversations = Conversations()
        self._polled: dict[Path, Stamp | None] = {}  # These are ours, but in no watched folder.

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._watcher.run, self._notice, self._reader.open)
            tasks.start_soon(self._keep_polling)
            while True:
                turned_down = await self._look(ended=False)
                await anyio.sleep(TRY_SECONDS if turned_down else 0.05)

    async def finish(self) -> None:
        """Look once more, since the child may have ended before it was tied to its files."""
        await self._poll()
        self._scan()
        self._changed |= self._others.keys()
        await self._look(ended=True)

    async def _keep_polling(self) -> None:
        while True:
            # This measures how long a thread really works, so it uses the system's clock.
            started = time.monotonic()
            await self._poll()
            await anyio.sleep(min(max(CONVERSATION_SECONDS, 10 * (time.monotonic() - started)), 3))

    async def _poll(self) -> None:
        """Follow the conversations of the OpenHands SDK, which may be in any folder."""
        if self._polled or not self._ours:
            pids = [self._child.pid, *self._child.orphans()]
            for path in await anyio.to_thread.run_sync(self._conversations.find, pids):
                if path not in self._polled:
                    self._polled[path] = None
                    if self._conversations.is_resumed(path):
                        self._before.setdefault(path, stamp_of(path))
                    self._follow(Header(path))
        for path, before in self._polled.items():
            with suppress(OSError):
                if (stamp := stamp_of(path)) != before:
                    self._polled[path] = stamp
                    self._reader.changed(path, stamp)

    def _scan(self) -> None:
        for path, stamp in self._watcher.scan().items():
            self._notice(path, stamp)

    def _notice(self, path: Path, stamp: Stamp | None) -> None:
        if path in self._ours:
            self._reader.changed(path, stamp)
        elif stamp and not (self._output and path == self._output.path):
            self._changed.add(path)

    async def _look(self, *, ended: bool) -> bool:
        """Follow the changed files that are the child's, and return whether any is not."""
        output = self._output
        if output and output.path not in self._ours and not output.has_turn:
            await anyio.to_thread.run_sync(output.read_on)
            self._printed_turn_at = self._clock.monotonic() if output.has_turn else None
        patience_is_over = ended or (
            self._clock.monotonic() > (self._printed_turn_at or float("inf")) + SESSION_FILE_SECONDS
        )
        if patience_is_over and not self._ours:
            self._scan()
        changed, self._changed = self._changed, set()
        for path in sorted(changed - self._ours.keys()):
            header = self._others.setdefault(path, Header(path))
            if await anyio.to_thread.run_sync(self._is_ours, header, ended):
                self._follow(self._others.pop(path))
        if output and output.format and output.path not in self._ours:
            richer = session_format(output.format)
            has_file = richer and self._follows(richer.name)
            if has_file and not output.session:  # Nothing in it could tell a later session apart.
                assert self._spool
                self._spool.discard()
            elif has_file or patience_is_over or not richer:
                self._follow(output)
        return bool(changed - self._ours.keys())

    def _follows(self, format: str) -> bool:
        return any(each.format and each.format.name == format for each in self._ours.values())

    def _follow(self, header: Header) -> None:
        self._ours[header.path] = header
        if header is self._output:
            self._reader.open_output(header.path)
        elif before := self._before.get(header.path):
            self._reader.open_with_history(header.path, before)
        self._reader.changed(header.path, stamp_of(header.path))
        self._changed |= self._others.keys()  # Its subagents may be among them.

    def _is_ours(self, header: Header, ended: bool) -> bool:
        header.read_on()
        format, output = header.format, self._output
        if format is None:
            return False
        printed = output.format if output and output.path in self._ours else None
        is_late = printed and session_format(printed) is format and not self._follows(format.name)
        if output and is_late and output.session in (None, header.session):
            return False  # The output has said it all already.
        sessions = {each.session for each in (*self._ours.values(), output) if each} - {None}
        if header.session in sessions or header.parent in sessions:
            return True
        table = system.snapshot()
        family = set(system.family([self._child.pid, *self._child.orphans()], table))
        found = process_behind(header.path, format, header.session, header.cwd)
        running = {pid for pid in table if signs.runs(pid, format.programs)}
        if not isinstance(found, str):
            with found:
                if found.pid in family:
                    return True
        possible = suspects(header.path, table) | _given_its_prompt(header, format, table)
        rivals = (running if format.process == "open-file" else possible) - family
        if (
            not isinstance(found, str)
            or rivals
            or signs.writers([header.path], table.keys() - family)
        ):
            self._disputed.add(header.path)  # It stays disputed even after the rival has ended.
        if possible and header.path not in self._disputed:
            return True  # Every process that could serve it is ours.
        if header.path in self._disputed or _is_elsewhere(header.cwd, running):
            return False
        if ended:  # Nobody writes it any more, so its program and its folder must decide.
            named = {Path(word).name for word in self._child.command}
            fits = _is_here(header.cwd) and not named.isdisjoint(format.programs)
            return fits and not header.parent and not self._follows(format.name)
        # An agent with no sign of its own is ours if no other of its kind is running.
        return format.process == "open-file" and bool(running)


def _given_its_prompt(header: Header, format: Format, table: signs.Table) -> set[int]:
    """Return the agents in a transcript's folder that have its prompt in their arguments."""
    if format.process != "cwd" or not (header.cwd and header.prompt):
        return set()
    return {
        pid
        for pid in signs.working_in(header.cwd, table, format.programs)
        for word in signs.arguments(pid)
        if word.removeprefix("--prompt=").strip() == header.prompt
    }


def _is_here(folder: str | None, here: str | None = ".") -> bool:
    try:
        return bool(folder and here and Path(here).samefile(folder))
    except (OSError, ValueError):
        return False


def _is_elsewhere(folder: str | None, pids: set[int]) -> bool:
    """Tell whether a folder exists and is neither ours nor that of one of these processes."""
    exists = _is_here(folder, folder)
    return exists and not any(_is_here(folder, at) for at in (".", *map(signs.folder_of, pids)))
