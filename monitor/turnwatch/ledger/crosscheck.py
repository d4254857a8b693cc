"""Compares a transcript with the results that were chained from it.

A result that is still there must read the same. One that is gone counts when it was cut out of
what stands around it, and not when the agent's software dropped a start, an end or the whole.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby, takewhile
from pathlib import Path

from msgspec import Struct

from turnwatch.core.errors import TurnwatchError, UnreadableError
from turnwatch.core.events import Call, End, Event, Prose, Result
from turnwatch.core.pipeline import Pipeline, id_in_copy
from turnwatch.core.records import CommandRan
from turnwatch.core.redact import redact
from turnwatch.core.text import storable
from turnwatch.ledger.entries import Entry, decode
from turnwatch.store.store import Store
from turnwatch.transcripts.files import read
from turnwatch.transcripts.stamps import exists

_NO_RESULT_YET = ("running", "unanswered")
# Compaction leaves such a note in the place of an old output.
_ELIDED = re.compile(
    r"\W*[\w ,:(]{0,80}\b(?:cleared|compacted|elided|masked|omitted|pruned|truncated)\b.{0,200}",
    re.IGNORECASE,
)


class Discrepancy(Struct, frozen=True):
    seq: int
    key: str
    run: str
    path: str
    line: int  # where it was
    command: str
    was: str
    now: str


class Comparison(Struct, frozen=True):
    path: str
    matching: int
    discrepancies: list[Discrepancy]
    unchecked: int
    why_unchecked: str | None
    is_begun_anew: bool = False  # it opens as it did, and the rest is another attempt's


def crosscheck(folder: Path, path: Path) -> Comparison:
    # The ledger is read first: all that it holds was in the transcript before we read that.
    with Store(folder, create=False) as store:
        chained = list(map(decode, store.ledger.for_transcript(storable(path.absolute()))))
        cursor = store.cursors.get(path.absolute())
        is_pruned = store.ledger.first() > 1
    generation = cursor.generation if cursor else 0
    return compare(path, chained, generation, is_pruned=is_pruned)


def compare(
    path: Path, entries: Sequence[Entry], generation: int = 0, *, is_pruned: bool = False
) -> Comparison:
    """Compare a transcript with its entries. After pruning, its first results may have none."""
    chained = [e for e in entries if e["kind"] == "command" and e["status"] not in _NO_RESULT_YET]
    if not chained:
        return Comparison(str(path), 0, [], 0, None)
    generation = max(generation, chained[-1].get("generation", 0))
    try:
        now = _CurrentResults(path, chained[-1].get("format"), generation)
    except (TurnwatchError, OSError) as error:
        return Comparison(str(path), 0, [], len(chained), str(error))
    sure_from = now.drop_pruned(chained) if is_pruned else 0
    survivors = now.take_unchanged(chained)
    by_run: dict[str, list[Entry]] = defaultdict(list)
    for entry in chained:
        by_run[entry["run"]].append(entry)
    found: list[Discrepancy] = []
    for run, own in by_run.items():
        if run in now.runs:
            found += _within_run(own, survivors, now, now.runs[run])
    if not now.is_document:
        found += _runs_cut_out(chained, survivors, now)
    found = [d for d in found if d.seq >= sure_from or not (d.now == "gone" or now.is_document)]
    unchecked = len(chained) - len(survivors) - len(found)
    if not unchecked:
        why = None
    elif now.runs.keys().isdisjoint(by_run):
        why = "another session is at this path now"
    else:
        why = "they were dropped, as by a rewind or a compaction"
    found.sort(key=lambda d: d.seq)
    anew = not found and _lost_only_its_end(chained, survivors, now)
    return Comparison(str(path), len(survivors), found, unchecked, why, anew)


class _Outline(Struct):
    """Records how far a run reaches in the transcript as it is now."""

    last_line: int = 0  # of its prose and results
    finished: bool = False
    has_ids: bool = False  # without them, another session at this path would have the same keys

    def note(self, event: Event) -> None:
        self.has_ids |= bool(event.at.record)
        if isinstance(event, Prose | Result):
            self.last_line = event.at.line
        if isinstance(event, Call | End):
            self.finished = isinstance(event, End) and event.reason == "finished"


class _CurrentResults:
    """Holds the command results of the transcript as it is now."""

    def __init__(self, path: Path, format: str | None, generation: int) -> None:
        if not exists(path):
            raise UnreadableError("the transcript is gone")
        transcript = read(path, format)
        kind = transcript.format
        self.is_document = bool(kind.split_document) and (
            kind.owns_record is None or (path.suffix == ".json" and not kind.is_unordered)
        )
        self.is_unordered = kind.is_unordered
        self.runs: dict[str, _Outline] = {}
        self.results: dict[str, CommandRan] = {}
        self.elided: set[int] = set()
        pipeline = Pipeline(str(path.absolute()), kind.name, generation=generation, audit=False)
        for event in transcript.events:
            for found in pipeline.feed(event):
                if isinstance(found, CommandRan) and found.status not in _NO_RESULT_YET:
                    self.results.setdefault(found.key, found)
            if (run := pipeline.run_of(event.at)) and run.id not in self.runs:
                self.runs[run.id] = self.runs[id_in_copy(run.id, path.absolute())] = _Outline()
            if run:
                self.runs[run.id].note(event)
            if isinstance(event, Result) and _ELIDED.fullmatch(event.output[:1000].strip()):
                self.elided.add(event.at.line)

    def drop_pruned(self, chained: Sequence[Entry]) -> float:
        """Set aside the results before the first unchanged one, so they do not look moved.

        Return that entry's number. Before it, a rewind or a new attempt cannot be told from a cut.
        """
        by_key = {entry["key"]: entry for entry in chained}
        earlier = []
        for key, result in self.results.items():
            if key not in by_key:
                earlier.append(key)
            elif _content(result.members()) == _content(by_key[key]):
                for each in earlier:
                    del self.results[each]
                return by_key[key]["seq"] if earlier else 0
        return math.inf if earlier else 0

    def take_unchanged(self, chained: Sequence[Entry]) -> dict[int, CommandRan]:
        """Pair entries, by `seq`, with results that read the same; the rest stay in `results`."""
        pairs = {}
        for entry in chained:
            result = self.results.get(entry["key"])
            if result and _content(result.members()) == _content(entry):
                pairs[entry["seq"]] = self.results.pop(entry["key"])
        if len(pairs) == len(chained):
            return pairs
        # Keys can come from positions, which shift when earlier records are dropped.
        moved = defaultdict(list)
        for result in reversed(self.results.values()):
            moved[_content(result.members())].append(result)
        for entry in chained:
            if entry["seq"] not in pairs and (same := moved[_content(entry)]):
                pairs[entry["seq"]] = self.results.pop(same.pop().key)
        return pairs


def _within_run(
    chained: list[Entry], survivors: dict[int, CommandRan], now: _CurrentResults, outline: _Outline
) -> list[Discrepancy]:
    if now.is_document and not outline.has_ids and _is_another_attempt(chained, survivors, now):
        return []
    found = []
    for survives, group in groupby(chained, lambda entry: entry["seq"] in survivors):
        if survives:
            continue
        gap = [(entry, now.results.get(entry["key"])) for entry in group]
        at_start, at_end = gap[0][0] is chained[0], gap[-1][0] is chained[-1]
        gone = [entry for entry, result in gap if result is None]
        replaced = any(result and _is_unrelated(entry, result) for entry, result in gap)
        if now.is_document:
            # Rewinds and compactions drop an end or a stretch, but not one call in the middle.
            dropped = bool(gone or replaced) and (at_start or at_end or len(gap) > 1)
        else:
            dropped = at_end and replaced and not outline.has_ids
        if dropped:
            continue
        rewound = at_end and gone and _stops_before(gone[0], chained, outline)
        for entry, result in gap:
            if result is None and not rewound:
                found.append(_discrepancy(entry, "gone"))
            elif result and now.is_unordered and result.line > entry["line"]:
                continue  # the call's own span came after a second-hand account of it
            elif result and not _was_elided(entry, result, now):
                found.append(_discrepancy(entry, _change(entry, result)))
    return found


def _is_another_attempt(
    chained: list[Entry], survivors: dict[int, CommandRan], now: _CurrentResults
) -> bool:
    """Whether the run was begun again: an edit changes one step, and a new attempt changes more."""
    lost = [(e, now.results.get(e["key"])) for e in chained if e["seq"] not in survivors]
    others = [
        e for e, result in lost if not result or redact(result.command) != redact(e["command"])
    ]
    return len(others) > 1 or chained[-1] in others


def _lost_only_its_end(
    chained: list[Entry], survivors: dict[int, CommandRan], now: _CurrentResults
) -> bool:
    """Whether a new attempt replaced the end of a run without ids, and so would reuse its keys."""
    outline = now.runs.get(chained[-1]["run"])
    if not now.is_document or outline is None or outline.has_ids:
        return False
    own = [entry for entry in chained if entry["run"] == chained[-1]["run"]]
    kept = list(takewhile(lambda entry: entry["seq"] in survivors, own))
    in_place = all(survivors[entry["seq"]].key == entry["key"] for entry in kept)
    return in_place and len(kept) < len(own) and _is_another_attempt(own, survivors, now)


def _stops_before(gone: Entry, chained: list[Entry], outline: _Outline) -> bool:
    """Whether the run now ends before the lost result, as after a rewind and not a cut."""
    earlier = max((entry["line"] for entry in chained if entry["seq"] < gone["seq"]), default=0)
    # The call had a line of its own before the result, unless calls were parallel.
    return not outline.finished and outline.last_line <= max(earlier, gone["line"] - 2)


def _runs_cut_out(
    chained: Sequence[Entry], survivors: dict[int, CommandRan], now: _CurrentResults
) -> list[Discrepancy]:
    """Find whole runs that were cut out. A cut moves later results up; a rewind does not."""
    found: list[Discrepancy] = []
    gone: list[Entry] = []
    shift = None
    for entry in chained:
        if result := survivors.get(entry["seq"]):
            moved_up = entry["line"] - result.line
            if shift is not None and moved_up > shift:
                found += [_discrepancy(each, "gone") for each in gone]
            gone, shift = [], moved_up
        elif entry["run"] not in now.runs:
            gone.append(entry)
    return found


def _content(fields: Entry) -> tuple[object, ...]:
    return redact(fields["command"]), fields["status"], fields["exit_code"], fields["output_digest"]


def _is_unrelated(entry: Entry, result: CommandRan) -> bool:
    was, now = _content(entry), _content(result.members())
    return was[0] != now[0] and was[1:] != now[1:]


def _was_elided(entry: Entry, result: CommandRan, now: _CurrentResults) -> bool:
    same = _content(entry)[:3] == _content(result.members())[:3]
    return result.line in now.elided and (same or result.status == "unknown")


def _change(entry: Entry, result: CommandRan) -> str:
    outcome = _status_in_words(result.members())
    if redact(result.command) != redact(entry["command"]):
        return f"{outcome} of another command"
    return f"{outcome} with other output" if outcome == _status_in_words(entry) else outcome


def _status_in_words(fields: Entry) -> str:
    return str(fields["status"]) if fields["exit_code"] is None else f"exit {fields['exit_code']}"


def _discrepancy(entry: Entry, now: str) -> Discrepancy:
    place = {name: entry[name] for name in ("seq", "key", "run", "path", "line", "command")}
    return Discrepancy(**place, was=_status_in_words(entry), now=now)
