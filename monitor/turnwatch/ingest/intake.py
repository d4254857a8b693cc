"""Passes the result of each read on to the ledger, the registry, the store and the metrics."""

import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import structlog

from turnwatch.core.account.responses import Account
from turnwatch.core.errors import StoreError
from turnwatch.core.findings import Look
from turnwatch.core.lifecycle.inputs import Lost, TimePassed
from turnwatch.ingest.snapshots import Snapshots
from turnwatch.ingest.transcript import Transcript
from turnwatch.ingest.update import ForLedger, ForRun, RunFound, Update
from turnwatch.metrics import Metrics
from turnwatch.runs.recorder import Recorder
from turnwatch.runs.registry import Registry
from turnwatch.store.cursors import Cursor, SealedSnapshot
from turnwatch.store.journal import Journal
from turnwatch.store.store import Store
from turnwatch.transcripts.stamps import Stamp

log = structlog.get_logger()


@dataclass(slots=True, eq=False)
class OpenTranscript:
    path: Path
    transcript: Transcript
    stamp: Stamp
    opened_at: float  # by the monotonic clock
    checked_at: float  # for tampering, by the monotonic clock
    last: Update = field(default_factory=lambda: Update(more=True))
    runs: set[str] = field(default_factory=set)
    # The file of these runs is gone. They are not lost yet, since it may only have moved.
    missing: list[str] = field(default_factory=list)
    failure: str | None = None
    is_output: bool = False
    # These are by the monotonic clock.
    changed_at: float | None = None  # It is None until the file changes.
    read_up_to: float = 0.0  # All that was written before this has been read.
    # An unchecked transcript awaits the check for tampering.
    unchecked: bool = False
    suspect: bool = False  # It may differ from what the ledger has.


class Intake:
    def __init__(
        self,
        journal: Journal,
        recorder: Recorder,
        registry: Registry,
        metrics: Metrics,
        snapshots: Snapshots,
        owner: str,
    ) -> None:
        self.child_account = Account()  # It holds the responses of `run`'s child.
        self._journal = journal
        self._recorder = recorder
        self._registry = registry
        self._metrics = metrics
        self._snapshots = snapshots
        self._owner = owner

    def absorb(self, each: OpenTranscript, update: Update) -> None:
        each.last, each.failure, each.unchecked = update, None, True
        each.suspect |= update.rewritten
        if not update.gone:
            self.give_up_missing(each)
        self.pass_on(each, update)
        if update.more:
            return
        each.read_up_to = update.began
        for run in self.runs_of(each):
            self._registry.apply(run, TimePassed())
        if each.changed_at is not None:
            # The lag is measured from the file's own time, so it needs the system's clock.
            written = each.stamp.mtime_ns / 1e9
            lag = self._metrics.lag
            self._journal.after_commit(lambda: lag.observe(max(0, time.time() - written)))

    def pass_on(self, each: OpenTranscript, update: Update) -> None:
        registry, metrics = self._registry, self._metrics
        for news in update.news:
            match news:
                case ForLedger():
                    self._recorder.record(news.record, entry=news.entry)
                case Look():
                    self._journal.write(partial(_save_look, self._owner, news))
                    if each.changed_at is not None and news.reading.tool_entropy is not None:
                        metrics.entropy.observe(news.reading.tool_entropy)
                case ForRun(input=Lost()) if update.gone:
                    each.missing.append(news.run)
                case ForRun() if registry.path_of(news.run) == each.path:  # It may have moved.
                    registry.apply(news.run, news.input)
                case RunFound():
                    registry.add(news.identity, news.run, each.path)
                    each.runs.add(news.run.id)
                case Cursor():
                    self._journal.write(partial(_save_cursor, each.path, news))
                case SealedSnapshot():
                    self._journal.write(partial(self._snapshots.save, each.path, news))
        update.news = []
        if update.skipped or update.faults:
            metrics.skipped_lines.inc(update.skipped)
            metrics.errors.labels("internal").inc(update.faults)
        if responses := list(update.responses.values()):
            self._journal.write(lambda store: store.account.add(responses))
        for id, response in update.own.items():
            if response:
                self.child_account.add(response)
            else:
                self.child_account.remove(id)
        update.responses, update.own = {}, {}

    def failed(self, each: OpenTranscript, error: Exception) -> None:
        expected = isinstance(error, OSError | StoreError)
        cause = getattr(error, "strerror", None) or str(error)
        self._metrics.errors.labels("read" if expected else "internal").inc()
        if cause != each.failure:
            log.error("cannot read", path=each.path, cause=cause, exc_info=not expected and error)
        each.failure, each.last.more = cause, False

    def give_up_missing(self, each: OpenTranscript) -> None:
        while each.missing:
            if self._registry.path_of(run := each.missing.pop()) == each.path:
                self._registry.apply(run, Lost())

    def runs_of(self, each: OpenTranscript) -> list[str]:
        each.runs = {run for run in each.runs if self._registry.path_of(run) == each.path}
        return list(each.runs)


def _save_look(owner: str, look: Look, store: Store) -> None:
    store.runs.add_look(owner, look)


def _save_cursor(path: Path, cursor: Cursor, store: Store) -> None:
    store.cursors.put(path, cursor)
