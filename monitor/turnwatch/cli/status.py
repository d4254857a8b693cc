from pathlib import Path
from typing import Annotated

import typer

from turnwatch.cli.options import Json, State, Url, is_typed, new_app
from turnwatch.core.errors import UsageError
from turnwatch.remote.overview import from_exports, from_folder, from_sidecar
from turnwatch.terminal import print_json, pruned_in_words, warn
from turnwatch.views.status import print_overview

app = new_app()

EVERY_RUN = 10**9


@app.command()
def status(
    context: typer.Context,
    exports: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[EXPORT...]", help="Files that --export wrote, or their folder."),
    ] = None,
    state: State = None,
    url: Url = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="Rows in the table.")] = 30,
    json: Json = False,
) -> None:
    """List the runs, worst first."""
    limit = EVERY_RUN if json else min(limit, EVERY_RUN)
    if exports:
        if is_typed(context, "state") or is_typed(context, "url"):
            raise UsageError("give exports alone, without --state or --url")
        overview = from_exports(exports, limit)
    else:
        overview = from_sidecar(url, state, limit) if url else from_folder(state, limit)
    if overview.get("catching_up"):
        warn("the sidecar has not finished reading, so runs are missing and totals are too low")
    if until := overview.get("pruned_until"):
        warn(pruned_in_words(until))
    if json:
        for each in overview["runs"]:
            print_json(each)
    else:
        print_overview(overview)
