"""Sends the outbox's alerts to one receiver, with pacing, digests, retries and repeats."""

import contextlib
import math
import random
import secrets
from functools import partial

import anyio
import msgspec
import structlog
from prometheus_client import CollectorRegistry, Counter, Gauge

from turnwatch.alerts.alert import Alert, digest
from turnwatch.alerts.receivers.base import Answer, Receiver
from turnwatch.clock import Clock
from turnwatch.core.errors import StoreError
from turnwatch.store.database import Database
from turnwatch.store.outbox import LEASE_SECONDS, LONGEST_DELAY_SECONDS, Letter, Outbox
from turnwatch.store.store import Store

POLL_SECONDS = 1.0  # Polling finds retries, and what other sidecars queued.
FIRST_RETRY_SECONDS = 1.0
LONGEST_BACKOFF_SECONDS = 30.0
# A request in flight at shutdown gets this long, since one that is cut off is sent twice.
GRACE_SECONDS = 2.0

# People get a burst of single messages, and then one digest in each interval.
BURST = 5
DIGEST_SECONDS = 20.0
DIGEST_HOLDS = 1000

REPEAT_SECONDS = 60.0
FIRING_SECONDS = 86400.0
# Alertmanager tells nobody of an alert that ends before its group is first sent. A stop is over
# in seconds, so a Tier 3 alert younger than this is not resolved, but left to lapse.
NOTICE_SECONDS = 120.0

log = structlog.get_logger()


class DeliveryMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def gauge(name: str, text: str) -> Gauge:
            return Gauge(f"turnwatch_{name}", text, ["receiver"], registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"turnwatch_{name}", text, ["receiver", *labels], registry=registry)

        self.pending = gauge("outbox_pending", "Alerts that wait for a receiver.")
        self.oldest = gauge(
            "outbox_oldest_timestamp_seconds", "When the oldest waiting alert was queued, or 0."
        )
        self.delivered = counter("alerts_delivered_total", "Alerts that a receiver accepted.")
        self.failed = counter("alert_attempts_failed_total", "Attempts to deliver that failed.")
        self.dropped = counter("alerts_dropped_total", "Alerts never sent singly.", "reason")

    def start(self, receiver: str) -> None:
        for metric in (self.pending, self.oldest, self.delivered, self.failed):
            metric.labels(receiver)
        for reason in ("digested", "expired", "unreadable"):
            self.dropped.labels(receiver, reason)


class Route:
    def __init__(
        self, database: Database, receiver: Receiver, metrics: DeliveryMetrics, clock: Clock
    ) -> None:
        self.receiver = receiver
        self.waiting = 0
        self._database = database
        self._clock = clock
        self._metrics = metrics
        self._holder = secrets.token_hex(8)
        self._wake: anyio.Event | None = None
        self._outages = 0  # So many attempts in a row found the receiver unavailable.
        self._quiet_until = -math.inf  # Its Retry-After ends then, by the monotonic clock.
        self._closing = False
        self._log = log.bind(receiver=receiver.name)
        metrics.start(receiver.name)

    def offer(self, outbox: Outbox, alert: Alert, now: float) -> None:
        receiver = self.receiver
        if not alert.resolves and alert.tier in receiver.tiers:
            body = msgspec.json.encode(alert)
            outbox.add(receiver.key, alert.id, alert.subject, body, now, repeats=receiver.repeats)

    def wake(self) -> None:
        if self._wake:
            self._wake.set()

    async def run(self) -> None:
        self._closing = False
        await self._hurry()
        faults = 0
        try:
            while True:
                self._wake = anyio.Event()
                try:
                    pause, faults = await self._step(), 0
                except StoreError as error:
                    self._log.warning("the outbox cannot be used", error=str(error))
                    faults += 1
                    pause = _backoff(faults, LONGEST_BACKOFF_SECONDS)
                if pause is None:
                    with anyio.move_on_after(POLL_SECONDS):
                        await self._wake.wait()
                else:
                    await self._clock.sleep(pause)
        finally:
            await self._close()

    async def flush(self) -> None:
        self._closing, self._outages = True, 0
        await self._hurry()
        try:
            with contextlib.suppress(StoreError):
                while not self._outages and (pause := await self._step()) is not None:
                    if pause == math.inf:  # The receiver said that it is gone.
                        break
                    if not self._outages and await self._database.read(self._has_due):
                        await self._clock.sleep(pause)
        finally:
            await self._close()

    async def _hurry(self) -> None:
        with contextlib.suppress(StoreError):
            await self._database.write(lambda store: store.outbox.hurry(self.receiver.key))

    async def _close(self) -> None:
        with anyio.move_on_after(GRACE_SECONDS, shield=True):
            await self.receiver.close()

    async def _step(self) -> float | None:
        """Make one attempt if one is due. Return the pause that must follow, or None if idle."""
        if not await self._database.read(self._has_due):
            return None
        if (quiet := self._quiet_until - self._clock.monotonic()) > 0:
            return quiet
        if not await self._database.read(lambda store: self._allowance(store.outbox)):
            return POLL_SECONDS
        letters = await self._database.write(self._take)
        if not letters:
            return POLL_SECONDS / 4 if letters is None else self.receiver.pace_seconds
        await self._attempt(letters)
        if self._outages:
            return _backoff(self._outages, LONGEST_BACKOFF_SECONDS)
        return self.receiver.pace_seconds

    def _has_due(self, store: Store) -> bool:
        return bool(store.outbox.due(self.receiver.key, self._clock.now(), 1))

    def _lease(self, store: Store) -> bool:
        return store.outbox.lease(self.receiver.key, self._holder, self._clock.now())

    def _take(self, store: Store) -> list[tuple[Letter, Alert]] | None:
        """Lease the alerts to send next, or return None if another sidecar has the lease."""
        if not self._lease(store):
            return None
        if not (letters := self._choose(store.outbox)):
            store.outbox.release(self.receiver.key, self._holder, 0)
        return letters

    def _allowance(self, outbox: Outbox) -> int:
        """Return how many more messages the receiver may get now."""
        if not self.receiver.digests:
            return BURST
        spent = math.ceil((self._refilled_at(outbox) - self._clock.now()) / DIGEST_SECONDS)
        return max(BURST - max(spent, 0), int(self._closing))

    def _refilled_at(self, outbox: Outbox) -> float:
        """Return when the allowance is whole again, ignoring a time from before a clock jump."""
        now, rested = self._clock.now(), outbox.rested(self.receiver.key)
        return rested if now < rested <= now + (BURST + 1) * DIGEST_SECONDS else now

    def _choose(self, outbox: Outbox) -> list[tuple[Letter, Alert]]:
        receiver, now = self.receiver, self._clock.now()
        if not (allowance := self._allowance(outbox)):
            return []
        letters = outbox.due(
            receiver.key, now, DIGEST_HOLDS if receiver.digests else receiver.batch
        )
        if receiver.digests and len(letters) <= allowance:
            letters = letters[:1]
        chosen = []
        for letter in letters:
            try:
                alert = msgspec.json.decode(letter.body, type=Alert)
            except (ValueError, TypeError, msgspec.DecodeError):
                outbox.finish([letter])
                self._dropped(1, "unreadable")
                continue
            noticed = alert.tier < 3 or now - (letter.delivered or now) > NOTICE_SECONDS
            resolves = letter.resolved and noticed
            chosen.append((letter, msgspec.structs.replace(alert, resolves=resolves)))
        return chosen

    async def _attempt(self, chosen: list[tuple[Letter, Alert]]) -> None:
        """Send and record the answer, keeping the lease meanwhile."""
        letters = [letter for letter, _ in chosen]
        alerts = [alert for _, alert in chosen]
        if self.receiver.digests and len(alerts) > 1:
            alerts = [digest(alerts)]
        answer: Answer | None = None
        sending = anyio.CancelScope(shield=not self._closing)

        async def send() -> None:
            nonlocal answer
            with sending:
                answer = await self.receiver.attempt(alerts, self._clock)
            tasks.cancel_scope.cancel()

        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(send)
                try:
                    await self._keep_lease()
                finally:
                    sending.deadline = anyio.current_time() + GRACE_SECONDS
        finally:
            self._note(answer)
            with anyio.CancelScope(shield=True):
                await self._database.write(partial(self._record, letters, answer))

    async def _keep_lease(self) -> None:
        while True:
            await self._clock.sleep(LEASE_SECONDS / 3)
            with contextlib.suppress(StoreError):
                await self._database.write(self._lease)

    def _note(self, answer: Answer | None) -> None:
        if answer is not None:
            self._outages = self._outages + 1 if answer.outcome == "unavailable" else 0
            self._quiet_until = self._clock.monotonic() + answer.retry_after
            if answer.outcome != "accepted":
                self._metrics.failed.labels(self.receiver.name).inc()
                self._log.warning("alert not delivered", answer=answer.detail)

    def _record(self, letters: list[Letter], answer: Answer | None, store: Store) -> None:
        now = self._clock.now()
        store.outbox.release(self.receiver.key, self._holder, now + self.receiver.pace_seconds)
        if answer and answer.outcome == "accepted":
            self._accepted(store.outbox, letters, now)
        elif answer:
            self._expire(store.outbox, letters, now)
            if answer.outcome == "refused":
                refusals = 1 + min(letter.refusals for letter in letters)
                store.outbox.defer(letters, now + _backoff(refusals, LONGEST_DELAY_SECONDS))

    def _accepted(self, outbox: Outbox, letters: list[Letter], now: float) -> None:
        receiver = self.receiver
        for letter in letters:
            if receiver.repeats and not letter.resolved and now - letter.created < FIRING_SECONDS:
                outbox.repeat([letter], now, now + REPEAT_SECONDS)
            else:
                outbox.finish([letter])
        if receiver.digests:
            rested = min(self._refilled_at(outbox) + DIGEST_SECONDS, now + BURST * DIGEST_SECONDS)
            outbox.rest_until(receiver.key, rested)
        if receiver.digests and len(letters) > 1:
            self._dropped(len(letters), "digested")
        elif count := sum(letter.delivered is None for letter in letters):
            self._metrics.delivered.labels(receiver.name).inc(count)
            self._log.info("alert delivered", count=count)

    def _expire(self, outbox: Outbox, letters: list[Letter], now: float) -> None:
        expired = [each for each in letters if now - each.created > self.receiver.patience_seconds]
        if expired:
            outbox.finish(expired)
            self._dropped(len(expired), "expired")

    def _dropped(self, count: int, reason: str) -> None:
        self._metrics.dropped.labels(self.receiver.name, reason).inc(count)
        self._log.warning("alerts not sent singly", reason=reason, count=count)


def _backoff(failures: int, longest: float) -> float:
    doubled = FIRST_RETRY_SECONDS * 2.0 ** min(failures - 1, 20)
    return min(doubled, longest) * random.uniform(0.8, 1.0)
