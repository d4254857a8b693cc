"""Tier 3: stops a condemned run once its grace is over, if nothing is in doubt."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence

import anyio
import msgspec
import structlog
from anyio.abc import TaskGroup

from monitor.core.errors import StoreError
from monitor.processes.stop import StopResult, stop_tree, thaw
from monitor.processes.system import Process, status
from monitor.sidecar.context import Context
from monitor.sidecar.recorder import Recorder
from monitor.sidecar.targets import Targets
from monitor.sidecar.tracked import Tracked
from monitor.store.freezes import Identity

log = structlog.get_logger()

HOUR = 3600
RETRY_SECONDS = 5  # before a stop that was withheld is tried again, if the run goes on
HOOK_SECONDS = 10  # for a hook to come and fetch the order to halt, before signals are used
SETTLE_SECONDS = 5  # for a stopped agent's last lines to arrive
JUMP_SECONDS = 10


class Enforcer:
    def __init__(self, context: Context, recorder: Recorder) -> None:
        self.targets = Targets(context)
        self.adopted: Callable[[], Iterable[int]] = tuple
        self.on_stop: Callable[[Tracked], object] = lambda tracked: None
        self._context = context
        self._recorder = recorder
        self._wake = anyio.Event()
        self._clock_offset = time.time() - time.monotonic()
        self._self = Process.hold(os.getpid())
        recent = context.store.runs.since(time.time() - HOUR, context.journal.owner)
        self._kills = deque(
            sorted(run.ladder.stopped_at for run in recent if run.ladder.stopped_at)
        )

    def wake(self) -> None:
        if self._context.condemned:
            self._wake.set()

    async def run(self) -> None:
        async with anyio.create_task_group() as stops:
            while True:
                with anyio.move_on_after(0.25):
                    await self._wake.wait()
                self._wake = anyio.Event()
                self._follow_clock()
                if self._context.condemned and self._context.journal.commit():
                    for tracked in list(self._context.condemned):
                        self._consider(tracked, stops)
                    self._context.journal.commit()

    def thaw_leftovers(self) -> None:
        """Wake the processes that a sidecar froze before it died."""
        store = self._context.store
        for (run, sidecar), frozen in store.freezes.pending().items():
            if not _lives(sidecar):
                log.warning("thawed what an earlier sidecar froze", run=run, processes=thaw(frozen))
                with store.transaction():
                    store.freezes.clear(run, sidecar)

    def halt_if_due(self, tracked: Tracked) -> None:
        """A hook has come to ask, so no signal is needed."""
        self._follow_clock()
        ready = tracked.hook != "ignored" and tracked.run.ladder.deadline
        if ready and self._context.journal.commit() and self._is_due(tracked, asking=True):
            self.on_stop(tracked)
            self._stopped(tracked, {"method": "hook"})

    async def stop_capped(
        self, name: str, tracked: Tracked | None, process: Process, rule: str
    ) -> None:
        if tracked:
            tracked.ordered_by, tracked.stopping = rule, True
            await self._signal(tracked, process)
            tracked.stopping = False
        else:
            result = await self._end_tree(name, process)
            fields = {"run": name, "result": "stopped" if result.gone else "failed", "by": rule}
            self._context.journal.entry("stop", fields | msgspec.to_builtins(result))
        self._context.journal.commit()

    def check_stopped(self, tracked: Tracked) -> None:
        """A run that goes on after it was stopped is reported, and watched again."""
        run = tracked.run
        if tracked.live_at is None or run.over or run.ladder.stopped_at is None:
            return
        if tracked.updated > run.ladder.stopped_at + SETTLE_SECONDS:
            self._failed(tracked, "its transcript goes on after it was stopped", {})
            tracked.hook = "ignored" if tracked.hook == "agent" else tracked.hook
            tracked.withheld_at = None
            run.ladder.extend(run.turn)

    async def _end_tree(self, name: str, process: Process) -> StopResult:
        """Stop a process tree, having recorded each part of it before it is frozen."""
        store, us = self._context.store, (self._self.pid, self._self.started)

        def record(processes: Sequence[Identity]) -> None:
            with store.transaction():
                store.freezes.add(name, us, processes)

        adopted = self.adopted if process is self.targets.pinned else tuple
        # Once begun it is finished, even if the agent's death is what ends the sidecar.
        with anyio.CancelScope(shield=True):
            result = await stop_tree(process, record=record, adopted=adopted)
        self._context.journal.write(lambda: store.freezes.clear(name, us))
        return result

    def _follow_clock(self) -> None:
        """A jump of the clock, or a laptop's sleep, must not use up anybody's grace."""
        before, self._clock_offset = self._clock_offset, time.time() - time.monotonic()
        if abs(jump := self._clock_offset - before) < JUMP_SECONDS:
            return
        self._context.metrics.errors.labels("clock").inc()
        log.warning("the clock jumped, and deadlines move with it", seconds=round(jump))
        self._kills = deque(moment + jump for moment in self._kills)
        for tracked in self._context.condemned:
            if tracked.run.ladder.deadline is not None:
                tracked.run.ladder.deadline += jump
                self._context.journal.touch(tracked)

    def _consider(self, tracked: Tracked, stops: TaskGroup) -> None:
        if not self._is_due(tracked) or tracked.hook == "task":
            return
        waited = time.time() - (tracked.run.ladder.deadline or 0)
        if tracked.hook != "agent" or waited > HOOK_SECONDS or tracked.ordered_by:
            tracked.stopping = True
            stops.start_soon(self._stop, tracked)

    def _is_due(self, tracked: Tracked, *, asking: bool = False) -> bool:
        run, ladder = tracked.run, tracked.run.ladder
        if ladder.deadline is None:
            self._context.condemned.discard(tracked)
        elif tracked.stopping or tracked.behind:
            pass
        elif run.closed or (run.over and time.time() > ladder.deadline):
            self._recorder.stop_result(tracked, "finished", {})
            ladder.extend(run.turn)
        elif time.time() >= ladder.deadline and self._has_news(tracked, asking):
            if (why := self._why_not(tracked)) is None:
                return True
            self._withhold(tracked, why)
        return False

    @staticmethod
    def _has_news(tracked: Tracked, asking: bool) -> bool:
        """History never kills, and a withheld stop is only tried again if the run goes on."""
        if tracked.run.may_have_replied and not (asking or tracked.ordered_by):
            return False
        if tracked.withheld_at is None or asking:
            return tracked.live_at is not None or tracked.ordered_by is not None
        return (tracked.live_at or 0) > tracked.withheld_at + RETRY_SECONDS

    def _why_not(self, tracked: Tracked) -> str | None:
        run = tracked.run
        if tracked.ordered_by:
            return run.why_protected()
        if why := self._context.policies.why_unarmed(run.policy) or run.why_immune():
            return why
        while self._kills and self._kills[0] < time.time() - HOUR:
            self._kills.popleft()
        under_way = sum(other.stopping for other in self._context.condemned if other is not tracked)
        if len(self._kills) + under_way >= (cap := run.policy.tier3.kills_per_hour):
            return f"the policy allows {cap} stops an hour, and they are used up"
        return None

    def _withhold(self, tracked: Tracked, why: str) -> None:
        tracked.withheld_at, tracked.withheld_for = time.monotonic(), why
        self._recorder.withheld(tracked, why)

    async def _stop(self, tracked: Tracked) -> None:
        process: Process | str = ""
        try:
            process = await self.targets.process_of(tracked)
            if isinstance(process, str):
                self._withhold(tracked, process)
            elif self._is_still_due(tracked):
                self.on_stop(tracked)
                await self._signal(tracked, process)
        except (OSError, StoreError) as error:
            self._failed(tracked, str(error), {})
        finally:
            tracked.stopping = False
            if isinstance(process, Process) and process is not self.targets.pinned:
                process.close()
            self._context.journal.commit()

    def _is_still_due(self, tracked: Tracked) -> bool:
        """The run may have gone on, or been spared, while its process was looked for."""
        run = tracked.run
        replied = run.may_have_replied and not tracked.ordered_by
        doubt = run.over or replied or tracked.behind or self._why_not(tracked)
        return run.ladder.deadline is not None and not doubt

    async def _signal(self, tracked: Tracked, process: Process) -> None:
        result = await self._end_tree(tracked.run.id, process)
        details = {"method": "signal", "pid": process.pid} | msgspec.to_builtins(result)
        if result.gone:
            self._stopped(tracked, details)
        else:
            self._failed(tracked, result.error or "processes survived SIGKILL", details)

    def _stopped(self, tracked: Tracked, details: dict[str, object]) -> None:
        ladder = tracked.run.ladder
        ladder.take("stop")
        ladder.stopped_at = time.time()
        if not tracked.ordered_by:
            self._kills.append(ladder.stopped_at)
        self._recorder.stop_result(
            tracked, "stopped", details | {"by": tracked.ordered_by or "policy"}
        )
        tracked.ordered_by = None

    def _failed(self, tracked: Tracked, why: str, details: dict[str, object]) -> None:
        tracked.withheld_at, tracked.withheld_for = time.monotonic(), why
        summary = f"Run {tracked.run.id} could not be stopped: {why}."
        alert = ("run.stop_failed", 3, summary, {"rule": "stop_failed", "reason": why})
        self._recorder.stop_result(tracked, "failed", details | {"reason": why}, alert)


def _lives(identity: Identity) -> bool:
    found = status(identity[0])
    return found is not None and found.started == identity[1]
