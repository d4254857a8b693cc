"""Reports whether runs solved their tasks, singly or from a file of CSV or JSON."""

import io
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct

from turnwatch.calibration.labels import BLANK, Sheet, find_sheet, solved_in
from turnwatch.core.errors import TurnwatchError, UsageError
from turnwatch.core.fleet import (
    MAX_OUTCOMES,
    OUTCOMES_PATH,
    ReportedOutcome,
    Reports,
    TakenOutcomes,
)
from turnwatch.core.text import one_line
from turnwatch.files.text import read_text
from turnwatch.ledger.appending import record_outcome
from turnwatch.remote.collector import Collector
from turnwatch.remote.sidecars import NotHeardError, give
from turnwatch.store.runs import find_run
from turnwatch.store.store import Store
from turnwatch.terminal import counted, warn

BAD_ROWS_NAMED = 10

Cells = Mapping[str, str]
Rows = Iterator[tuple[str, Callable[[], Cells]]]  # where each is, and how to read it
WAITING_NAMED = 5


class OutcomeFile(Struct, frozen=True):
    outcomes: list[ReportedOutcome]
    blank: int  # rows whose `solved` is not filled in


def report_for_run(run: str, solved: bool, state: Path | None, url: str | None, by: str) -> str:
    """Tells a running sidecar or a collector, or else the state folder. Returns the run's id."""
    try:
        return str(give("outcome", run, state, url, by=by, solved=solved)["run"])
    except NotHeardError as unheard:
        if url:
            return _report_for_unknown_run(run, solved, url, by, unheard)
    with Store(state, create=False) as store:
        found = find_run(store.runs.named(run), run).run
        record_outcome(store, found, solved, by)
    return found.id


def report_to_collector(url: str, outcomes: list[ReportedOutcome], by: str) -> None:
    with Collector(url) as collector:
        taken = collector.post(OUTCOMES_PATH, Reports(by=by, outcomes=outcomes), TakenOutcomes)
    print(f"Recorded {counted(len(outcomes), 'outcome')}, for {counted(taken.runs, 'run')}.")
    _warn_of_waiting(taken)


def outcome_of_task(task: str | None, solved: bool) -> ReportedOutcome:
    try:
        return _named(None, task, solved)
    except ValueError:
        raise UsageError("--task takes a name of 1 to 1,000 characters") from None


def outcomes_in_file(file: Path) -> list[ReportedOutcome]:
    read = read_outcomes(file)
    if read.blank:
        warn(f"left out: {counted(read.blank, 'row')} with `solved` blank")
    return read.outcomes


def read_outcomes(path: Path) -> OutcomeFile:
    """Reads every outcome, or raises an error that names the bad rows. `-` is standard input."""
    text = read_text(path)
    found: dict[tuple[str | None, str | None], tuple[str, ReportedOutcome]] = {}
    bad, blank = [], 0
    for place, read in _rows(path, text):
        try:
            outcome = _outcome(read())
        except (ValueError, RecursionError) as error:
            bad.append(f"{place}: {error}")
            continue
        if outcome is None:
            blank += 1
            continue
        first_place, first = found.setdefault((outcome.run, outcome.task), (place, outcome))
        if first != outcome:
            bad.append(f"{place}: it disagrees with {first_place}")
    if bad:
        rest = [f"and {len(bad) - BAD_ROWS_NAMED:,} more"] if bad[BAD_ROWS_NAMED:] else []
        raise UsageError(f"{path}: nothing was recorded: {'; '.join(bad[:BAD_ROWS_NAMED] + rest)}")
    if not found:
        raise UsageError(f"{path} holds no outcome")
    if len(found) > MAX_OUTCOMES:
        raise UsageError(f"{path} has more than {MAX_OUTCOMES:,} outcomes: split it")
    return OutcomeFile([outcome for _, outcome in found.values()], blank)


def _named(run: str | None, task: str | None, solved: bool) -> ReportedOutcome:
    """Makes an outcome for the run if one is given, or else for the task. Raises ValueError."""
    if run and not re.fullmatch(r"[0-9a-f]{1,64}", run.lower()):
        raise ValueError(f"{run[:60]!r} is not a run's id")
    name = {"run": run.lower()} if run else {"task": task or None}
    return msgspec.convert(name | {"solved": solved}, ReportedOutcome)


def _report_for_unknown_run(
    run: str, solved: bool, url: str, by: str, unheard: NotHeardError
) -> str:
    """Leaves the outcome with a collector, which keeps it until it hears of the run."""
    try:
        with Collector(url) as collector:
            reports = Reports(by=by, outcomes=[_named(run, None, solved)])
            _warn_of_waiting(collector.post(OUTCOMES_PATH, reports, TakenOutcomes))
    except (TurnwatchError, ValueError):
        raise unheard from None
    return run


def _warn_of_waiting(taken: TakenOutcomes) -> None:
    if names := [one_line(name, 100) for name in taken.waiting]:
        if rest := names[WAITING_NAMED:]:
            names[WAITING_NAMED:] = [f"{len(rest):,} more"]
        warn(f"kept until a sidecar tells of it, as none has yet: {', '.join(names)}")


def _outcome(cells: Cells) -> ReportedOutcome | None:
    if (solved := solved_in(cells)) is None:
        return None
    run = cells.get("run", "")
    return _named("" if run.lower() in BLANK else run, cells.get("task"), solved)


def _rows(path: Path, text: str) -> Rows:
    if text.lstrip().startswith(("{", "[")):
        return _json_rows(text)
    if sheet := find_sheet(path, text, keys=("run", "task")):
        return _csv_rows(sheet)
    raise UsageError(f"{path}: no row names the column `solved`, with `run` or `task`")


def _csv_rows(sheet: Sheet) -> Rows:
    def checked(row: list[str], cells: Cells) -> Cells:
        sheet.check_width(row)
        return cells

    for line, row, cells in sheet.body():
        is_header = cells.get("solved", "").lower() == "solved"  # files that were joined
        if any(cells.values()) and not is_header and not row[0].startswith("#"):
            yield f"line {line}", partial(checked, row, cells)


def _json_rows(text: str) -> Rows:
    with suppress(ValueError, RecursionError):  # then it is not one document
        whole = msgspec.json.decode(text, type=list[msgspec.Raw] | dict[str, msgspec.Raw])
        items = whole if isinstance(whole, list) else [msgspec.Raw(text)]
        for number, item in enumerate(items, 1):
            yield f"item {number}", partial(_members, item)
        return
    for number, line in enumerate(io.StringIO(text), 1):
        if content := line.lstrip("\ufeff").strip():
            yield f"line {number}", partial(_members, content)


def _members(line: str | msgspec.Raw) -> Cells:
    members = msgspec.json.decode(line, type=dict[str, object])
    cells = {name.lower(): "" if v is None else str(v).strip() for name, v in members.items()}
    if "solved" not in cells:
        raise ValueError("it has no `solved`")
    return cells
