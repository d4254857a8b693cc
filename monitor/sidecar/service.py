"""All that the web may ask of a sidecar."""

import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, get_args

import anyio
import msgspec
from prometheus_client import generate_latest

from monitor.core.lifecycle.inputs import Ordered
from monitor.core.lifecycle.state import Phase, State
from monitor.sidecar.app import Sidecar
from monitor.sidecar.hooks import agents
from monitor.sidecar.hooks.answers import Answers
from monitor.sidecar.hooks.payload import Payload
from monitor.sidecar.hooks.tasks import Report, Tasks
from monitor.sidecar.orders import Orders
from monitor.store.runs import find_run
from monitor.store.store import Store

T = TypeVar("T")


class Service:
    def __init__(self, sidecar: Sidecar) -> None:
        self.owner = sidecar.settings.role
        self.folder: Path = sidecar.database.folder
        self._sidecar = sidecar
        self._orders = Orders(sidecar.registry, sidecar.reader, sidecar.journal, sidecar.budget)
        self._answers = Answers(sidecar.registry, sidecar.reader, sidecar.journal)
        self._tasks = Tasks(self.folder)

    def why_unhealthy(self) -> str | None:
        if failure := self._sidecar.journal.failure:
            return f"cannot record: {failure}"
        return None if self._sidecar.ready else "not watching"

    async def metrics(self) -> bytes:
        await self._sidecar.journal.catch_up()  # so that what is counted is in the ledger
        sidecar, now = self._sidecar, time.time()
        metrics = sidecar.metrics
        active = [state for state in sidecar.registry.states.values() if state.is_active(now)]
        phases = Counter(state.phase for state in active)
        for phase in get_args(Phase):
            metrics.runs.labels(phase).set(phases[phase])
        metrics.wandering.set(sum(("flag", "wandering") in state.acted for state in active))
        metrics.highest_score.set(max((state.run.score or 0 for state in active), default=0))
        metrics.transcripts.set(len(sidecar.reader.open))
        metrics.backlog.set(sidecar.reader.backlog)
        return generate_latest(metrics.registry)

    async def standing(self) -> dict[str, Any]:
        """What is armed, and what is amiss."""
        sidecar, policies = self._sidecar, self._sidecar.policies
        return {
            "policies": [
                {
                    "name": p.name,
                    "unarmed": policies.terms(p.name).unarmed,
                    "budget": policies.budget(p),
                }
                for p in policies.current
            ],
            "enforce": sidecar.settings.enforce,
            "undelivered": sum((await sidecar.courier.backlog()).values()),
            "blind": len(sidecar.blindness.blind),
        }

    async def read(self, query: Callable[[Store], T]) -> T:
        """What it has read is in the answer, unless the store is slow or failing."""
        await self._sidecar.journal.catch_up()
        return await self._sidecar.database.read(query)

    async def find(self, prefix: str) -> State:
        """A run by its id, or by enough of its start."""
        return find_run(await self.read(lambda store: store.runs.named(prefix, self.owner)), prefix)

    async def give(self, order: Ordered, prefix: str) -> State:
        return await self._orders.give(order, await self.find(prefix))

    async def report(self, prefix: str, solved: bool, by: str) -> State:
        await self._orders.report(state := await self.find(prefix), solved, by)
        return state

    async def answer_hook(self, body: object) -> dict[str, Any]:
        if not (isinstance(body, dict) and "records" in body):
            return await agents.answer(msgspec.convert(body, Payload), self._answers)
        path = await anyio.to_thread.run_sync(self._tasks.append, msgspec.convert(body, Report))
        if (run := await self._answers.run_in(path)) is None:
            return {"run": None, "stop": False}
        reason = await self._answers.halt(run)
        advice = None if reason else await self._answers.nudge(run)
        await self._sidecar.journal.catch_up()
        return {"run": run, "stop": bool(reason), "reason": reason, "advice": advice}
