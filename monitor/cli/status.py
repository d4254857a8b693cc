import time
from pathlib import Path
from typing import Annotated, Any

import typer

from monitor.cli.options import Json, State, new_app
from monitor.cli.output import counted, print_json, warn
from monitor.core.text import one_line
from monitor.store.sidecars import running
from monitor.store.store import Store
from monitor.web.overview import RECENT_RUNS, forensics, worst_first

app = new_app()

COLOURS = {"condemned": "bold red", "stopped": "red", "escalated": "yellow"}


@app.command()
def status(
    state: State = None,
    limit: Annotated[int, typer.Option(min=1, help="Rows in the table.")] = 30,
    json: Json = False,
) -> None:
    """List active and recent runs, worst first."""
    now = time.time()
    with Store(state, create=False) as store:
        owners = ("watch", "run")  # where both follow a run, `run` is nearer to it
        runs = {s.run.id: s for owner in owners for s in store.runs.since(0, owner, RECENT_RUNS)}
        sidecars = running(store.folder)
    rows = worst_first(runs.values(), now)
    if not sidecars:
        warn("no sidecar is running, so this is how the runs stood when the last one ended")
    if json:
        for row in rows:
            print_json(row)
        return
    if rows:
        _print_table(rows[:limit], now)
    total = forensics(rows)
    print(
        f"Of {counted(total['runs'], 'run')}, {total['wandered']} wandered, using "
        f"{total['wandered_turns']:,} of {counted(total['turns'], 'turn')} and "
        f"{total['wandered_tokens']:,} of {counted(total['tokens'], 'token')}."
    )


def _print_table(rows: list[dict[str, Any]], now: float) -> None:
    from rich.console import Console
    from rich.table import Table

    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    table = Table(box=None, pad_edge=False)
    for title in ("Run", "State", "Score", "Turns", "Tokens", "Seen"):
        table.add_column(
            title, no_wrap=True, justify="left" if title in ("Run", "State") else "right"
        )
    table.add_column("Where", overflow="fold")
    for row in rows:
        table.add_row(
            row["run"][:8],
            _state(row, now),
            "-" if row["score"] is None else f"{row['score']:.2f}",
            str(row["turns"]),
            f"{row['tokens']:,}",
            f"{_span(now - row['updated'])} ago",
            one_line(row["folder"] or Path(row["path"]).name),
            style=COLOURS.get(row["phase"], "" if row["active"] else "dim"),
        )
    console.print(table)


def _state(row: dict[str, Any], now: float) -> str:
    if row["deadline"]:
        return (
            f"stops in {_span(row['deadline'] - now)}" if row["deadline"] > now else "due to stop"
        )
    if row["phase"] == "stopped":
        return "stopped"
    phase = {"condemned": "past Tier 3"}.get(row["phase"], row["phase"])
    if row["active"]:
        return str(phase)
    ending = row["ended"] or "quiet"
    return ending if phase == "watching" else f"{ending}, {phase}"


def _span(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= size:
            return f"{seconds // size:.0f}{unit}"
    return f"{max(0, seconds):.0f}s"
