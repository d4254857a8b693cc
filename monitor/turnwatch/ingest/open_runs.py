"""The open runs of one transcript: who each is to the sidecar, and what it is told of them. What the reading of a transcript hands to the event loop."""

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
from turnwatch.ingest.update import ForLedger, ForRun, Met, Update
from turnwatch.ledger.appending import redacted
from turnwatch.runs.registry import Lineage

Places = dict[str, tuple[str, float]]  # the lane of each run, and when it was last written


class _OpenRun(Struct):
    """One run of the transcript."""

    lineage: Lineage
    # A fork is nothing but a copy until it goes its own way. These get its own id only then.
    copied: list[Look | Response] | None
    lane: str
    met: bool = False
    written: float = 0.0
    live: bool = False  # since it was last reported
    changed: bool = True
    shown: Run | None = None  # as it was last reported


class OpenRuns:
    def __init__(self, path: Path, identify: Callable[[Run, Path], Lineage], clock: Clock) -> None:
        self.has_reached_the_end = False  # of the transcript, once
        self.has_lanes = False
        self._path = path
        self._clock = clock
        self._identify = identify
        self._runs: dict[str, _OpenRun] = {}  # by the id that their records give

    @property
    def places(self) -> Places | None:
        """For a snapshot. None while the store lacks one of the runs."""
        if not all(reading.met for reading in self._runs.values()):
            return None
        return {id: (reading.lane, reading.written) for id, reading in self._runs.items()}

    def take_up(self, pipeline: Pipeline, places: Places, update: Update) -> None:
        for run in pipeline.open_runs():
            if place := places.get(run.id):
                self.note(run, Origin(0, lane=place[0]), False, place[1], update)

    def note(self, run: Run, at: Origin, live: bool, written: float, update: Update) -> bool:
        """An event belongs to this run. Whether it is live, which what a fork repeats is not."""
        reading = self._runs.get(run.id)
        if reading is None:
            lineage = self._identify(run, self._path)
            is_copy = lineage.forked_from is not None and lineage.known is None
            reading = self._runs[run.id] = _OpenRun(lineage, [] if is_copy else None, at.lane)
        if reading.copied is not None:
            assert reading.lineage.forked_from
            # A time in the future only shows that the agent's clock is ahead.
            dated = at.time if at.time and at.time < self._clock.now() else None
            goes_on = live and self.has_reached_the_end
            if not (goes_on or has_diverged(run, dated, reading.lineage.forked_from)):
                return False
            copied, reading.copied = reading.copied, None
            for finding in copied:
                self._pass_on_as(reading, finding, update)
        known = reading.lineage.known
        if known and not self.has_reached_the_end and run.turns < known.run.turns:
            live = False  # it was read before, under another name
        if not reading.met:
            reading.met = True
            update.news.append(Met(reading.lineage, replace(run, id=reading.lineage.id)))
        reading.changed, reading.live = True, reading.live or live
        reading.written = max(reading.written, written)
        return live

    def pass_on(self, finding: Finding, live: bool, update: Update) -> None:
        if isinstance(finding, Response):
            update.responses[finding.id] = finding  # a mere copy goes by the id that it repeats
            if reading := self._runs.get(finding.holder.run):
                self._pass_on_as(reading, finding, update)
            return
        if isinstance(finding, Skipped):
            update.skipped += 1
            self.mark_changed()
            return
        source = finding.run if isinstance(finding.run, str) else finding.run.id
        reading = self._runs.get(source)
        id = reading.lineage.id if reading else source
        match finding:
            case AboutRun():
                record = replace(finding, run=id)
                update.news.append(ForLedger(record, redacted(record)))
            case Look() if reading:
                self._pass_on_as(reading, finding, update)
            case Triggered() if reading and reading.met:
                run = replace(finding.run, id=id)
                if (shown := reading.shown) and run.turns < shown.turns:
                    run = replace(shown, id=id)  # to go back would count those turns again
                update.news.append(ForRun(id, replace(finding, run=run, history=not live)))
            case Closed() if reading:
                self._progressed(self._runs.pop(source), finding.run, update)

    def mark_changed(self) -> None:
        for reading in self._runs.values():
            reading.changed = True

    def report(self, pipeline: Pipeline, update: Update, *, behind: bool) -> None:
        """Where those that have changed stand now."""
        changed = {reading.lane for reading in self._runs.values() if reading.changed}
        for run in pipeline.open_runs(sorted(changed)):
            if (reading := self._runs.get(run.id)) and reading.changed:
                known = reading.lineage.known
                if not (behind and known and run.turns < known.run.turns):  # still catching up
                    self._progressed(reading, run, update)

    def retract(self, before: list[Run], still: set[str], update: Update) -> None:
        """Closes the runs whose turns have turned out to be another's."""
        for run in before:
            if run.id not in still and run.id in self._runs:
                emptied = replace(run, turns=0, tokens=0, bill=Bill(), closed=True)
                self._progressed(self._runs.pop(run.id), emptied, update)

    def clear(self, update: Update, *, lost: bool) -> None:
        """The transcript is read from its start again, or else its runs are `lost`."""
        if lost:
            update.news += [ForRun(r.lineage.id, Lost()) for r in self._runs.values() if r.met]
        self._runs, self.has_lanes = {}, False

    def _pass_on_as(self, reading: _OpenRun, finding: Look | Response, update: Update) -> None:
        id = reading.lineage.id
        if reading.copied is not None:
            reading.copied.append(finding)
        elif isinstance(finding, Look):
            update.news.append(replace(finding, run=id))
        elif id != finding.holder.run:
            update.responses[finding.id] = replace(finding, holder=replace(finding.holder, run=id))

    def _progressed(self, reading: _OpenRun, run: Run, update: Update) -> None:
        if reading.met:
            id = reading.lineage.id
            news = Progressed(replace(run, id=id), reading.written, reading.live)
            update.news.append(ForRun(id, news))
        reading.changed = reading.live = False
        reading.shown = run if self.has_lanes else None
