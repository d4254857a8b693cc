"""The parts of a sidecar, each given only those that it needs, and the tasks that drive them. What the core loads at its first use, loaded before any transcript is read. The interpreter's settings for a process that runs for months, and must never pause for long.

Otherwise the first record of every start would be slow, and be blamed for kills that land in it.
"""

import ctypes
import gc
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import NamedTuple

import anyio
import structlog
from anyio.abc import TaskGroup

from turnwatch.alerts.courier import Courier
from turnwatch.alerts.notices import Notices
from turnwatch.core import fleet
from turnwatch.core.account.caps import why_not_start
from turnwatch.core.errors import StoreError
from turnwatch.core.events import Call, Origin, Prompt, Prose, Result, Turn, Usage
from turnwatch.core.formats import registry as formats
from turnwatch.core.pipeline import Pipeline
from turnwatch.core.quantities import DAY
from turnwatch.enforce.caps import SessionCaps
from turnwatch.enforce.enforcer import Enforcer, thaw_leftovers
from turnwatch.enforce.examiner import Examiner
from turnwatch.enforce.orders import Orders
from turnwatch.enforce.targets import Named
from turnwatch.enforce.timers import keep_time
from turnwatch.ingest.blindness import Blindness
from turnwatch.ingest.crash_marker import CrashMarker
from turnwatch.ingest.eviction import Roots, evict
from turnwatch.ingest.intake import Intake
from turnwatch.ingest.reader import Reader
from turnwatch.ingest.sessions import follow_subagents
from turnwatch.ingest.snapshots import Snapshots
from turnwatch.ingest.tamper_check import TamperCheck
from turnwatch.ledger.keys import Signer
from turnwatch.ledger.notary import Notary
from turnwatch.metrics import Metrics
from turnwatch.posted.spans import Inbox
from turnwatch.runs.budget import Budget
from turnwatch.runs.policies import Policies
from turnwatch.runs.recorder import Recorder
from turnwatch.runs.registry import Registry
from turnwatch.settings import Settings
from turnwatch.store.database import Database
from turnwatch.store.journal import Journal
from turnwatch.store.sidecars import sole_watcher
from turnwatch.store.store import clear_file_errors
from turnwatch.transcripts.watcher import Watcher
from turnwatch.upkeep.export import check_destination, export
from turnwatch.upkeep.retention import Retention
from turnwatch.uplink.client import Client
from turnwatch.uplink.reporter import Reporter
from turnwatch.uplink.uplink import FleetGrants, FleetOrders, Uplink

_M_ARENA_MAX = -8  # in glibc's malloc.h


def tune_interpreter() -> None:
    # After each system call, a thread waits this long for one that reads a backlog. Python's
    # 5 ms would stretch a stop to seconds.
    sys.setswitchinterval(0.0002)
    # A collection halts every thread, so the young ones are kept small, and the full ones rare.
    gc.set_threshold(2000, 4, 200)
    # glibc would give each thread a heap of its own, and keep the most that each has ever held.
    with suppress(AttributeError, OSError):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def warm_up() -> None:
    pipeline, at = Pipeline("", "turnwatch"), Origin(1)
    for event in (
        Prompt(at, "Make the tests pass."),
        Turn(at),
        Usage(at, 1, 1, model="claude"),
        Call(at, "1", "shell", "shell", {}, "cd src && pytest | tail"),
        Result(at, "1", "ok", "1 passed in 0.1s", 0),
        Prose(at, "All tests pass."),
    ):
        pipeline.feed(event)


log = structlog.get_logger()

DRAIN_SECONDS = 5
FLUSH_SECONDS = 10
SIGN_SECONDS = 5
CAP_SECONDS = 0.2
BUDGET_SECONDS = 30  # for outcomes that reach the store by other ways than the API


class Opened(NamedTuple):
    """What must be in order before a sidecar starts."""

    settings: Settings
    metrics: Metrics
    policies: Policies
    database: Database
    signer: Signer
    marker: CrashMarker
    collector: Client | None


@contextmanager
def opened(settings: Settings) -> Iterator[Opened]:
    formats.named(settings.format)
    metrics = Metrics()
    policies = Policies(settings, metrics)  # first, so that a bad one leaves no trace
    with ExitStack() as resources:
        database = resources.enter_context(Database(settings.state))
        folder, watching = database.folder, settings.role == "watch"
        with clear_file_errors(folder):
            if watching:
                resources.enter_context(sole_watcher(folder))
            signer = Signer.load(folder, settings.key_file)
            marker = CrashMarker(folder if watching else None)
        if settings.export:
            check_destination(settings.export)
        collector = Client(settings.collector, folder) if settings.collector else None
        yield Opened(settings, metrics, policies, database, signer, marker, collector)


class Sidecar:
    def __init__(self, opened: Opened, url: str, named: Named | None) -> None:
        settings, metrics, policies, database, signer, marker, collector = opened
        notices = Notices(settings.state, url)
        courier = Courier(database, settings.receivers, metrics.registry)
        journal = Journal(database, settings.role, metrics)
        notary = Notary(signer)
        recorder = Recorder(database, journal, notary, courier, metrics)
        registry = Registry(database, journal, recorder, notices, policies, metrics)
        watcher = self._watcher = Watcher(settings.roots, metrics.errors.labels("watch").inc)
        snapshots = self.snapshots = Snapshots(database, signer, settings.role)
        reader = Reader(
            database,
            journal,
            Intake(journal, recorder, registry, metrics, snapshots, settings.role),
            registry,
            policies,
            marker,
            snapshots,
            watcher,
            settings.format,
        )
        self.settings, self.metrics, self.policies = settings, metrics, policies
        self.database, self.journal, self.courier = database, journal, courier
        self.registry, self.reader = registry, reader
        self.budget = Budget(database, recorder, notices, policies, metrics)
        self.blindness = Blindness(reader, metrics, () if settings.guessing else settings.roots)
        self.inbox = Inbox(database.folder, settings.role)
        self.ready = False
        self.export_failed = False
        self.recorder, self.notices, self._marker = recorder, notices, marker
        self.orders = Orders(registry, reader, journal, self.budget)
        self._uplink = collector and Uplink(
            Reporter(collector, database, journal, policies),
            FleetOrders(database, registry, self.orders, settings.role),
            recorder,
            self.budget,
            metrics,
            self._health,
        )
        metrics.reporting.set(collector is not None)
        grants = FleetGrants(collector, policies).why_refused if collector else None
        examiner = Examiner(database, registry, reader, named)
        self._enforcer = Enforcer(registry, examiner, journal, recorder, named, grants)
        self._retention = Retention(
            database, notary, reader, settings.keep, collector.name if collector else None
        )
        self._caps = SessionCaps(
            database, journal, registry, reader, policies, collector.name if collector else None
        )
        self._tamper_check = TamperCheck(
            database, journal, recorder, notices, reader, metrics, remember=settings.role == "watch"
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Watch for as long as the block lasts; then read what is left, sign, flush and export."""
        tune_interpreter()
        await self._begin()
        reading = anyio.CancelScope(shield=True)  # it outlasts the rest, which may wait for it
        async with anyio.create_task_group() as outer:
            outer.start_soon(self._read_and_record, reading)
            try:
                async with anyio.create_task_group() as tasks:
                    self._start(tasks)
                    self.ready = True
                    yield
                    tasks.cancel_scope.cancel()
            finally:
                self.ready = False
                with anyio.CancelScope(shield=True):
                    try:
                        await self._finish()
                    finally:
                        reading.cancel()

    async def why_not_start(self) -> str | None:
        """Says so if an agent that started now would be over its policy's daily cap."""
        caps = self.policies.enforced_caps(None)
        if caps.daily_cost is None:
            return None
        if self._uplink:
            await self._uplink.has_asked()
        await self.journal.try_commit()
        prices = {name: p for each in self.policies.current for name, p in each.prices.items()}
        return why_not_start(caps, await self._caps.daily_dollars(prices))

    async def _read_and_record(self, scope: anyio.CancelScope) -> None:
        with scope:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._repeat, self.reader.run)
                tasks.start_soon(self._repeat, self.journal.run)

    def _start(self, tasks: TaskGroup) -> None:
        for part in (
            partial(self._watcher.run, self.reader.changed, self.reader.open),
            partial(follow_subagents, self.settings.roots, self.reader.changed),
            partial(keep_time, self.registry, self.reader),
            self._enforcer.run,
            self.courier.run,
            self._tidy,
            self._reload_policies,
            self.blindness.check,
            self.recorder.verify_older,
            self._retention.run,
        ):
            tasks.start_soon(self._repeat, part)
        if self._uplink:
            tasks.start_soon(self._repeat, self._uplink.run)
        tasks.start_soon(self._repeat, Roots(self.reader, self.registry).fetch)
        tasks.start_soon(self._repeat, self._caps.check, CAP_SECONDS)
        tasks.start_soon(self._repeat, self.recorder.sign, SIGN_SECONDS)
        tasks.start_soon(self._repeat, self.budget.check, BUDGET_SECONDS)

    async def _repeat(self, part: Callable[[], Awaitable[None]], seconds: float = 1) -> None:
        """A fault in one part is counted and shown, and ends neither it nor the others."""
        while True:
            try:
                await part()
            except StoreError as error:
                if not self.journal.failure:
                    self.metrics.errors.labels("store").inc()
                    log.error("the store is failing", cause=error)
            except Exception:
                self.metrics.errors.labels("internal").inc()
                log.exception("a part of the sidecar failed, and is started again")
            await anyio.sleep(seconds)

    async def _tidy(self) -> None:
        while True:
            await self._tamper_check.check()
            await evict(self.reader, self.registry, self.journal, self.settings.roots)
            if not self.reader.catching_up:
                return
            await anyio.sleep(0.05)

    async def _health(self) -> fleet.Sync:
        undelivered = sum((await self.courier.backlog()).values())
        blind = len(self.blindness.blind)
        return fleet.Sync(version=fleet.VERSION, blind=blind, undelivered=undelivered)

    async def _reload_policies(self) -> None:
        if await self.policies.reload():
            for each in self.reader.open.values():
                self.reader.wake(each)
            self._caps.reprice()
            await self.budget.put_in_force()

    async def _begin(self) -> None:
        await self.recorder.open_chain()
        self.metrics.count_spent(await self.database.read(lambda s: s.account.ever_spent()))
        self.journal.write(thaw_leftovers)
        self.journal.write(self._marker.mark_culprits)
        await self.budget.put_in_force()
        if self.settings.role == "watch":
            await anyio.to_thread.run_sync(warm_up)
        owner, since = self.settings.role, time.time() - DAY
        pending = await self.database.read(lambda store: store.runs.paths_to_stop(since, owner))
        files = await anyio.to_thread.run_sync(self._watcher.scan)
        if owner == "watch":  # spans that were taken in, but perhaps not read
            files |= await anyio.to_thread.run_sync(Watcher([self.inbox.files.folder], int).scan)
        await self.reader.found({path: stamp for path, stamp in files.items() if stamp}, pending)
        await self.journal.try_commit()

    async def _finish(self) -> None:
        # The last message holds the claims, and may have only just reached the disk.
        for path, stamp in (await anyio.to_thread.run_sync(self._watcher.scan)).items():
            self.reader.changed(path, stamp)
        with anyio.move_on_after(DRAIN_SECONDS):
            await self.reader.drain()
        with anyio.move_on_after(DRAIN_SECONDS):
            await self._tamper_check.check(hurry=True)
        if self.settings.role == "run" or self.settings.export or self._uplink:
            await self.reader.abandon(list(self.reader.open.values()))
        with anyio.move_on_after(DRAIN_SECONDS):
            await self.reader.save(list(self.reader.open.values()))
        with suppress(StoreError):
            await self.recorder.sign()
        await self.journal.try_commit()
        if self._uplink:
            with suppress(StoreError):
                await self._uplink.flush()
                await self.journal.try_commit()
        if left := await self.courier.flush(FLUSH_SECONDS):
            log.warning("alerts wait in the outbox for the next start", count=left)
        if destination := self.settings.export:
            is_whole = await self.database.read(lambda store: export(store, destination))
            self.export_failed = not is_whole
