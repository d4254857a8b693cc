import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import replace

from turnwatch.calibration.exports import SUFFIX, is_export
from turnwatch.calibration.labelling import Gist, from_store, from_swebench, gists, not_labelled
from turnwatch.calibration.labels import add_labels, check_writable, existing_labels
from turnwatch.calibration.runs import LabelledRun, Loader, distinct
from turnwatch.calibration.swebench import read_report
from turnwatch.cli.calibration_options import progress_bar, with_turn_budget
from turnwatch.cli.options import Cluster, CollectorUrl, FormatName, Jobs, Json, PolicyName, new_app
from turnwatch.core.errors import UsageError
from turnwatch.core.text import one_line
from turnwatch.files.policies import load_policy
from turnwatch.offline.inputs import with_ids_resolved
from turnwatch.remote.fleet_runs import save_signals
from turnwatch.terminal import print_json, warn

app = new_app()

ANSWERS = {"y": "y", "yes": "y", "n": "n", "no": "n", "s": "s", "skip": "s", "q": "q", "quit": "q"}


@app.command()
def main(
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
    turn_budget: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The agent's turn limit.")
    ] = None,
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
    if collector:  # labels name files, so the signals are kept beside them
        paths = [*(paths or []), out.with_name(f"{out.stem}.fleet{SUFFIX}")]
        save_signals(collector, paths[-1], chosen.signals)
    with progress_bar("Reading runs") as progress:
        loader = Loader(
            chosen, format=format, jobs=jobs, cluster=cluster, on_problem=warn, on_progress=progress
        )
        runs = from_store(state, loader, warn, every=bool(report)) if state else []
        runs = distinct(
            runs + loader.found(with_ids_resolved(paths or [], state), but=[out, *(swebench or [])])
        )
    if report:
        runs = from_swebench(runs, report, warn)
    if ask is None:
        ask = not (report or state or collector or any(run.solved is not None for run in runs))

    new = not_labelled(runs, existing)
    # Calibration must hear of the runs that were stopped, though nobody knows their outcome.
    known = [run for run in new if run.solved is not None or run.intervention == "stopped"]
    unknown = [run for run in new if run.solved is None and run.intervention != "stopped"]
    add_labels(out, [run.label() for run in known])
    added, interrupted = list(known), False
    try:
        for run in _answered(unknown, format) if ask else ():
            add_labels(out, [run.label()])
            added.append(run)
    except KeyboardInterrupt:
        interrupted = True
        print(file=sys.stderr)

    before, left = len(runs) - len(new), len(new) - len(added)
    if not chosen.signals.turn_budget:
        _explain_endings(added)
    if json:
        print_json({"labels": out, "added": len(added), "kept": before, "unlabelled": left})
    else:
        counts = f"{len(added)} added, {before} labelled before, {left} still without an outcome"
        print(one_line(f"{out}: {counts}.", 2000))
    if interrupted:
        raise typer.Exit(130)


def _explain_endings(runs: Sequence[LabelledRun]) -> None:
    blank = [r for r in runs if r.solved is False and not r.ended and r.intervention != "stopped"]
    if blank:
        remedy = (
            "write `budget` there for those that reached the agent's limit"
            if all(is_export(run.file) for run in blank)
            else "--turn-budget N, the agent's limit, fills it in a new labels file"
        )
        longest = max(run.trace.turns for run in blank)
        warn(
            f"`ended` is blank for {len(blank)} failed runs of up to {longest} turns, "
            f"so they do not count as wasted: {remedy}"
        )


def _answered(runs: Sequence[LabelledRun], format: str | None) -> Iterator[LabelledRun]:
    gists_of = lru_cache(maxsize=1)(gists)
    for number, run in enumerate(runs, 1):
        trace = run.trace
        gist = (
            Gist() if is_export(run.file) else gists_of(run.file, format).get(trace.number, Gist())
        )
        facts = {
            "Run": f"{trace.number} ({trace.id}), {trace.turns} turns, {run.ended or 'no ending'}",
            "Task": run.task or gist.prompt,
            "Last said": gist.last_words,
        }
        print(f"\n[{number}/{len(runs)}] {one_line(trace.path, 500)}", file=sys.stderr)
        for name, text in facts.items():
            if text:
                print(f"  {name + ':':<11}{one_line(text, 400)}", file=sys.stderr)
        answer = _answer()
        if answer == "q":
            return
        if answer != "s":
            yield replace(run, solved=answer == "y")


def _answer() -> str:
    while True:
        print("Solved? [y]es, [n]o, [s]kip, [q]uit: ", end="", file=sys.stderr, flush=True)
        line = sys.stdin.readline() or "quit"
        if answer := ANSWERS.get(line.strip().lower()):
            return answer
