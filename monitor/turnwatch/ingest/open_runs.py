"""Tracks the open runs of one transcript, and turns their findings into news for the sidecar."""

from collections.abc import Callable
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from turnwatch.clock import Clock
from turnwatch.core.account.bill import Bill
from turnwatch.core.account.responses import Response
from turnwatch.core.events import Origin, Skipped
from turnwatch.core.findings import Closed, Finding, Look, Triggered
from turnwatch.core.lifecycle.episodes import has_diverged
from turnwatch.core.lifecycle.inputs import Lost, Progressed
from turnwatch.core.pipeline import Pipeline
from turnwatch.core.records import AboutRun
from turnwatch.core.run import Run
from turnwatch.ingest.update import ForLedger, ForRun, RunFound, Update
from turnwatch.ledger.appending import redacted
from turnwatch.runs.registry import RunIdentity

Places = dict[str, tuple[str, float]]  # It maps each run to its lane and its last write.


class _OpenRun(Struct):
    identity: RunIdentity
    # A fork is nothing but a copy until it goes its own way. These get its own id only then.
    copied: list[Look | Response] | None
    lane: str
    announced: bool = False
    written: float = 0.0
    live: bool = False  # It had a live record since it was last reported.
    changed: bool = True
    shown: Run | None = None  # This is the run as it was last reported.


class OpenRuns:
    def __init__(
        self, path: Path, identify: Callable[[Run, Path], RunIdentity], clock: Clock
    ) -> None:
        self.has_reached_the_end = False  # The transcript has been read to its end once.
        self.has_lanes = False
        self._path = path
        self._clock = clock
        self._identify = identify
        self._runs: dict[str, _OpenRun] = {}  # The key is the id that the records give.

    @property
    def places(self) -> Places | None:
        """Return the runs' places for a snapshot, or None while the store lacks a run."""
        if not all(reading.announced for reading in self._runs.values()):
            return None
        return {id: (reading.lane, reading.written) for id, reading in self._runs.items()}

    def resume(self, pipeline: Pipeline, places: Places, update: Update) -> None:
        for run in pipeline.open_runs():
            if place := places.get(run.id):
                self.note(run, Origin(0, lane=place[0]), False, place[1], update)

    def note(self, run: Run, at: Origin, live: bool, written: float, update: Update) -> bool:
        """Note an event of this run, and return whether it is live. A fork's copy is not."""
        reading = self._runs.get(run.id)
        if reading is None:
            identity = self._identify(run, self._path)
            is_copy = identity.forked_from is not None and identity.known is None
            reading = self._runs[run.id] = _OpenRun(identity, [] if is_copy else None, at.lane)
        if reading.copied is not None:
            assert reading.identity.forked_from
            # A time in the future only shows that the agent's clock is ahead.
            dated = at.time if at.time and at.time < self._clock.now() else None
            goes_on = live and self.has_reached_the_end
            if not (goes_on or has_diverged(run, dated, reading.identity.forked_from)):
                return False
            copied, reading.copied = reading.copied, None
            for finding in copied:
                self._pass_on_as(reading, finding, update)
        known = reading.identity.known
        if known and not self.has_reached_the_end and run.turns < known.run.turns:
            live = False  # It was read before, under another name.
        if not reading.announced:
            reading.announced = True
            update.news.append(RunFound(reading.identity, replace(run, id=reading.identity.id)))
        reading.changed, reading.live = True, reading.live or live
        reading.written = max(reading.written, written)
        return live

    def pass_on(self, finding: Finding, live: bool, update: Update) -> None:
        if isinstance(finding, Response):
            update.responses[finding.id] = finding  # A mere copy keeps the id that it repeats.
            if reading := self._runs.get(finding.holder.run):
                self._pass_on_as(reading, finding, update)
            return
        if isinstance(finding, Skipped):
            update.skipped += 1
            self.mark_changed()
            return
        source = finding.run if isinstance(finding.run, str) else finding.run.id
        reading = self._runs.get(source)
        id = reading.identity.id if reading else source
        match finding:
            case AboutRun():
                record = replace(finding, run=id)
                update.news.append(ForLedger(record, redacted(record)))
            case Look() if reading:
                self._pass_on_as(reading, finding, update)
            case Triggered() if reading and reading.announced:
                run = replace(finding.run, id=id)
                if (shown := reading.shown) and run.turns < shown.turns:
                    run = replace(shown, id=id)  # Going back would count those turns again.
                update.news.append(ForRun(id, replace(finding, run=run, history=not live)))
            case Closed() if reading:
                self._progressed(self._runs.pop(source), finding.run, update)

    def mark_changed(self) -> None:
        for reading in self._runs.values():
            reading.changed = True

    def report(self, pipeline: Pipeline, update: Update, *, behind: bool) -> None:
        """Report the progress of the runs that have changed."""
        changed = {reading.lane for reading in self._runs.values() if reading.changed}
        for run in pipeline.open_runs(sorted(changed)):
            if (reading := self._runs.get(run.id)) and reading.changed:
                known = reading.identity.known
                is_catching_up = behind and known and run.turns < known.run.turns
                if not is_catching_up:
                    self._progressed(reading, run, update)

    def retract(self, before: list[Run], still: set[str], update: Update) -> None:
        """Close the runs whose turns have turned out to belong to another run."""
        for run in before:
            if run.id not in still and run.id in self._runs:
                emptied = replace(run, turns=0, tokens=0, bill=Bill(), closed=True)
                self._progressed(self._runs.pop(run.id), emptied, update)

    def clear(self, update: Update, *, lost: bool) -> None:
        """Forget all runs, because they are `lost` or the transcript will be read again."""
        if lost:
            update.news += [
                ForRun(r.identity.id, Lost()) for r in self._runs.values() if r.announced
            ]
        self._runs, self.has_lanes = {}, False

    def _pass_on_as(self, reading: _OpenRun, finding: Look | Response, update: Update) -> None:
        id = reading.identity.id
        if reading.copied is not None:
            reading.copied.append(finding)
        elif isinstance(finding, Look):
            update.news.append(replace(finding, run=id))
        elif id != finding.holder.run:
            update.responses[finding.id] = replace(finding, holder=replace(finding.holder, run=id))

    def _progressed(self, reading: _OpenRun, run: Run, update: Update) -> None:
        if reading.announced:
            id = reading.identity.id
            news = Progressed(replace(run, id=id), reading.written, reading.live)
            update.news.append(ForRun(id, news))
        reading.changed = reading.live = False
        reading.shown = run if self.has_lanes else None
