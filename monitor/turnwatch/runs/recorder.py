"""Chains and signs records. Each new entry is counted and logged, and its alert is sent."""

from collections.abc import Callable
from functools import partial

import anyio
import msgspec
import structlog

from turnwatch.alerts.alert import Alert
from turnwatch.alerts.courier import Courier
from turnwatch.clock import Clock
from turnwatch.core import records
from turnwatch.core.text import digest
from turnwatch.ledger.appending import Redacted, append, redacted
from turnwatch.ledger.chain import TamperedError
from turnwatch.ledger.checkpoints import Checkpoint
from turnwatch.ledger.notary import SHORT_CHAIN, Notary
from turnwatch.metrics import Metrics
from turnwatch.store.database import Database, paced
from turnwatch.store.journal import Journal
from turnwatch.store.store import Store

log = structlog.get_logger()

REREAD_A_STEP = 500  # So many entries are verified at a time.

_STOP_RESULTS = {
    "stopped": "run stopped",
    "failed": "run could not be stopped",
    "withheld": "run not stopped",
    "finished": "run finished in its grace period",
}
_SWEEP_RESULTS = {
    "swept": "ended what the halted agent left running",
    "failed": "could not end what the halted agent left running",
    "withheld": "did not end what the halted agent started",
}


class Recorder:
    def __init__(
        self,
        database: Database,
        journal: Journal,
        notary: Notary,
        courier: Courier,
        metrics: Metrics,
        clock: Clock,
    ) -> None:
        self._database = database
        self._clock = clock
        self._journal = journal
        self._notary = notary
        self._courier = courier
        self._metrics = metrics
        self._verified = False  # The chain after the kept checkpoint has been verified once.
        self._broken = False  # A broken chain is no longer signed.
        self._tampering: set[str] = set()  # These reasons were reported already.
        # This is called once a decision or a stop is committed.
        self.on_action: Callable[[], object] = lambda: None
        self._signing = anyio.Lock()

    def record(
        self, record: records.Record, alert: Alert | None = None, entry: Redacted | None = None
    ) -> None:
        """Queue a record for the ledger. Give `entry` if the record is redacted already."""
        chain = partial(self._chain, entry or redacted(record), alert)
        self._journal.write(chain, then=lambda new: self._announce(record, alert) if new else None)

    def alert(self, alert: Alert) -> None:
        self._journal.write(partial(self._send, alert), then=lambda _: self._courier.wake())

    async def open_chain(self) -> None:
        """Resume the chain. A new one is signed at once, or it would look like a forgery."""
        if await self._database.read(self._notary.resume) < SHORT_CHAIN:
            await self.sign()

    async def verify_older(self) -> None:
        """Verify once, in the background, the entries that `open_chain` took on trust."""
        reread = partial(self._notary.reread, walk=self._notary.new_walk(), count=REREAD_A_STEP)
        try:
            while len(await paced(self._database.read, reread)) == REREAD_A_STEP:
                pass
        except TamperedError:
            await self.sign()  # Signing reports the tampering.
        await anyio.sleep_forever()

    async def sign(self) -> None:
        """Verify the chain without locking the database, then queue a signed checkpoint."""
        async with self._signing:
            if self._broken:
                return
            try:
                await self._database.read(self._notary.verify)
            except TamperedError as fault:
                self._broken = True
                self.report_tampering(str(fault))
            else:
                self._verified = True
                self._journal.write(self._checkpoint)

    def _chain(self, entry: Redacted, alert: Alert | None, store: Store) -> bool:
        if (new := append(store, entry)) and alert:
            self._send(alert, store)
        elif alert and (first := store.ledger.key_of(entry.same_as)):
            # Another sidecar chained it, and may have other receivers. A pruned entry is not sent.
            is_anothers = first != entry.key and store.ledger.holds("key", first)
            if is_anothers:
                self._send(msgspec.structs.replace(alert, id=first), store)
        return new

    def _send(self, alert: Alert, store: Store) -> None:
        if not alert.resolves and (signed := self._checkpoint(store, hurry=True)):
            data = alert.data | {"checkpoint": msgspec.to_builtins(signed)}
            alert = msgspec.structs.replace(alert, data=data)
        self._courier.enqueue(store, alert)

    def _checkpoint(self, store: Store, *, hurry: bool = False) -> Checkpoint | None:
        try:
            return self._notary.sign(store, hurry=hurry) if self._verified else None
        except TamperedError:
            return None  # The notary remembers it, and the next `sign` reports it.

    def report_tampering(self, reason: str) -> None:
        if reason in self._tampering:
            return
        self._tampering.add(reason)
        folder = self._database.folder
        self._metrics.tampering.labels("ledger").inc()
        log.error("the ledger was tampered with", cause=reason)
        summary = f"The ledger was tampered with: {reason}"
        data = {"path": str(folder), "rule": "tampering", "reason": reason}
        id = digest("ledger.tampered", folder, reason)
        self.alert(Alert(id, "ledger.tampered", self._clock.now(), 2, "ledger", summary, data))

    def _announce(self, record: records.Record, alert: Alert | None) -> None:
        metrics = self._metrics
        if alert:
            self._courier.wake()
        if isinstance(record, records.Decision | records.Stop):
            self.on_action()
        match record:
            case records.CommandRan():
                metrics.commands.labels(record.status).inc()
                metrics.opaque_commands.inc(record.opaque)
            case records.ClaimJudged():
                metrics.claims.labels(record.claim.verdict).inc()
            case records.Breach():
                metrics.breaches.labels(record.rule).inc()
            case records.Decision():
                self._decided(record)
            case records.Stop():
                metrics.stops.labels(record.result).inc()
                log.warning(_STOP_RESULTS[record.result], **record.members())
            case records.Swept():
                log.warning(_SWEEP_RESULTS[record.result], **record.members())
            case records.OrderGiven():
                metrics.orders.labels(record.order).inc()
                log.warning("order", **record.members())
            case records.Tamper() if alert:
                metrics.tampering.labels("transcript").inc()
                first = alert.data["evidence"][0]
                log.error("transcript tampered with", path=record.path, first=first)

    def _decided(self, decision: records.Decision) -> None:
        self._metrics.decisions.labels(decision.tier).inc()
        if decision.tier == 2:
            self._metrics.escalations.labels(decision.rule).inc()
        if decision.tier == 3 and decision.action != "stop":
            self._metrics.stops.labels(decision.action).inc()
        members = decision.members()
        shown = ("tier", "action", "run", "turn", "rule", "reason", "held", "path")
        write = log.info if decision.tier == 1 else log.warning
        write("decision", **{key: members[key] for key in shown if members[key] is not None})
