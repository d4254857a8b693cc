"""Recorded, then done: writes wait here until one transaction has made them all safe."""

import sqlite3
import time
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
import structlog

from monitor.alerts.alert import Alert
from monitor.alerts.courier import Courier
from monitor.core.errors import StoreError
from monitor.core.findings import digest
from monitor.ledger.checkpoints import Checkpoint, Signer, TamperedError, latest_checkpoint
from monitor.sidecar.metrics import Metrics
from monitor.sidecar.tracked import Tracked
from monitor.store.store import Store

log = structlog.get_logger()

# While the store fails, reading goes on until this many writes wait.
MAX_WAITING = 50_000
RETRY_SECONDS = 1.0

Action = Callable[[], object]


class Journal:
    def __init__(
        self, store: Store, signer: Signer, courier: Courier, metrics: Metrics, owner: str
    ) -> None:
        self.store = store
        self.owner = owner
        self._signer = signer
        self._courier = courier
        self._metrics = metrics
        self._writes: list[Action] = []
        self._effects: list[Action] = []
        self._touched: dict[str, Tracked] = {}
        self._failed_at: float | None = None
        self._chain_broken = False

    @property
    def full(self) -> bool:
        return len(self._writes) >= MAX_WAITING

    def write(self, action: Action) -> None:
        self._writes.append(action)

    def touch(self, tracked: Tracked) -> None:
        self._touched[tracked.run.id] = tracked

    def unsaved(self, run: str) -> Tracked | None:
        return self._touched.get(run)

    def entry(
        self,
        kind: str,
        fields: Mapping[str, Any],
        *,
        key: str | None = None,
        alert: Alert | None = None,
        then: Action | None = None,
    ) -> None:
        """Chain an entry. Only if it is new is the alert sent, and `then` called."""

        def append() -> None:
            if self.store.ledger.append(kind, fields, key=key):
                if alert:
                    self._send(alert)
                if then:
                    self._effects.append(then)

        self._writes.append(append)

    def alert(self, alert: Alert) -> None:
        self._writes.append(lambda: self._send(alert))

    def sign(self) -> None:
        self._writes.append(self._checkpoint)

    def commit(self) -> bool:
        """Whether everything is safe now. If not, it all waits for the next call."""
        if self._writes or self._touched:
            if self._failed_at and time.monotonic() - self._failed_at < RETRY_SECONDS:
                return False
            try:
                self._write_all()
            except StoreError as error:
                self._effects.clear()
                self._metrics.errors.labels("store").inc()
                if self._failed_at is None:
                    log.error("cannot record; nothing is done until it can", cause=error)
                self._failed_at = time.monotonic()
                return False
        if self._failed_at is not None:
            log.info("recording again")
        effects, self._effects, self._failed_at = self._effects, [], None
        self._writes, self._touched = [], {}
        for effect in effects:
            effect()
        self._metrics.heartbeat.set_to_current_time()
        return True

    def _write_all(self) -> None:
        with self.store.transaction():
            for action in self._writes:
                self._attempt(action)
            for tracked in self._touched.values():
                self._attempt(lambda t=tracked: self.store.runs.put(self.owner, t.summary()))  # type: ignore[misc]

    def _attempt(self, action: Action) -> None:
        try:
            action()
        except (sqlite3.Error, StoreError):
            raise
        except Exception:  # one odd record must not block everything behind it
            self._metrics.errors.labels("internal").inc()
            log.exception("a record could not be stored")

    def _send(self, alert: Alert) -> None:
        if not alert.resolves and (signed := self._checkpoint()):
            alert = msgspec.structs.replace(
                alert, data=alert.data | {"checkpoint": msgspec.to_builtins(signed)}
            )
        self._courier.enqueue(alert)

    def _checkpoint(self) -> Checkpoint | None:
        if self._chain_broken:
            return None
        try:
            return latest_checkpoint(self.store, self._signer)
        except TamperedError as error:
            reason = str(error)

        def report() -> None:
            if not self._chain_broken:
                self._chain_broken = True
                self._metrics.tampering.labels("ledger").inc()
                log.error("the ledger was tampered with, and is no longer signed", cause=reason)

        summary = f"The ledger was tampered with: {reason}"
        data = {"path": str(self.store.folder), "rule": "tampering", "reason": reason}
        id = digest("ledger.tampered", self.store.folder, reason)
        self._courier.enqueue(Alert(id, "ledger.tampered", time.time(), 2, "ledger", summary, data))
        self._effects.append(report)
        return None
