"""The task group that joins the parts."""

import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from typing import Self

import anyio
import structlog

from monitor.alerts.courier import Courier
from monitor.core.formats.registry import named
from monitor.ledger.checkpoints import Signer
from monitor.sidecar.alerts import Alerts
from monitor.sidecar.budget import Budget
from monitor.sidecar.context import Context
from monitor.sidecar.enforcer import Enforcer
from monitor.sidecar.export import check_destination, export
from monitor.sidecar.hooks import Hooks
from monitor.sidecar.intake import Intake
from monitor.sidecar.journal import Journal
from monitor.sidecar.metrics import Metrics
from monitor.sidecar.orders import Orders
from monitor.sidecar.patrol import Patrol
from monitor.sidecar.policies import Policies
from monitor.sidecar.presence import sole_watcher
from monitor.sidecar.recorder import Recorder
from monitor.sidecar.settings import Settings
from monitor.sidecar.settling import Settling
from monitor.store.store import Store, clear_file_errors
from monitor.tail.watcher import Watcher

log = structlog.get_logger()

DRAIN_SECONDS = 5
FLUSH_SECONDS = 10
DAY = 86_400


class Sidecar:
    def __init__(self, settings: Settings) -> None:
        named(settings.format)
        metrics = Metrics()
        policies = Policies(settings, metrics)  # first, so that a bad one leaves no trace
        with ExitStack() as resources:
            store = resources.enter_context(Store(settings.state))
            with clear_file_errors(store.folder), store.clear_errors():
                if settings.role == "watch":
                    resources.enter_context(sole_watcher(store.folder))
                signer = Signer.load(store.folder, settings.key_file)
                self.courier = Courier(store, settings.receivers, metrics.registry)
                journal = Journal(store, signer, self.courier, metrics, settings.role)
                self.context = Context(
                    settings, store, journal, metrics, policies, Alerts(settings)
                )
                recorder = self.recorder = Recorder(self.context)
                self.intake = Intake(self.context, recorder)
                self.enforcer = Enforcer(self.context, recorder)
                self.enforcer.thaw_leftovers()
            if settings.export:
                check_destination(settings.export)
            self._resources = resources.pop_all()
        self._budget = Budget(self.context)
        self._settling = Settling(self.context, self.intake)
        self.patrol = Patrol(self.context, recorder, self.intake, self.enforcer, self._budget)
        self.orders = Orders(self.context, recorder, self.intake, self.enforcer, self._budget)
        self.hooks = Hooks(self.context, self.intake, self.enforcer)
        self.intake.on_commit = self.enforcer.wake
        self.public_key = signer.public_key
        self.ready = False
        self._watcher = Watcher(settings.roots, metrics.errors.labels("watch").inc)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Watch for as long as the block lasts; then read what is left, sign, flush and export."""
        # A thread that reads /proc or scans folders waits this long after each system call while
        # a backlog is read. Python's 5 ms would stretch a stop to seconds.
        sys.setswitchinterval(0.0002)
        self._begin()
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._keep_up, partial(self._watcher.run, self.intake.changed))
                for part in (self.intake, self.enforcer, self._settling, self.patrol, self.courier):
                    tasks.start_soon(self._keep_up, part.run)
                self.ready = True
                yield
                tasks.cancel_scope.cancel()
        finally:
            self.ready = False
            with anyio.CancelScope(shield=True):
                await self._finish()

    async def _keep_up(self, part: Callable[[], Awaitable[None]]) -> None:
        """A fault in one part is counted and shown, and ends neither it nor the others."""
        while True:
            try:
                await part()
            except Exception:
                self.context.metrics.errors.labels("internal").inc()
                log.exception("a part of the sidecar failed, and is started again")
            await anyio.sleep(1)

    def _begin(self) -> None:
        context = self.context
        context.journal.sign()
        self._budget.check()
        self.patrol.record_policies()
        with context.store.clear_errors():
            recent = context.store.runs.since(time.time() - DAY, context.journal.owner)
            pending = {run.path for run in recent if run.ladder.deadline}
            files = {path: stamp for path, stamp in self._watcher.scan().items() if stamp}
            self.intake.found(files, pending)
        context.journal.commit()

    async def _finish(self) -> None:
        # The last message holds the claims, and may have only just reached the disk.
        for path, stamp in self._watcher.scan().items():
            self.intake.changed(path, stamp)
        until = time.monotonic() + DRAIN_SECONDS
        while self.intake.has_news and time.monotonic() < until:
            self.intake.step()
        with anyio.move_on_after(DRAIN_SECONDS):
            for followed in list(self.intake.unsettled):
                if not followed.more:
                    await self._settling.settle(followed)
        if self.context.settings.role == "run" or self.context.settings.export:
            for followed in self.intake.followed.values():
                followed.abandon()
        self.context.journal.sign()
        self.context.journal.commit()
        if left := await self.courier.flush(FLUSH_SECONDS):
            log.warning("alerts wait in the outbox for the next start", count=left)
        if self.context.settings.export:
            export(self.context.store, self.context.settings.export)
