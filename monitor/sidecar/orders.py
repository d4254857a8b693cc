"""What a person or their automation asks: spare a run, extend it, stop it, report its outcome."""

import time
from pathlib import Path
from typing import Literal

import anyio
import structlog

from monitor.core.errors import StoreError, TurnwatchError
from monitor.ledger.outcomes import find_run, record_outcome
from monitor.sidecar.budget import Budget
from monitor.sidecar.context import Context
from monitor.sidecar.enforcer import Enforcer
from monitor.sidecar.intake import Intake
from monitor.sidecar.recorder import Recorder
from monitor.sidecar.tracked import Tracked
from monitor.store.runs import Summary

log = structlog.get_logger()

STOP_SECONDS = 20

Order = Literal["spare", "extend", "stop"]


class RefusedError(TurnwatchError):
    """The order makes no sense for this run now."""


class Orders:
    def __init__(
        self,
        context: Context,
        recorder: Recorder,
        intake: Intake,
        enforcer: Enforcer,
        budget: Budget,
    ) -> None:
        self._context = context
        self._recorder = recorder
        self._intake = intake
        self._enforcer = enforcer
        self._budget = budget

    def find(self, prefix: str) -> Summary:
        """A run by its id, or by enough of its start."""
        runs, owner = self._context.store.runs, self._context.journal.owner
        with self._context.store.clear_errors():
            ours = [runs.get(run.id, owner) for run in runs.named(prefix)]
        return find_run([run for run in ours if run], prefix)

    async def give(self, order: Order, prefix: str, by: str, turns: int = 0) -> Summary:
        tracked = await self._attend(self.find(prefix))
        run, ladder = tracked.run, tracked.run.ladder
        if why := self._why_not(order, tracked):
            raise RefusedError(f"cannot {order} run {run.id}: {why}")
        fields = {
            "order": order,
            "run": run.id,
            "path": tracked.shown_path,
            "turn": run.turn,
            "by": by,
        }
        tracked.ordered_by = tracked.withheld_at = None
        tracked.withheld_for = ""
        if order == "stop":
            tracked.ordered_by, ladder.deadline = by, time.time()
            tracked.condemned_for = f"{by} ordered it"
            self._context.condemned.add(tracked)
        elif order == "spare":
            self._recorder.resolve(tracked, "was spared")
            ladder.take("spare")
            ladder.deadline = None
        else:
            self._recorder.resolve(tracked, "was extended")
            ladder.extend(run.turn + turns)
            fields["turns"] = turns
        self._context.journal.entry(
            "order", fields, then=self._context.metrics.orders.labels(order).inc
        )
        self._context.journal.touch(tracked)
        self._commit()
        log.warning("order", **fields)
        if order == "stop":
            await self._see_stopped(tracked)
        return tracked.summary()

    async def _see_stopped(self, tracked: Tracked) -> None:
        """Whoever orders a stop is told how it went, unless it waits for the agent's next step."""
        self._enforcer.wake()
        with anyio.move_on_after(1 if tracked.hook else STOP_SECONDS):
            while tracked.run.ladder.deadline and not tracked.withheld_for:  # noqa: ASYNC110
                await anyio.sleep(0.02)
        if tracked.withheld_for and not tracked.hook:
            raise RefusedError(f"run {tracked.run.id} is not stopped: {tracked.withheld_for}")

    def report(self, prefix: str, solved: bool, by: str) -> Summary:
        run = self.find(prefix)
        self._context.journal.write(lambda: record_outcome(self._context.store, run, solved, by))
        self._commit()
        self._budget.check()
        return run

    def _why_not(self, order: Order, tracked: Tracked) -> str | None:
        run = tracked.run
        if run.ladder.phase == "stopped" or tracked.stopping:
            return "it has been stopped"
        if order != "stop":
            return None
        if run.over:
            return "it has ended"
        if not self._context.settings.enforce:
            return "the sidecar was started without --enforce, so it sends no signals"
        return run.why_protected()

    def _commit(self) -> None:
        if not self._context.journal.commit():
            raise StoreError("the order holds, but cannot be recorded yet: the store is failing")

    async def _attend(self, run: Summary) -> Tracked:
        """The run in memory, reading its transcript again if that has been let go."""
        with anyio.move_on_after(10):
            await self._intake.catch_up(Path(run.path))
        if run.id not in self._context.runs:
            raise RefusedError(f"run {run.id} is over, or its transcript is gone")
        return self._context.runs[run.id]
