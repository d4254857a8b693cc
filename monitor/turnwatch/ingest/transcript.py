"""Turns one transcript's bytes into news for the registry and the ledger, in a worker thread."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import copy_context
from functools import partial
from pathlib import Path

import structlog
from msgspec.structs import replace

from turnwatch.clock import Clock
from turnwatch.core.account.responses import Response
from turnwatch.core.audit.records import Claim
from turnwatch.core.errors import StoreError
from turnwatch.core.events import Event, Origin, Prompt, Rewind, Skipped
from turnwatch.core.findings import Finding
from turnwatch.core.formats.translator import FATAL, MAY_DECODE
from turnwatch.core.policy.schema import Policy
from turnwatch.core.records import AboutRun
from turnwatch.core.run import Run
from turnwatch.core.timelines import Timelines
from turnwatch.ingest.crash_marker import CrashMarker
from turnwatch.ingest.liveness import LIVE_SECONDS, Liveness, OwnResponses, RereadLane
from turnwatch.ingest.open_runs import OpenRuns
from turnwatch.ingest.sessions import SessionFiles
from turnwatch.ingest.snapshots import BYTES_A_LINE, Snapshot, Snapshots, is_due
from turnwatch.ingest.update import Update, in_portions
from turnwatch.ledger.crosscheck import crosscheck
from turnwatch.posted.tasks import FOLDER as TASKS
from turnwatch.runs.registry import RunIdentity
from turnwatch.store.cursors import Cursor
from turnwatch.store.database import Database
from turnwatch.transcripts.file_pipeline import FilePipeline
from turnwatch.transcripts.follower import Batch, Bookmark, Follower

log = structlog.get_logger()


class Transcript:
    def __init__(
        self,
        follower: Follower,
        database: Database,
        marker: CrashMarker,
        snapshots: Snapshots | None,
        identify: Callable[[Run, Path], RunIdentity],
        session_files: SessionFiles,
        not_before: float | None,
        clock: Clock,
    ) -> None:
        """Only `run` gives `not_before`. What `watch` has already read is still new to it."""
        self._follower = follower
        self._clock = clock
        self._database = database
        self._marker = marker
        self._snapshots = snapshots
        self._saved = 0  # Its last snapshot holds this much of the reading.
        self._is_whole = True  # No batch was lost to an error.
        self._timelines = Timelines()
        self._session_files = session_files
        self._not_before = not_before
        self._liveness = Liveness(not_before, 0)
        self._own = None if not_before is None else OwnResponses(not_before)
        self._session: str | None = None
        self._is_duplicate = False  # It is a stream, and its session's file is followed too.
        self._seen = 0  # So many lines were read before, and cannot be live again.
        self._lock = threading.Lock()
        self._pipeline: FilePipeline | None = None
        self._policies: Sequence[Policy] = ()
        self._runs = OpenRuns(follower.path, identify, clock)
        self._lanes: dict[str, RereadLane] = {}
        self._cursor: Cursor | None = None
        self._fatal: frozenset[tuple[str, int]] = frozenset()
        self._update = Update()  # What a failed read found goes out with the next.
        self._portions: deque[Update] = deque()
        self._began = 0.0  # Its latest read began then, by the monotonic clock.
        self._read_at = 0.0  # It was last read to its end then.
        self._lines = 0
        self._replaced = False
        self._ended_live = False  # If so, a call that is never answered was live too.

    def read(self, policies: Sequence[Policy]) -> Update:
        """Put one batch through the core. This may raise OSError or StoreError."""
        with self._lock:
            if not self._portions:
                self._read(policies, self._update)
                self._portions, self._update = deque(in_portions(self._update)), Update()
            return self._portions.popleft()

    def abandon(self, idle_at: float) -> Update:
        """Chain the commands that still wait for a result, since no more is expected."""
        update = Update()
        with self._lock:
            if self._began < idle_at:  # Otherwise more has come after all.
                self._abandon(update)
        return update

    def save(self) -> Update:
        """Snapshot a long transcript before it leaves memory."""
        update = Update()
        with self._lock:
            if not (self._portions or self._update.news):
                self._save(update, leaving=True)
        return update

    def contradiction(self, last_words: str) -> Claim | None:
        with self._lock:
            return self._pipeline.contradiction(last_words) if self._pipeline else None

    def is_unchanged(self) -> bool:
        """Tell whether all that was read is unchanged. If not, the next read starts over."""
        return self._follower.verify()

    def _read(self, policies: Sequence[Policy], update: Update) -> None:
        follower = self._follower
        self._began = update.began = self._clock.monotonic()
        self._adopt(policies)
        self._cursor = self._cursor or self._load_cursor(update)
        with self._marker.reading(follower.path) as mark:
            may_read, context = partial(self._may_read, mark), copy_context()
            context.run(MAY_DECODE.set, may_read)
            polled_at, batch = self._clock.now(), context.run(follower.poll)
            mark("", 0)
            if batch.restarted or batch.gone:
                self._start_over(batch, update)
            was_whole, self._is_whole = self._is_whole, False
            try:
                self._feed(batch, update, partial(may_read, follower.opening))
            except StoreError:
                follower.read_again()  # Otherwise the rest of the batch would be lost.
                raise
        self._report(batch, update)
        self._is_whole = was_whole
        self._save(update)
        self._read_at = self._read_at if batch.more else polled_at

    def _may_read(self, mark: Callable[[str, int], None], opening: str, line: int) -> bool:
        """Tell whether this record crashed no earlier sidecar. If so, mark it as being read."""
        is_fatal = (opening, line) in self._fatal
        mark(opening, 0 if is_fatal else line)
        return not is_fatal

    def _load_cursor(self, update: Update) -> Cursor:
        path = self._follower.path
        with self._database.reader() as store:
            known = store.cursors.get(path)
            self._fatal = store.cursors.fatal_records(path)
        opened = self._snapshots.open(path, known) if self._snapshots and known else None
        cursor, update.rewritten = known or Cursor(), known is not None
        self._seen = cursor.lines if self._not_before is None else 0
        if opened and self._resume(opened.snapshot, update):
            # A stamp shows that it agreed with the ledger, and the snapshot that it is unchanged.
            update.rewritten = not (cursor.stamp and opened.is_all)
            update.news += [replace(cursor, stamp="")] * update.rewritten
        return cursor

    def _resume(self, saved: Snapshot, update: Update) -> bool:
        is_same_policy = list(saved.policies) == list(self._policies)
        if not (is_same_policy and self._follower.resume(saved.bookmark)):
            return False
        self._pipeline, self._lanes = saved.pipeline, saved.lanes
        self._timelines, self._lines = saved.timelines, saved.lines
        self._saved = self._work(saved.bookmark)
        self._liveness = Liveness(self._not_before, self._seen)
        self._liveness.begin_read(self._clock.monotonic(), history=self._follower.is_in_history)
        self._runs.has_lanes = bool(saved.lanes)
        self._runs.resume(saved.pipeline, saved.runs, update)
        return True

    def _save(self, update: Update, *, leaving: bool = False) -> None:
        bookmark = self._follower.bookmark
        if not (self._snapshots and bookmark and self._pipeline and self._cursor):
            return
        work, modified = self._work(bookmark), self._follower.modified
        if not is_due(work, self._saved, modified, behind=update.more, leaving=leaving):
            update.unsaved = is_due(work, self._saved, modified, behind=False, leaving=True)
            return
        if self._is_duplicate or not self._is_whole or (places := self._runs.places) is None:
            return  # The store lacks some of what was read.
        snapshot = Snapshot(
            bookmark=bookmark,
            policies=self._policies,
            pipeline=self._pipeline,
            lanes=self._lanes,
            timelines=self._timelines,
            lines=self._lines,
            runs=places,
        )
        self._saved = work
        try:
            update.news.append(self._snapshots.seal(snapshot, self._cursor))
        except Exception:  # What was read must be passed on all the same.
            update.faults += 1
            log.exception("its reading could not be saved", path=self._follower.path)

    def _work(self, bookmark: Bookmark) -> int:
        return self._lines + bookmark.source.position // BYTES_A_LINE

    def _adopt(self, policies: Sequence[Policy]) -> None:
        if policies is not self._policies and self._pipeline:
            self._pipeline.adopt(policies)
            self._runs.mark_changed()
        self._policies = policies

    def _start_over(self, batch: Batch, update: Update) -> None:
        assert self._cursor is not None
        update.rewritten = not batch.gone
        self._seen = max(self._seen, self._lines)
        if lost := batch.restarted != "edited":
            self._replaced = True
            self._abandon(update)
        self._runs.clear(update, lost=lost)
        self._pipeline, self._lanes, self._lines = None, {}, 0
        self._timelines, self._saved, self._is_whole = Timelines(), 0, True

    def _abandon(self, update: Update) -> None:
        if self._pipeline and not self._is_duplicate:
            held = [finding for lane in self._lanes.values() for finding in lane.release()]
            for finding in held + self._pipeline.abandon():
                self._runs.pass_on(finding, self._ended_live, update)

    def _begin(self, format: str, update: Update) -> FilePipeline:
        assert self._cursor is not None
        path, opening = self._follower.path, self._follower.opening
        cursor = replace(self._cursor, stamp="", opening=opening)
        if self._cursor != Cursor() and (
            self._replaced or opening != self._cursor.opening or self._is_another_attempt()
        ):
            cursor = Cursor("", opening, cursor.generation + 1)
            self._seen = 0
        self._cursor, self._replaced = cursor, False
        self._session, self._is_duplicate = None, False
        self._liveness = Liveness(self._not_before, self._seen)
        update.news.append(cursor)
        generation = cursor.generation
        is_task = path.parent == self._database.folder / TASKS
        return FilePipeline(
            path,
            format,
            self._policies,
            generation=generation,
            incarnation=str(path if self._snapshots is None else generation or ""),
            is_posted=is_task or (format == "otlp" and self._not_before is None),
        )

    def _is_another_attempt(self) -> bool:
        """Tell whether a document with the same opening was rewritten while nobody read it."""
        if self._runs.has_reached_the_end or not self._follower.is_document:
            return False
        return crosscheck(self._database.folder, self._follower.path).is_begun_anew

    def _feed(self, batch: Batch, update: Update, may_read: Callable[[int], bool]) -> None:
        if (format := self._follower.format) is None or not batch.events:
            return
        pipeline = self._pipeline = self._pipeline or self._begin(format.name, update)
        self._liveness.begin_read(self._clock.monotonic(), history=batch.history)
        now = self._clock.now()
        # The file's own clock may be wrong too, but what is new was not there at the last read.
        modified = min(max(self._follower.modified, self._read_at), now)
        pipeline.begin_read(self._follower.modified if batch.history else modified)
        for name in {event.at.lane for event in batch.events} - {""}:
            self._lanes.setdefault(name, RereadLane()).begin_read(self._lines)
        self._runs.has_lanes = bool(self._lanes)
        rewound = [event.at.lane for event in batch.events if type(event) is Rewind]
        before = pipeline.open_runs(rewound)
        for event in batch.events:
            at, lane = event.at, self._lanes.get(event.at.lane)
            taken = event if may_read(at.line) else Skipped(Origin(at.line), FATAL)
            self._lines = max(self._lines, at.line)
            written = min(at.time or self._follower.modified, now)
            live = (
                at.line > self._seen and not batch.history and self._liveness.is_live(written, now)
            )
            if lane and type(event) is Rewind:
                lane.rewind()
            elif lane:
                live = lane.is_live(at, live)
            findings = self._find(pipeline, taken, update)
            if lane:
                findings = lane.final_among(at, findings)
            elif live and self._liveness.arriving and self._were_chained_elsewhere(findings):
                live = False
                if self._own:
                    self._own.withdraw(update)
            run = pipeline.run_of(at)
            if run and run.session != self._session:
                self._session = run.session
                self._is_duplicate = self._session_files.is_read_elsewhere(format, run, live=live)
            if self._is_duplicate:
                continue
            if run:
                live = self._runs.note(run, at, live, modified if live else written, update)
            self._ended_live = live
            if self._own and live and type(event) is Prompt and not lane:
                self._own.prompted(at.time, update)
            for finding in findings:
                if isinstance(finding, Response):
                    self._runs.pass_on(self._dated(finding, live, modified, now), live, update)
                    if self._own:
                        arriving = self._liveness.arriving and not lane and at.time is not None
                        self._own.note(
                            update.responses[finding.id], update, live=live, arriving=arriving
                        )
                elif not isinstance(finding, Skipped) or at.line > self._seen:
                    self._runs.pass_on(finding, live, update)
        self._runs.retract(before, {run.id for run in pipeline.open_runs(rewound)}, update)

    def _dated(self, response: Response, live: bool, modified: float, now: float) -> Response:
        """Date a live response as spent now, whatever the agent's clock says."""
        is_appended = live and not self._liveness.arriving
        time = min(max(response.time, modified - LIVE_SECONDS if is_appended else 0), now)
        return response if time == response.time else replace(response, time=time)

    def _were_chained_elsewhere(self, findings: list[Finding]) -> bool:
        """Detect a fork made after a compaction, which repeats records under a new run id."""
        for record in findings:
            if isinstance(record, AboutRun) and record.same_as:
                with self._database.reader() as store:
                    if store.ledger.key_of(record.same_as) not in (None, record.key):
                        return True
        return False

    def _find(self, pipeline: FilePipeline, event: Event, update: Update) -> list[Finding]:
        try:
            findings = pipeline.feed(event)
            if self._snapshots and not event.at.lane:
                self._timelines.feed(event, pipeline.run_of(event.at))
            return findings
        except Exception:  # One bad transcript must harm no other.
            update.faults += 1
            log.exception("a record was skipped", path=self._follower.path, line=event.at.line)
        return pipeline.feed(Skipped(Origin(event.at.line), FATAL))

    def _report(self, batch: Batch, update: Update) -> None:
        assert self._cursor is not None
        follower = self._follower
        if self._pipeline:
            self._runs.report(self._pipeline, update, behind=batch.more)
        if self._pipeline and not batch.more:
            self._runs.has_reached_the_end = True
            self._seen = min(self._seen, self._lines)  # it may have been cut back
        self._liveness.end_read(at_the_end=not batch.more)
        update.position = replace(self._cursor, stamp="", lines=self._lines)
        update.more, update.gone, update.backlog = batch.more, batch.gone, follower.backlog
        update.awaits_result = bool(self._pipeline and self._pipeline.awaits_result)
        update.format = follower.format.name if follower.format else None
        update.unreadable = str(follower.unreadable) if follower.unreadable else None
        update.unknown_records = follower.unknown_records
