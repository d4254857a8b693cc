"""All that the web may ask of a sidecar. It is a `Source`, as monitor/turnwatch/web/api.py describes."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, get_args

import anyio
import msgspec
from msgspec.structs import replace
from prometheus_client import generate_latest

from turnwatch.core.errors import StoreError
from turnwatch.core.lifecycle.inputs import Ordered
from turnwatch.core.lifecycle.state import Phase, State
from turnwatch.core.listing import Listed, Page, Query, Recorded, Totals
from turnwatch.core.text import storable
from turnwatch.hooks import agents
from turnwatch.hooks.answers import Answers, Payload
from turnwatch.ingest.timeline import TimelineReader
from turnwatch.ledger.entries import decode
from turnwatch.posted.span_lines import lines_of
from turnwatch.posted.spans import TakenSpans
from turnwatch.posted.tasks import PostedRecords, Tasks
from turnwatch.sidecar.app import Sidecar
from turnwatch.store.runs import find_run
from turnwatch.store.store import Store
from turnwatch.transcripts.stamps import stamp_of

T = TypeVar("T")

MAX_LOOKS = 2000


class Service:
    def __init__(self, sidecar: Sidecar) -> None:
        self.owner = sidecar.settings.role
        self.folder: Path = sidecar.database.folder
        self.spans_key = sidecar.inbox.key
        self._sidecar = sidecar
        self._orders = sidecar.orders
        self._answers = Answers(sidecar.registry, sidecar.reader, sidecar.journal)
        self._tasks = Tasks(self.folder)
        self._stories = TimelineReader(sidecar.database, sidecar.snapshots)

    def why_unhealthy(self) -> str | None:
        if failure := self._sidecar.journal.failure:
            return f"cannot record: {failure}"
        return None if self._sidecar.ready else "not watching"

    async def metrics(self) -> bytes:
        await self._sidecar.journal.catch_up()  # so that what is counted is in the ledger
        sidecar, now = self._sidecar, time.time()
        metrics = sidecar.metrics
        with suppress(StoreError):
            metrics.count_spent(await sidecar.database.read(lambda s: s.account.ever_spent()))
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
        """What is watched and armed, and what is amiss."""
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
            "failure": sidecar.journal.failure and str(sidecar.journal.failure),
            "watching": [storable(root) for root in sidecar.settings.roots],
            "catching_up": sidecar.reader.catching_up or not sidecar.ready,
            "backlog": sidecar.reader.backlog,
            "pruned_until": await sidecar.database.read(lambda store: store.pruned.until()),
        }

    async def listing(self, query: Query) -> Page:
        page = await self._read(lambda store: store.runs.page(query, self.owner, time.time()))
        return replace(page, runs=list(map(self._under_our_terms, page.runs)))

    async def totals(self) -> Totals:
        return await self._read(lambda store: store.runs.listing.totals(self.owner, time.time()))

    async def find(self, prefix: str) -> Listed:
        return await self._listed(await self._named(prefix))

    async def recorded(self, run: str) -> Recorded:
        def query(store: Store) -> Recorded:
            entries = list(map(decode, store.ledger.about(run, but="command")))
            looks = store.runs.looks(run, self.owner, last=MAX_LOOKS)
            return Recorded(entries, looks, store.pruned.has_run(run))

        return await self._read(query)

    async def story(self, state: State) -> dict[str, Any]:
        return await self._stories.of(state)

    async def give(self, order: Ordered, prefix: str) -> Listed:
        return await self._listed(await self._orders.give(order, await self._named(prefix)))

    async def report(self, prefix: str, solved: bool, by: str) -> Listed:
        await self._orders.report(state := await self._named(prefix), solved, by)
        return await self._listed(state)

    async def answer_hook(self, body: object) -> dict[str, Any]:
        if not (isinstance(body, dict) and "records" in body):
            return await agents.answer(msgspec.convert(body, Payload), self._answers)
        path = await anyio.to_thread.run_sync(
            self._tasks.append, msgspec.convert(body, PostedRecords)
        )
        if (run := await self._answers.run_in(path)) is None:
            return {"run": None, "stop": False}
        reason = await self._answers.halt(run)
        advice = None if reason else await self._answers.nudge(run)
        await self._sidecar.journal.catch_up()
        return {"run": run, "stop": bool(reason), "reason": reason, "advice": advice}

    @property
    def is_overloaded(self) -> bool:
        sidecar = self._sidecar
        return sidecar.journal.full or bool(sidecar.journal.failure) or not sidecar.ready

    async def take_spans(self, request: object) -> TakenSpans:
        lines = lines_of(request, self._sidecar.settings.launch)
        taken = await anyio.to_thread.run_sync(self._sidecar.inbox.take, lines)
        self._sidecar.metrics.rejected_spans.inc(taken.rejected)
        for path in taken.paths:
            self._sidecar.reader.changed(path, stamp_of(path))
        return taken

    def note_lost_spans(self, why: str) -> None:
        self._sidecar.inbox.lost = why

    async def _read(self, query: Callable[[Store], T]) -> T:
        """What it has read is in the answer, unless the store is slow or failing."""
        await self._sidecar.journal.catch_up()
        return await self._sidecar.database.read(query)

    async def _named(self, prefix: str) -> State:
        found = await self._read(lambda store: store.runs.named(prefix, self.owner))
        return find_run(found, prefix)

    async def _listed(self, state: State) -> Listed:
        listed = await self._sidecar.database.read(lambda store: store.runs.listed(state))
        return self._under_our_terms(listed)

    def _under_our_terms(self, listed: Listed) -> Listed:
        """A run may have been saved by a sidecar with other options, which no order would meet."""
        terms = self._sidecar.policies.terms(listed.state.run.policy)
        return replace(listed, state=replace(listed.state, terms=terms))
