"""What a person or their automation asks: spare a run, extend it, stop it, report its outcome."""

import time
from pathlib import Path
from typing import Literal

import anyio
import structlog

from monitor.errors import StoreError, TurnwatchError
from monitor.sidecar.budget import Budget
from monitor.sidecar.context import Context
from monitor.sidecar.enforcer import Enforcer
from monitor.sidecar.intake import Intake
from monitor.sidecar.recorder import Recorder
from monitor.sidecar.tracked import Tracked
from monitor.store.outcomes import record_outcome
from monitor.store.runs import Summary
from monitor.tail.stamps import stamp_of

log = structlog.get_logger()

Order = Literal["spare", "extend", "stop"]


class UnknownRunError(TurnwatchError):
    pass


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
        with self._context.store.clear_errors():
            known = self._context.store.runs.named(prefix) if prefix else []
            ours = [
                self._context.store.runs.get(run.id, self._context.journal.owner) for run in known
            ]
        match [run for run in ours if run]:
            case [run]:
                return run
            case []:
                raise UnknownRunError(f"no run {prefix!r} is known here")
            case several:
                raise RefusedError(
                    f"{len(several)} runs start with {prefix!r}: give more of the id"
                )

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
        tracked.ordered_by = tracked.withheld_at = tracked.halt_since = None
        if order == "stop":
            tracked.ordered_by, ladder.deadline = by, time.time()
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
        self._enforcer.wake()
        return tracked.summary()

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
        path = Path(run.path)
        if path not in self._intake.followed and (stamp := stamp_of(path)):
            self._intake.changed(path, stamp)
        with anyio.move_on_after(10):
            while run.id not in self._context.runs:
                followed = self._intake.followed.get(path)
                if followed is None or not followed.more:
                    break
                await anyio.sleep(0.02)
        if run.id not in self._context.runs:
            raise RefusedError(f"run {run.id} is over, or its transcript is gone")
        return self._context.runs[run.id]
