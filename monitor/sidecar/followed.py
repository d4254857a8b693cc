"""One transcript in memory: its follower, its pipeline and its runs."""

import time
from collections.abc import Sequence
from pathlib import Path

import structlog

from monitor.core.audit.records import Claim
from monitor.core.events import Event, Origin, Skipped, Turn, Usage
from monitor.core.findings import Finding
from monitor.core.pipeline import Pipeline
from monitor.core.run import Run
from monitor.sidecar.breadcrumb import Breadcrumb
from monitor.sidecar.context import Context
from monitor.sidecar.recorder import Recorder
from monitor.sidecar.tracked import Tracked, shown
from monitor.store.cursors import Cursor
from monitor.tail.follower import Batch, Follower
from monitor.tail.stamps import Stamp

log = structlog.get_logger()

# A record older than this is history, however it reached the disk.
LIVE_SECONDS = 300


class Followed:
    def __init__(
        self, context: Context, recorder: Recorder, path: Path, stamp: Stamp, *, history: bool
    ) -> None:
        self.path = path
        self.stamp = stamp
        self.follower = Follower(path, format=context.settings.format, history=history)
        self.runs: dict[str, Tracked] = {}
        self.changed_at: float | None = None  # monotonic; None if not since it was found
        self.opened_at = self.settled_at = time.monotonic()
        self.more = True
        self.gone = False
        self.failure: str | None = None
        self._context = context
        self._recorder = recorder
        self._pipeline: Pipeline | None = None
        known = context.store.cursors.get(path)
        self.cursor = known or Cursor()
        self.suspect = known is not None  # it changed while nobody was reading it
        self._fatal = context.store.cursors.fatal_lines(path, self.cursor.generation)
        self._seen_lines = self.cursor.lines
        self._lines = 0
        self._replaced = False
        self._source: dict[str, object] = {}
        self._latest: dict[str, Tracked] = {}  # by agent
        self._touched: set[Tracked] = set()

    @property
    def position(self) -> Cursor:
        return Cursor("", self.cursor.opening, self.cursor.generation, self._lines)

    def read(self, breadcrumb: Breadcrumb) -> None:
        """Put one batch through the core, and queue what it finds."""
        if 0 in self._fatal:
            raise OSError("reading it ended an earlier sidecar")
        breadcrumb.enter(self.path, self.cursor.generation)
        try:
            batch = self.follower.poll()
            if batch.restarted:
                self._restart(batch)
            self._feed(batch, breadcrumb)
        finally:
            breadcrumb.leave()
        self.more, self.gone = batch.more, batch.gone
        if self._pipeline and not batch.more:  # it may have been cut back
            self._seen_lines = min(self._seen_lines, self._lines)
        for tracked in self.runs.values():
            tracked.behind = batch.more
        touched, self._touched = self._touched, set()
        for tracked in sorted(touched, key=lambda t: t.run.number):
            self._recorder.progressed(tracked)
            if tracked.run.closed:
                self._drop(tracked)

    def latest(self, agent: str) -> Tracked | None:
        return self._latest.get(agent)

    def judge(self, words: str) -> Sequence[Claim]:
        return self._pipeline.judge(words) if self._pipeline else ()

    def adopt_policies(self) -> None:
        if self._pipeline:
            self._pipeline.adopt(self._context.policies.current)

    def abandon(self) -> None:
        """No more is expected, so the commands that wait for a result are chained without."""
        for finding in self._pipeline.abandon() if self._pipeline else ():
            self._record(finding)

    def close_runs(self) -> None:
        """The transcript is gone or replaced, so its runs can go no further."""
        self.abandon()
        for tracked in self.runs.values():
            tracked.run.closed = True
            self._recorder.progressed(tracked)

    def release(self) -> None:
        """Let go of the runs. What is known of them is in the store."""
        for tracked in list(self.runs.values()):
            self._drop(tracked)
        self._pipeline, self._latest, self._lines = None, {}, 0

    def _restart(self, batch: Batch) -> None:
        self.suspect = True
        self._replaced |= batch.restarted == "replaced"
        self._seen_lines = max(self._seen_lines, self._lines)
        if self._replaced:
            self.close_runs()
        self.release()

    def _begin(self) -> Pipeline:
        assert self.follower.format
        opening, generation = self.follower.opening, self.cursor.generation
        if self.cursor != Cursor() and (self._replaced or opening != self.cursor.opening):
            generation, self._seen_lines, self._fatal = generation + 1, 0, frozenset()
        self._replaced = False
        cursor = self.cursor = Cursor("", opening, generation, self._seen_lines)
        self._context.journal.write(lambda: self._context.store.cursors.put(self.path, cursor))
        format = self.follower.format.name
        self._source = {"path": shown(self.path), "format": format, "generation": generation}
        policies = self._context.policies.current
        return Pipeline(str(self.path), format, policies, self._meet, generation=generation)

    def _feed(self, batch: Batch, breadcrumb: Breadcrumb) -> None:
        if self.follower.format is None or not batch.events:
            return
        pipeline = self._pipeline = self._pipeline or self._begin()
        now, moment = time.time(), time.monotonic()
        for event in batch.events:
            at = event.at
            breadcrumb.at(at.line)
            self._lines = max(self._lines, at.line)
            written = at.time or self.stamp.mtime_ns / 1e9
            recent = now - written < LIVE_SECONDS
            live = recent and not batch.history and at.line > self._seen_lines
            before = self._latest.get(at.agent)
            findings = self._find(pipeline, event, live)
            if tracked := self._latest.get(at.agent):
                self._touched.update((tracked, before or tracked))
                if live:
                    tracked.live_at, tracked.updated = moment, now
                    self._spend(event)
                else:
                    tracked.updated = max(tracked.updated, min(written, now))
            for finding in findings:
                if not isinstance(finding, Skipped) or at.line > self._seen_lines:
                    self._record(finding)

    def _find(self, pipeline: Pipeline, event: Event, live: bool) -> list[Finding]:
        if event.at.line not in self._fatal:
            try:
                return pipeline.feed(event, live)
            except Exception:  # one bad transcript harms no other
                self._context.metrics.errors.labels("internal").inc()
                log.exception("a record was skipped", path=self.path, line=event.at.line)
        return pipeline.feed(Skipped(Origin(event.at.line), "it crashed the sidecar"), live)

    def _spend(self, event: Event) -> None:
        spent = self._context.spent[str(self._source["format"])]
        if isinstance(event, Turn) and not event.at.agent:
            spent["turns"] += 1
        elif isinstance(event, Usage):
            spent["tokens"] += event.input_tokens + event.output_tokens

    def _record(self, finding: Finding) -> None:
        tracked = None if isinstance(finding, Skipped) else self.runs.get(finding.run)
        self._recorder.record(finding, self._source, tracked)

    def _meet(self, run: Run) -> None:
        self.runs[run.id] = self._latest[run.facts.agent] = self._recorder.meet(run, self.path)
        # A new root run has closed the subagents of the last.
        self._touched.update(each for each in self.runs.values() if each.run.closed)

    def _drop(self, tracked: Tracked) -> None:
        run = tracked.run
        for held, key in (
            (self.runs, run.id),
            (self._context.runs, run.id),
            (self._latest, run.facts.agent),
        ):
            if held.get(key) is tracked:
                del held[key]
        if not run.closed:
            self._context.condemned.discard(tracked)
