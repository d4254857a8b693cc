from pathlib import Path
from typing import Annotated

import typer

from turnwatch.cli.options import By, State, Url, new_app
from turnwatch.core.errors import UsageError
from turnwatch.remote.outcomes import (
    outcome_of_task,
    outcomes_in_file,
    report_for_run,
    report_to_collector,
)
from turnwatch.remote.sidecars import who

app = new_app()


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
        name = report_for_run(run, bool(solved), state, url, who(by))
        print(f"Run {name} is recorded as {'solved' if solved else 'unsolved'}.")
    elif not url:
        raise UsageError("--task and --file are for a fleet: give --collector URL")
    else:
        outcomes = outcomes_in_file(file) if file else [outcome_of_task(task, bool(solved))]
        report_to_collector(url, outcomes, who(by))
