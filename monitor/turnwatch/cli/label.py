from pathlib import Path
from typing import Annotated

import typer

from turnwatch.calibration.exports import SUFFIX
from turnwatch.calibration.labelling import (
    from_store,
    from_swebench,
    not_labelled,
    record,
    warn_of_blank_endings,
)
from turnwatch.calibration.labels import existing_labels
from turnwatch.calibration.runs import Loader, distinct, with_turn_budget
from turnwatch.calibration.saving import check_writable
from turnwatch.calibration.swebench import read_report
from turnwatch.cli.options import (
    Cluster,
    CollectorUrl,
    FormatName,
    Jobs,
    Json,
    PolicyName,
    TurnBudget,
    new_app,
)
from turnwatch.core.errors import UsageError
from turnwatch.core.text import one_line
from turnwatch.files.policies import load_policy
from turnwatch.offline.inputs import INTERRUPTED, with_ids_resolved
from turnwatch.remote.fleet_runs import save_signals
from turnwatch.terminal import print_json

app = new_app()


@app.command()
def label(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH...]", help="Transcripts, exports, or folders of them."),
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="LABELS.csv", help="The labels file; its rows are kept.")
    ] = Path("labels.csv"),
    swebench: Annotated[
        list[Path] | None,
        typer.Option(metavar="REPORT", help="Take outcomes from a SWE-bench report or log folder."),
    ] = None,
    state: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Take the outcomes reported to this sidecar's folder."),
    ] = None,
    collector: CollectorUrl = None,
    ask: Annotated[
        bool | None,
        typer.Option(
            "--ask/--no-ask",
            help="Ask about runs with no outcome. Default: where no run has one.",
            show_default=False,
        ),
    ] = None,
    policy: PolicyName = "default",
    turn_budget: TurnBudget = None,
    format: FormatName = None,
    jobs: Jobs = None,
    cluster: Cluster = None,
    json: Json = False,
) -> None:
    """Make a labels file: from a SWE-bench report, from reported outcomes, or by asking."""
    if not (paths or state or collector):
        raise UsageError("give the transcripts or exports to label, --state DIR or --collector URL")
    check_writable(out)
    existing = existing_labels(out)
    report = read_report(swebench) if swebench else None
    chosen = with_turn_budget(load_policy(policy), turn_budget)
    if collector:  # labels refer to files, so the fleet's signals are saved beside them
        paths = [*(paths or []), out.with_name(f"{out.stem}.fleet{SUFFIX}")]
        save_signals(collector, paths[-1], chosen.signals)
    loader = Loader(chosen, format=format, jobs=jobs, cluster=cluster)
    runs = from_store(state, loader, every=bool(report)) if state else []
    found = loader.found(with_ids_resolved(paths or [], state), but=[out, *(swebench or [])])
    runs = distinct(runs + found)
    if report:
        runs = from_swebench(runs, report)
    if ask is None:
        ask = not (report or state or collector or any(run.solved is not None for run in runs))

    new = not_labelled(runs, existing)
    added, interrupted = record(new, out, format, ask=ask)
    before, left = len(runs) - len(new), len(new) - len(added)
    if not chosen.signals.turn_budget:
        warn_of_blank_endings(added)
    if json:
        print_json({"labels": out, "added": len(added), "kept": before, "unlabelled": left})
    else:
        counts = f"{len(added)} added, {before} labelled before, {left} still without an outcome"
        print(one_line(f"{out}: {counts}.", 2000))
    if interrupted:
        raise typer.Exit(INTERRUPTED)
