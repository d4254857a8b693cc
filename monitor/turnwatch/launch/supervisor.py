"""Runs the one agent of `turnwatch run`, watched by a sidecar and held to its limits."""

import shlex
import signal
from contextlib import AbstractAsyncContextManager

import anyio
import structlog
from anyio.abc import TaskStatus

from turnwatch.core.errors import StoreError, UnreadableError
from turnwatch.core.formats.registry import FORMATS
from turnwatch.core.policy.schema import Caps
from turnwatch.enforce.sweeper import has_moved_on
from turnwatch.launch.caps import NO_MATCH, CapKeeper, latest_root
from turnwatch.launch.child import Child
from turnwatch.launch.discovery import Discovery
from turnwatch.launch.spool import Spool, SpoolKeeper
from turnwatch.launch.unseen import UnseenAgent
from turnwatch.processes.foreground import PASSED_ON, Exit
from turnwatch.sidecar.app import Sidecar

log = structlog.get_logger()

STOPPED = 128 + signal.SIGTERM
UNCOUNTED = UnreadableError.exit_code


class Supervisor:
    def __init__(self, child: Child, sidecar: Sidecar, caps: Caps, spool: Spool | None) -> None:
        self._child = child
        self._sidecar = sidecar
        self._registry = sidecar.registry
        self._unseen = UnseenAgent(child, sidecar, spool)
        self._keeper = CapKeeper(caps, sidecar, child, self._unseen)
        self._followers: list[Discovery | SpoolKeeper] = []  # These follow what the child writes.
        if sidecar.settings.guessing:
            on_problem = sidecar.metrics.errors.labels("watch").inc
            self._followers.append(
                Discovery(child, sidecar.reader, spool, on_problem, sidecar.clock)
            )
        elif spool:
            sidecar.reader.open_output(spool.path)
        if spool:
            self._followers.append(SpoolKeeper(spool, sidecar.reader, sidecar.clock))
        self._crash: str | None = None  # It is set if the sidecar fails while the child has limits.
        self._spawned = anyio.Event()
        self._ended = anyio.Event()

    async def run(
        self, watching: AbstractAsyncContextManager[object], variables: dict[str, str]
    ) -> tuple[int, list[str]]:
        """Return the exit status, and the lines that close the output.

        The child starts once `watching` is entered, which is left once the child has ended.
        """
        # A signal that we were started to ignore, as by nohup, stays ignored for the child.
        heard = [number for number in PASSED_ON if signal.getsignal(number) != signal.SIG_IGN]
        with anyio.open_signal_receiver(*heard, signal.SIGCHLD) as signals:
            async with anyio.create_task_group() as tasks:
                await tasks.start(self._watch, watching)
                if why := await self._keeper.why_not_start():
                    failure: Exit | None = Exit(STOPPED, f"did not start the agent: {why}")
                else:
                    failure = self._child.start(variables)
                self._spawned.set()
                ended = failure or await self._child.wait(signals)
                self._ended.set()
        code, lines = (
            (ended.exit_code, [ended.complaint]) if ended.complaint else self._result(ended)
        )
        return code or StoreError.exit_code * self._sidecar.export_failed, lines

    def _result(self, ended: Exit) -> tuple[int, list[str]]:
        stopped, cap = self._registry.last_stopped, self._keeper.ended_for
        reason = self._crash or (cap.reason if cap else stopped and stopped.stop.reason)
        lines = [f"stopped the agent: {reason}", f"to resume: {self._how_to_resume()}"]
        if self._crash or (cap and cap.level == "blind"):
            return UNCOUNTED, lines
        if cap or self._was_stopped():
            return STOPPED, lines  # The status is the same however the agent ended.
        lines = lines if stopped else []
        if why := self._keeper.why_too_late():
            return ended.exit_code or STOPPED, [f"the agent ended before it was stopped: {why}"]
        if why := self._keeper.why_not_held():
            return ended.exit_code or UNCOUNTED, [*lines, why]
        if why := NO_MATCH if self._keeper.is_unmatched else self._unseen.why(ended=True):
            lines.append(f"not all was judged, since {why}")
        return ended.exit_code, lines

    def _was_stopped(self) -> bool:
        """Tell whether the whole child was stopped, and not one of its tasks or subagents."""
        registry, stopped = self._registry, self._registry.last_stopped
        if stopped is None or stopped.run.subagent or stopped.hook.kind == "task":
            return False
        return not (registry.saw_several_tasks or has_moved_on(stopped, registry))

    def _how_to_resume(self) -> str:
        state = latest_root(self._registry)
        if state and state.run.session and (template := FORMATS[state.run.format].resume):
            return template.format(session=shlex.quote(state.run.session))
        return shlex.join(self._child.command)

    async def _watch(
        self, watching: AbstractAsyncContextManager[object], *, task_status: TaskStatus[None]
    ) -> None:
        try:
            async with watching, anyio.create_task_group() as tasks:
                task_status.started()
                await self._spawned.wait()
                followers = self._followers if self._child.pid else []
                for part in (self._unseen, self._keeper, *followers) if self._child.pid else ():
                    tasks.start_soon(part.run)
                await self._ended.wait()
                tasks.cancel_scope.cancel()
                with anyio.CancelScope(shield=True):
                    for follower in followers:
                        await follower.finish()
        except Exception:
            if not self._spawned.is_set():
                raise
            log.exception("the sidecar has failed, and watches the agent no longer")
            if self._keeper.has_limits and not self._ended.is_set():
                self._crash = "its limits cannot hold, since the sidecar has failed"
                await self._child.end()
