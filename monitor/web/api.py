"""The operator's API. Every route here needs the token."""

import time
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import anyio
import msgspec
from msgspec import Meta, Struct
from starlette.exceptions import HTTPException
from starlette.requests import Request

from monitor.core.lifecycle.inputs import Ordered
from monitor.core.lifecycle.state import State
from monitor.core.text import one_line
from monitor.ledger.entries import decode
from monitor.sidecar.service import Service
from monitor.store.store import Store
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
    def __init__(self, service: Service) -> None:
        self._service = service
        self._story: tuple[str, float, float, dict[str, Any]] = ("", 0, 0, {})
        self._reading = anyio.Lock()

    async def runs(self, _: Request) -> list[dict[str, Any]]:
        owner = self._service.owner
        return await self._service.read(
            lambda store: worst_first(store.runs.since(0, owner, RECENT_RUNS), time.time())
        )

    async def overview(self, request: Request) -> dict[str, Any]:
        rows = await self.runs(request)
        listed = {"now": time.time(), "summary": forensics(rows), "runs": rows[:300]}
        return listed | await self._service.standing()

    async def run(self, request: Request) -> dict[str, Any]:
        state = await self._service.find(request.path_params["run"])
        recorded = await self._service.read(partial(self._recorded, state.run.id))
        return row(state, time.time()) | await self._story_of(state) | recorded

    async def order(self, request: Request) -> dict[str, Any]:
        order, name = request.path_params["order"], request.path_params["run"]
        asked = msgspec.convert(await read_json(request) or {}, Asked)
        address = request.client.host if request.client else "an unknown address"
        by = f"{one_line(asked.by, 100) or 'the API'} from {address}"
        if order in ("spare", "extend", "stop"):
            state = await self._service.give(Ordered(order, by, asked.turns), name)
        elif order != "outcome":
            raise HTTPException(404, "the orders are spare, extend, stop and outcome")
        elif asked.solved is None:
            raise HTTPException(400, "an outcome needs `solved`: true or false")
        else:
            state = await self._service.report(name, asked.solved, by)
        return row(state, time.time())

    def _recorded(self, run: str, store: Store) -> dict[str, Any]:
        entries = list(map(decode, store.ledger.about(run)))
        looks = store.runs.looks(run, self._service.owner)[-MAX_LOOKS:]
        return {
            "signals": [msgspec.structs.asdict(reading) | {"score": s} for reading, s in looks],
            "claims": [entry for entry in entries if entry["kind"] == "claim"],
            "decisions": [entry for entry in entries if entry["kind"] not in ("claim", "command")],
        }

    async def _story_of(self, state: State) -> dict[str, Any]:
        run = state.run
        async with self._reading:
            name, updated, good_until, story = self._story
            if name != run.id or (updated != state.updated and time.monotonic() > good_until):
                cursor = await self._service.read(lambda store: store.cursors.get(Path(run.path)))
                started, generation = time.monotonic(), cursor.generation if cursor else 0
                story = await anyio.to_thread.run_sync(story_of, run, generation)
                good_until = started + (time.monotonic() - started) / STORY_SHARE
                self._story = run.id, state.updated, good_until, story
            return story
