"""Reports to the collector every few seconds, and does what its answers ask. In a fleet, a stop by policy needs the collector's word. No answer means no stop. Orders that were given at the collector. Each is handed out several times, and obeyed once."""

import secrets
import time
from collections.abc import Awaitable, Callable

import anyio
import structlog
from msgspec.structs import replace

from turnwatch.alerts.alert import Alert
from turnwatch.alerts.notices import identity
from turnwatch.core import fleet
from turnwatch.core.errors import TurnwatchError
from turnwatch.core.fleet import FleetOrder, OrderAnswer
from turnwatch.core.lifecycle.inputs import Ordered
from turnwatch.core.lifecycle.state import State
from turnwatch.core.text import digest, one_line
from turnwatch.enforce.orders import Orders
from turnwatch.metrics import Metrics
from turnwatch.runs.budget import Budget
from turnwatch.runs.policies import Policies
from turnwatch.runs.recorder import Recorder
from turnwatch.runs.registry import Registry
from turnwatch.store.database import Database
from turnwatch.uplink.client import Client, NoAnswerError, RejectedError
from turnwatch.uplink.reporter import Reporter


class FleetOrders:
    def __init__(self, database: Database, registry: Registry, orders: Orders, owner: str) -> None:
        self._database = database
        self._registry = registry
        self._orders = orders
        self._owner = owner
        self._seen: set[str] = set()

    def new_among(self, orders: list[FleetOrder]) -> list[FleetOrder]:
        seen, self._seen = self._seen, {order.id for order in orders}
        return [order for order in orders if order.id not in seen]

    async def obey(self, order: FleetOrder) -> OrderAnswer | None:
        """None if the run is another's: several sidecars may share a state folder."""
        owner, key = self._owner, digest("order", order.id, self._owner)
        try:
            state, was_obeyed = await self._database.read(
                lambda store: (store.runs.get(order.run, owner), store.ledger.has(key))
            )
            if state is None or (owner == "run" and order.run not in self._registry.states):
                return None
            if not was_obeyed:
                await self._orders.give(Ordered(order.order, order.by, order.turns, key), state)
        except TurnwatchError as error:
            return OrderAnswer(order.id, one_line(str(error), 1000))
        return OrderAnswer(order.id)


TIMEOUT_SECONDS = 5
PAUSES = (0, 0.2, 1)  # before each attempt; another replica may answer the next


class FleetGrants:
    def __init__(self, client: Client, policies: Policies) -> None:
        self._client = client
        self._policies = policies

    async def why_refused(self, state: State, pool: fleet.Pool) -> str | None:
        policy = next((p for p in self._policies.in_use() if p.name == state.run.policy), None)
        if policy is None:
            return "its policy is no longer in force"
        request = fleet.GrantRequest(
            version=fleet.VERSION,
            policy=policy,
            kills_per_hour=state.terms.tier3.kills_per_hour,
            pool=pool,
            run=state.run.id,
            episode=state.episode,
        )
        for pause in PAUSES:
            await anyio.sleep(pause)
            try:
                grant = await self._client.ask(
                    fleet.GRANT_PATH, request, fleet.Grant, TIMEOUT_SECONDS
                )
            except NoAnswerError as error:
                cause = error
            else:
                return grant.refusal
        return f"a stop needs the collector's grant, and {cause}"


log = structlog.get_logger()

RETRY_SECONDS = 2.0
GATHER_SECONDS = 0.3  # between two reports, however urgent
FLUSH_SECONDS = 20


class Uplink:
    def __init__(
        self,
        reporter: Reporter,
        orders: FleetOrders,
        recorder: Recorder,
        budget: Budget,
        metrics: Metrics,
        health: Callable[[], Awaitable[fleet.Sync]],
    ) -> None:
        self._reporter = reporter
        self._orders = orders
        self._recorder = recorder
        self._budget = budget
        self._metrics = metrics
        self._health = health
        self._fault: str | None = None  # why the last report got no answer
        self._is_refused = False  # since its last answer, the collector has rejected this sidecar
        self._answers: list[fleet.OrderAnswer] = []
        self._urgent = anyio.Event()
        self._tried = anyio.Event()
        recorder.on_action = self._hurry

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            while True:
                self._urgent, began = anyio.Event(), time.monotonic()
                reply = await self._report(leaving=False)
                self._tried.set()
                if reply is None:
                    await anyio.sleep(RETRY_SECONDS)
                    continue
                for order in self._orders.new_among(reply.orders):
                    tasks.start_soon(self._obey, order)
                if not self._reporter.is_behind:
                    await anyio.sleep(GATHER_SECONDS)
                    with anyio.move_on_after(began + fleet.SYNC_SECONDS - time.monotonic()):
                        await self._urgent.wait()

    async def has_asked(self) -> None:
        """Waits until the collector has answered once, or has failed to."""
        await self._tried.wait()

    async def flush(self) -> None:
        """A pod's state folder goes with it, so an outage is waited out for a while."""
        with anyio.move_on_after(FLUSH_SECONDS):
            while True:
                if await self._report(leaving=True) is None:
                    await anyio.sleep(RETRY_SECONDS / 2)
                elif not self._reporter.is_behind:
                    return
        log.error("the collector lacks news, which the state folder holds", cause=self._fault)

    def _hurry(self) -> None:
        self._urgent.set()

    async def _report(self, *, leaving: bool) -> fleet.Synced | None:
        standing = replace(await self._health(), answers=list(self._answers), leaving=leaving)
        try:
            reply = await self._reporter.report(standing)
        except NoAnswerError as error:
            self._metrics.errors.labels("collector").inc()
            if str(error) != self._fault:
                log.error("no answer from the collector, so no policy stops a run", cause=error)
            if isinstance(error, RejectedError) and not self._is_refused:
                self._is_refused = True
                self._recorder.alert(_refusal(str(error), error.advice))
            self._fault = str(error)
            return None
        self._is_refused = False
        if self._fault:
            log.warning("the collector answers again")
        self._fault = None
        del self._answers[: len(standing.answers)]
        if reply.ledger_fault:
            self._recorder.report_tampering(f"the collector finds that {reply.ledger_fault}")
        await self._budget.follow_fleet(reply.disarmed)
        return reply

    async def _obey(self, order: fleet.FleetOrder) -> None:
        if answer := await self._orders.obey(order):
            self._answers.append(answer)
            self._hurry()


def _refusal(reason: str, advice: str) -> Alert:
    """Unlike an outage, this does not pass by itself, so a person is told."""
    summary = f"No policy stops a run, since that needs the collector, and {reason}. {advice}"
    data = identity() | {"rule": "collector_refused", "reason": reason}
    id = secrets.token_hex(12)
    return Alert(id, "collector.refused", time.time(), 2, "collector", summary, data)
