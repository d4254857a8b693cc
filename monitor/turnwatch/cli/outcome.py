from pathlib import Path
from typing import Annotated

import typer

from turnwatch.calibration.outcome_files import named, read_outcomes
from turnwatch.cli.options import State, new_app
from turnwatch.core.errors import TurnwatchError, UsageError
from turnwatch.core.fleet import OUTCOMES_PATH, ReportedOutcome, Reports, TakenOutcomes
from turnwatch.core.text import one_line
from turnwatch.ledger.appending import record_outcome
from turnwatch.remote.collector import Collector
from turnwatch.remote.sidecars import By, NotHeardError, Url, give, who
from turnwatch.store.runs import find_run
from turnwatch.store.store import Store
from turnwatch.terminal import counted, warn

app = new_app()

WAITING_NAMED = 5


@app.command()
def outcome(
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="Its id, or the start of it.")
    ] = None,
    solved: Annotated[
        bool | None, typer.Option("--solved/--unsolved", help="Did it solve its task?")
    ] = None,
    task: Annotated[
        str | None, typer.Option(metavar="NAME", help="In a fleet: a pod's TURNWATCH_TASK.")
    ] = None,
    file: Annotated[
        Path | None,
        typer.Option(
            "--file",
            metavar="FILE",
            help="In a fleet: CSV or JSON Lines with `run` or `task`, and `solved`.",
        ),
    ] = None,
    state: State = None,
    url: Url = None,
    by: By = None,
) -> None:
    """Report whether a run solved its task. Exempt runs' outcomes check the budget."""
    if sum(each is not None for each in (run, task, file)) != 1:
        raise UsageError("give one of RUN, --task and --file")
    if (solved is None) == (file is None):
        raise UsageError("give --solved or --unsolved, or else a --file that says which")
    if run is not None:
        name = _of_run(run, bool(solved), state, url, who(by))
        print(f"Run {name} is recorded as {'solved' if solved else 'unsolved'}.")
    elif not url:
        raise UsageError("--task and --file are for a fleet: give --collector URL")
    else:
        _to_collector(url, _in_file(file) if file else [_of_task(task, bool(solved))], who(by))


def _of_run(run: str, solved: bool, state: Path | None, url: str | None, by: str) -> str:
    try:
        return str(give("outcome", run, state, url, by=by, solved=solved)["run"])
    except NotHeardError as unheard:
        if url:
            return _ahead_of_run(run, solved, url, by, unheard)
    with Store(state, create=False) as store:
        found = find_run(store.runs.named(run), run).run
        record_outcome(store, found, solved, by)
    return found.id


def _ahead_of_run(run: str, solved: bool, url: str, by: str, unheard: NotHeardError) -> str:
    """A collector keeps an outcome for a run that it has yet to hear of. A sidecar does not."""
    try:
        with Collector(url) as collector:
            reports = Reports(by=by, outcomes=[named(run, None, solved)])
            _warn_of_waiting(collector.post(OUTCOMES_PATH, reports, TakenOutcomes))
    except (TurnwatchError, ValueError):
        raise unheard from None
    return run


def _of_task(task: str | None, solved: bool) -> ReportedOutcome:
    try:
        return named(None, task, solved)
    except ValueError:
        raise UsageError("--task takes a name of 1 to 1,000 characters") from None


def _in_file(file: Path) -> list[ReportedOutcome]:
    read = read_outcomes(file)
    if read.blank:
        warn(f"left out: {counted(read.blank, 'row')} with `solved` blank")
    return read.outcomes


def _to_collector(url: str, outcomes: list[ReportedOutcome], by: str) -> None:
    with Collector(url) as collector:
        taken = collector.post(OUTCOMES_PATH, Reports(by=by, outcomes=outcomes), TakenOutcomes)
    print(f"Recorded {counted(len(outcomes), 'outcome')}, for {counted(taken.runs, 'run')}.")
    _warn_of_waiting(taken)


def _warn_of_waiting(taken: TakenOutcomes) -> None:
    if names := [one_line(name, 100) for name in taken.waiting]:
        if rest := names[WAITING_NAMED:]:
            names[WAITING_NAMED:] = [f"{len(rest):,} more"]
        warn(f"kept until a sidecar tells of it, as none has yet: {', '.join(names)}")
