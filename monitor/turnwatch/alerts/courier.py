"""Delivers alerts to every receiver: from the outbox, or at once for a command that has none."""

import contextlib
from collections.abc import Callable, Sequence

import anyio
import structlog
from prometheus_client import CollectorRegistry

from turnwatch.alerts.alert import Alert
from turnwatch.alerts.receivers.base import Answer, Receiver
from turnwatch.alerts.route import POLL_SECONDS, DeliveryMetrics, Route
from turnwatch.clock import Clock
from turnwatch.core.errors import StoreError
from turnwatch.store.database import Database
from turnwatch.store.store import Store

log = structlog.get_logger()

PRUNE_SECONDS = 3600.0


NO_RECEIVER = "no receiver: give --webhook, --slack, --alertmanager, --notify or --receivers"


class Courier:
    def __init__(
        self,
        database: Database,
        receivers: Sequence[Receiver],
        registry: CollectorRegistry,
        clock: Clock,
    ) -> None:
        self._database = database
        self._clock = clock
        self._metrics = DeliveryMetrics(registry)
        self._routes = [Route(database, receiver, self._metrics, clock) for receiver in receivers]

    def enqueue(self, store: Store, alert: Alert) -> None:
        """Queue an alert, as part of the caller's transaction. A known id is ignored."""
        alert, now = alert.redacted(), self._clock.now()
        if alert.resolves:
            store.outbox.resolve(alert.id, alert.subject, now)
        for route in self._routes:
            route.offer(store.outbox, alert, now)

    def wake(self) -> None:
        """Start delivering what was queued, once that is committed."""
        for route in self._routes:
            route.wake()

    async def backlog(self) -> dict[str, int]:
        """Return how many alerts wait for each receiver, by its name."""
        with contextlib.suppress(StoreError):  # Then the last known figures stand.
            pending = await self._database.read(lambda store: store.outbox.pending())
            for route in self._routes:
                route.waiting, oldest = pending.get(route.receiver.key, (0, 0.0))
                self._metrics.pending.labels(route.receiver.name).set(route.waiting)
                self._metrics.oldest.labels(route.receiver.name).set(oldest)
        return {route.receiver.name: route.waiting for route in self._routes}

    async def run(self) -> None:
        """Deliver until cancelled."""
        await self._announce()
        async with anyio.create_task_group() as tasks:
            for route in self._routes:
                tasks.start_soon(route.run)
            while True:
                with contextlib.suppress(StoreError):
                    await self._database.write(lambda store: store.outbox.prune(self._clock.now()))
                with anyio.move_on_after(PRUNE_SECONDS):
                    while self._routes:
                        await self.backlog()
                        await anyio.sleep(POLL_SECONDS)
                    await anyio.sleep_forever()

    async def flush(self, timeout: float) -> int:  # noqa: ASYNC109
        """Try the backlog once more, and return how many alerts are left."""
        with anyio.move_on_after(timeout):
            async with anyio.create_task_group() as tasks:
                for route in self._routes:
                    tasks.start_soon(route.flush)
        return sum((await self.backlog()).values())

    async def _announce(self) -> None:
        for route in self._routes:
            if route.receiver.caution:
                log.warning(route.receiver.caution, receiver=route.receiver.name)
        ours = {route.receiver.key for route in self._routes}
        with contextlib.suppress(StoreError):
            pending = await self._database.read(lambda store: store.outbox.pending())
            for key, (count, _) in pending.items():
                if key not in ours:
                    log.info("alerts wait for a receiver that is not ours", key=key, count=count)


def send_once(receivers: Sequence[Receiver], alert: Callable[[int], Alert]) -> dict[str, Answer]:
    """Send each receiver an alert of the lowest tier it takes. Return the answers by name."""
    answers = {}

    async def ask(receiver: Receiver) -> None:
        answers[receiver.name] = await receiver.attempt([alert(min(receiver.tiers))], Clock())
        await receiver.close()

    async def ask_all() -> None:
        async with anyio.create_task_group() as tasks:
            for receiver in receivers:
                tasks.start_soon(ask, receiver)

    anyio.run(ask_all)
    return answers
