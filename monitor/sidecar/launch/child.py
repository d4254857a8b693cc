"""`run`'s child: starting it, passing signals on, and reaping what it leaves behind."""

import os
import signal
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

import psutil

from monitor.alerts.receivers.command import RUNNING
from monitor.processes.foreground import Exit, collect, spawn, was_typed
from monitor.processes.system import Process, become_subreaper


class Child:
    wholly_watched = True

    def __init__(self, command: Sequence[str], stdout: int | None) -> None:
        self.command = command
        self.pid = 0
        self._stdout = stdout
        self._process: Process | None = None

    def process(self) -> Process | str:
        alive = self._process and self._process.alive()
        return self._process if self._process and alive else f"process {self.pid} has ended"

    def orphans(self) -> list[int]:
        ours = RUNNING | {self.pid}
        return [child.pid for child in psutil.Process().children() if child.pid not in ours]

    def start(self, url: str) -> Exit | None:
        """How it failed to start, if it did."""
        become_subreaper()
        pid = spawn(self.command, stdout=self._stdout, variables={"TURNWATCH_URL": url})
        if isinstance(pid, Exit):
            return pid
        self.pid = pid
        with suppress(ProcessLookupError):  # it has ended already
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
        return ended
