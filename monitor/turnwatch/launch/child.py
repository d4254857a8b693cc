"""Starts `run`'s child, passes signals on to it, and reaps what it leaves behind."""

import os
import signal
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import anyio
import psutil

from turnwatch.alerts.receivers.command import RUNNING
from turnwatch.launch.spool import Spool
from turnwatch.processes.foreground import Exit, collect, is_a_screen, spawn, was_typed
from turnwatch.processes.signs import writers
from turnwatch.processes.stop import stop_tree
from turnwatch.processes.system import Process, become_subreaper, family, snapshot
from turnwatch.processes.ties import is_unattended, is_unattended_agent


class Child:
    wholly_watched = True

    def __init__(self, command: Sequence[str], spool: Spool | None) -> None:
        self.command = command
        self.pid = 0
        self._spool = spool
        self._process: Process | None = None

    def process(self) -> Process | str:
        alive = self._process and self._process.alive()
        return self._process if self._process and alive else f"process {self.pid} has ended"

    def orphans(self) -> list[int]:
        ours = RUNNING | {self.pid, self._spool and self._spool.relay.pid}
        return [child.pid for child in psutil.Process().children() if child.pid not in ours]

    def agents_left(self, transcripts: Iterable[Path]) -> set[int]:
        """Return the orphans that are agents at work, or write one of these transcripts."""
        if not (left := set(family(self.orphans(), snapshot()))):
            return set()
        return set(filter(is_unattended_agent, left)) | writers(transcripts, left)

    def has_the_screen(self) -> bool:
        """Tell whether a line on standard error would be drawn over the child's display."""
        running = self._process and self._process.alive()
        # An unattended agent may read keys too, if only to hear Ctrl-C.
        return bool(running and is_a_screen(2) and not is_unattended(self.pid))

    def start(self, variables: dict[str, str]) -> Exit | None:
        """Start the child. If that fails, return how."""
        become_subreaper()
        stdout = self._spool.descriptor if self._spool else None
        pid = spawn(self.command, stdout=stdout, variables=variables)
        if isinstance(pid, Exit):
            return pid
        self.pid = pid
        with suppress(ProcessLookupError):  # It may have ended already.
            self._process = Process.hold(pid)
        return None

    async def wait(self, signals: AsyncIterator[signal.Signals]) -> Exit:
        while (ended := collect(self.pid)) is None:
            number = await anext(signals)
            if number == signal.SIGCHLD:
                for orphan in self.orphans():
                    with suppress(ChildProcessError):
                        collect(orphan)
            elif not was_typed(number):
                os.kill(self.pid, number)
        await self._flush(signals)
        return ended

    async def end(self) -> None:
        """End the child without a record. This is the last resort, since a limit must hold."""

        async def record_nothing(_: object) -> None:
            pass

        if isinstance(process := self.process(), Process):
            with anyio.CancelScope(shield=True):
                await stop_tree(process, record=record_nothing, adopted=self.orphans)

    async def _flush(self, signals: AsyncIterator[signal.Signals]) -> None:
        """Wait for the child's last output to reach a slow reader, unless a signal comes."""
        if self._spool is None:
            return
        async with anyio.create_task_group() as tasks:

            async def give_up_on_a_signal() -> None:
                while await anext(signals) == signal.SIGCHLD:
                    pass
                tasks.cancel_scope.cancel()

            tasks.start_soon(give_up_on_a_signal)
            await self._spool.flush()
            tasks.cancel_scope.cancel()
