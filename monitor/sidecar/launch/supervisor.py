"""`turnwatch run`: one agent, with a sidecar that may fail without harming it."""

import os
import shlex
import signal
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

import anyio
import psutil
import structlog
from anyio.abc import TaskStatus
from monitor.sidecar.launch.caps import Caps, hold_to, latest_root
from monitor.sidecar.launch.spool import Spool

from monitor.alerts.receivers.command import RUNNING
from monitor.core.formats.registry import FORMATS
from monitor.processes.foreground import PASSED_ON, Outcome, collect, spawn, was_typed
from monitor.processes.system import Process, become_subreaper
from monitor.sidecar.app import Sidecar
from monitor.sidecar.launch.discovery import Claims
from monitor.web.server import listen_on, serving

log = structlog.get_logger()


class Supervisor:
    def __init__(
        self,
        sidecar: Sidecar,
        command: Sequence[str],
        caps: Caps,
        spool: Spool | None,
        *,
        search: bool,
    ) -> None:
        """With `search`, the child's transcript is looked for in the usual folders."""
        self._sidecar = sidecar
        self._command = command
        self._caps = caps
        self._spool = spool
        self._claims = Claims(sidecar, spool.path if spool else None) if search else None
        self._child: Process | None = None
        self._spawned = anyio.Event()
        self._ended = anyio.Event()
        self.stopped_for: list[str] = []
        sidecar.enforcer.adopted = self._orphans
        sidecar.enforcer.on_stop = lambda tracked: self.stopped_for.append(tracked.condemned_for)

    async def run(self, address: str) -> Outcome:
        # A signal that we were started to ignore, as by nohup, stays ignored for the child.
        heard = [number for number in PASSED_ON if signal.getsignal(number) != signal.SIG_IGN]
        with (
            listen_on(address) as listener,
            anyio.open_signal_receiver(*heard, signal.SIGCHLD) as signals,
        ):
            async with anyio.create_task_group() as tasks:
                url = await tasks.start(self._watch, listener)
                outcome = await self._attend(signals, url)
                self._ended.set()
        return outcome

    def how_to_resume(self) -> str:
        tracked = latest_root(self._sidecar)
        facts = tracked.run.facts if tracked else None
        if facts and facts.session and (template := FORMATS[facts.format].resume):
            return template.format(session=shlex.quote(facts.session))
        return shlex.join(self._command)

    async def _attend(self, signals: AsyncIterator[signal.Signals], url: str) -> Outcome:
        become_subreaper()
        stdout = self._spool.descriptor if self._spool else None
        pid = spawn(self._command, stdout=stdout, variables={"TURNWATCH_URL": url})
        if isinstance(pid, Outcome):
            self._spawned.set()
            return pid
        with suppress(ProcessLookupError):  # it has ended already
            self._child = self._sidecar.enforcer.targets.pinned = Process.hold(pid)
        self._spawned.set()
        while (outcome := collect(pid)) is None:
            number = await anext(signals)
            if number == signal.SIGCHLD:
                for orphan in set(self._orphans()) - {pid}:
                    with suppress(ChildProcessError):
                        collect(orphan)
            elif not was_typed(number):
                os.kill(pid, number)
        return outcome

    async def _watch(self, listener: socket.socket, *, task_status: TaskStatus[str]) -> None:
        sidecar = self._sidecar
        try:
            async with (
                serving(sidecar, listener) as site,
                sidecar.running(),
                anyio.create_task_group() as tasks,
            ):
                log.warning("watching", link=site.link)
                task_status.started(site.url)
                await self._spawned.wait()
                if self._child and self._caps:
                    tasks.start_soon(hold_to, self._caps, sidecar, self._child, self.stopped_for)
                if self._child and self._claims:
                    tasks.start_soon(self._claims.run, self._child.pid)
                await self._ended.wait()
                tasks.cancel_scope.cancel()
                if self._claims:
                    self._claims.drain()
        except Exception:
            if not self._spawned.is_set():
                raise
            log.exception("the sidecar has failed, and the agent runs on unwatched")

    def _orphans(self) -> list[int]:
        """What the child's tree left behind, and we inherited."""
        ours = RUNNING | {self._child.pid if self._child else 0}
        return [child.pid for child in psutil.Process().children() if child.pid not in ours]
