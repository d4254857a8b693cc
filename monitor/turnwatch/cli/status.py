import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer

from turnwatch.cli.options import Json, State, is_typed, new_app
from turnwatch.core.account.summaries import summaries
from turnwatch.core.errors import TurnwatchError, UsageError
from turnwatch.core.listing import Query
from turnwatch.core.text import one_line
from turnwatch.remote.sidecars import Url, ask
from turnwatch.store.account import StoredAccount
from turnwatch.store.runs import Runs
from turnwatch.store.sidecars import running
from turnwatch.store.store import Store
from turnwatch.terminal import counted, print_json, pruned_in_words, warn
from turnwatch.views.status import row, summary

app = new_app()

STYLES = {"red": "red", "amber": "yellow", "grey": "dim"}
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
        overview = _from_exports(exports, limit)
    else:
        overview = _from_sidecar(url, state, limit) if url else _from_folder(state, limit)
    if overview.get("catching_up"):
        warn("the sidecar has not finished reading, so runs are missing and totals are too low")
    if until := overview.get("pruned_until"):
        warn(pruned_in_words(until))
    if json:
        for each in overview["runs"]:
            print_json(each)
        return
    if overview["runs"]:
        _print_table(overview["runs"])
    if more := overview["summary"]["runs"] - len(overview["runs"]):
        print(f"And {counted(more, 'more run')}: see --limit.")
    _print_totals(overview["summary"])


def _from_sidecar(url: str, state: Path | None, limit: int) -> dict[str, Any]:
    overview = ask(url, f"/api/overview?limit={limit}", state)
    if not (isinstance(overview, dict) and "total" in overview):
        raise TurnwatchError(f"what answers at {url} is no sidecar, or one of an earlier release")
    return overview


def _from_folder(state: Path | None, limit: int) -> dict[str, Any]:
    now = time.time()
    with Store(state, create=False) as store:
        store.derive_totals()
        page = store.runs.page(Query(limit=limit), None, now)
        totals = store.runs.listing.totals(None, now)
        sidecars, pruned_until = running(store.folder), store.pruned.until()
    if not sidecars:
        warn("no sidecar is running, so this is how the runs stood when the last one ended")
    return {
        "runs": [row(each, now) for each in page.runs],
        "summary": summary(totals),
        "catching_up": any(_is_catching_up(each.url, state) for each in sidecars),
        "pruned_until": pruned_until,
    }


def _from_exports(paths: list[Path], limit: int) -> dict[str, Any]:
    from turnwatch.views.exported import runs_in

    now = time.time()
    with closing(sqlite3.connect(":memory:")) as db:  # to be ranked and summed as a folder's are
        db.executescript(Runs.SCHEMA)
        runs = Runs(db)
        for each in runs_in(paths, warn):
            runs.put("watch", each.state)
            StoredAccount(db).add(summaries(each.state))
            if each.solved is not None:
                runs.report(each.state.run.id, each.solved)
        page, totals = runs.page(Query(limit=limit), None, now), runs.listing.totals(None, now)
    warn("this is how the runs stood when they were exported")
    return {"runs": [row(each, now) for each in page.runs], "summary": summary(totals)}


def _is_catching_up(url: str, state: Path | None) -> bool:
    try:
        return bool(ask(url, "/api/overview?limit=1", state, seconds=2).get("catching_up"))
    except TurnwatchError:  # the folder is enough for all the rest
        return False


def _print_totals(total: dict[str, Any]) -> None:
    print(
        f"Of {counted(total['runs'], 'run')}, {total['wandered']:,} wandered, using "
        f"{total['wandered_turns']:,} of {counted(total['turns'], 'turn')} and "
        f"{total['wandered_tokens']:,} of {counted(total['tokens'], 'token')}."
    )
    if total["runs"]:
        unknown = total["unknown_cost"] if total["cost"] else 0
        note = f" (unknown for {counted(unknown, 'run')})" if unknown else ""
        print(f"Cost: {one_line(total['cost_text'])}{note}.")


def _print_table(rows: list[dict[str, Any]]) -> None:
    from rich.console import Console
    from rich.table import Table

    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    table = Table(box=None, pad_edge=False)
    table.add_column("Run", no_wrap=True)
    table.add_column("State", overflow="fold")
    for title in ("Score", "Turns", "Cost", "Seen"):
        table.add_column(title, no_wrap=True, justify="right")
    table.add_column("Project and task", overflow="fold")
    for each in rows:
        shown = each["state"]
        cells = (
            each["run"][:8],
            ", ".join(dict.fromkeys([shown["label"], *shown["marks"]])),
            "-" if each["score"] is None else f"{each['score']:.2f}",
            str(each["turns"]),
            each["cost_text"],
            each["seen"],
            ": ".join(filter(None, (one_line(each["project"], 30), one_line(each["task"], 100)))),
        )
        table.add_row(*map(one_line, cells), style=STYLES.get(shown["tone"], ""))
    console.print(table)
