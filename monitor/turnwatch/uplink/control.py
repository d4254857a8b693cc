"""Asks the collector to grant each stop by policy, and obeys the orders that were given there."""

from turnwatch.clock import Clock
from turnwatch.core import fleet
from turnwatch.core.errors import TurnwatchError
from turnwatch.core.fleet import FleetOrder, OrderAnswer
from turnwatch.core.lifecycle.inputs import Ordered
from turnwatch.core.lifecycle.state import State
from turnwatch.core.text import digest, one_line
from turnwatch.enforce.orders import Orders
from turnwatch.runs.policies import Policies
from turnwatch.runs.registry import Registry
from turnwatch.store.database import Database
from turnwatch.uplink.client import Client, NoAnswerError

TIMEOUT_SECONDS = 5
PAUSES = (0, 0.2, 1)  # One comes before each attempt, which another replica may answer.


class FleetGrants:
    """A stop by policy needs the collector's grant, and no answer means no stop."""

    def __init__(self, client: Client, policies: Policies, clock: Clock) -> None:
        self._client = client
        self._clock = clock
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
            episode=state.episode.number,
        )
        for pause in PAUSES:
            await self._clock.sleep(pause)
            try:
                grant = await self._client.ask(
                    fleet.GRANT_PATH, request, fleet.Grant, TIMEOUT_SECONDS
                )
            except NoAnswerError as error:
                cause = error
            else:
                return grant.refusal
        return f"a stop needs the collector's grant, and {cause}"


class FleetOrders:
    """The collector hands each order out several times, and it is obeyed once."""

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
        """Obey an order. Return None if the run is another sidecar's, in a shared folder."""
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
