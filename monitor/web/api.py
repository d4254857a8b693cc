"""The operator's API. Every route here needs the token."""

import time
from pathlib import Path
from typing import Annotated, Any

import anyio
import msgspec
from msgspec import Meta, Struct
from starlette.exceptions import HTTPException
from starlette.requests import Request

from monitor.core.text import one_line
from monitor.sidecar.app import Sidecar
from monitor.store.runs import Summary
from monitor.web.bodies import read_json
from monitor.web.overview import RECENT_RUNS, forensics, row, worst_first
from monitor.web.story import story_of

MAX_LOOKS = 2000
STORY_SHARE = 0.1  # of a core, for reading a growing transcript again and again


class Asked(Struct, frozen=True, forbid_unknown_fields=True):
    by: str = ""
    turns: Annotated[int, Meta(ge=1, le=1_000_000)] = 20
    solved: bool | None = None


class Api:
    def __init__(self, sidecar: Sidecar) -> None:
        self._sidecar = sidecar
        self._store = sidecar.context.store
        self._owner = sidecar.context.journal.owner
        self._story: tuple[str, float, float, dict[str, Any]] = ("", 0, 0, {})
        self._reading = anyio.Lock()

    async def runs(self, _: Request) -> list[dict[str, Any]]:
        return worst_first(self._store.runs.since(0, self._owner, RECENT_RUNS), time.time())

    async def overview(self, request: Request) -> dict[str, Any]:
        rows, context = await self.runs(request), self._sidecar.context
        policies = [
            {
                "name": policy.name,
                "unarmed": context.policies.why_unarmed(policy),
                "budget": policy.calibration.budget
                if policy.calibration and context.policies.guarantee(policy)
                else None,
            }
            for policy in context.policies.current
        ]
        return {
            "now": time.time(),
            "summary": forensics(rows),
            "runs": rows[:300],
            "policies": policies,
            "enforce": context.settings.enforce,
            "undelivered": sum(self._sidecar.courier.backlog().values()),
            "blind": self._sidecar.patrol.blind,
        }

    async def run(self, request: Request) -> dict[str, Any]:
        run = self._sidecar.orders.find(request.path_params["run"])
        entries = self._store.ledger.about(run.id)
        signals = [
            msgspec.structs.asdict(reading) | {"score": score}
            for reading, score in self._store.runs.looks(run.id, self._owner)[-MAX_LOOKS:]
        ]
        return (
            row(run, time.time())
            | await self._story_of(run)
            | {
                "signals": signals,
                "claims": [entry for entry in entries if entry["kind"] == "claim"],
                "decisions": [e for e in entries if e["kind"] not in ("claim", "command")],
            }
        )

    async def order(self, request: Request) -> dict[str, Any]:
        order, name = request.path_params["order"], request.path_params["run"]
        asked = msgspec.convert(await read_json(request) or {}, Asked)
        address = request.client.host if request.client else "an unknown address"
        by = f"{one_line(asked.by, 100) or 'the API'} from {address}"
        if order in ("spare", "extend", "stop"):
            run = await self._sidecar.orders.give(order, name, by, asked.turns)
        elif order != "outcome":
            raise HTTPException(404, "the orders are spare, extend, stop and outcome")
        elif asked.solved is None:
            raise HTTPException(400, "an outcome needs `solved`: true or false")
        else:
            run = self._sidecar.orders.report(name, asked.solved, by)
        return row(run, time.time())

    async def _story_of(self, run: Summary) -> dict[str, Any]:
        async with self._reading:
            name, updated, good_until, story = self._story
            if name != run.id or (updated != run.updated and time.monotonic() > good_until):
                cursor, started = self._store.cursors.get(Path(run.path)), time.monotonic()
                generation = cursor.generation if cursor else 0
                story = await anyio.to_thread.run_sync(story_of, run, generation)
                good_until = started + (time.monotonic() - started) / STORY_SHARE
                self._story = run.id, run.updated, good_until, story
            return story
