import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer
from msgspec.structs import replace

from turnwatch.calibration.calibrating import (
    FALLBACK,
    RUNS,
    Budgets,
    Calibrated,
    CannotCalibrateError,
    calibrate,
    percent,
    reachable_budget,
    scorable,
)
from turnwatch.calibration.labelling import PastStop, by_ending, would_have_stopped
from turnwatch.calibration.labels import check_writable, save
from turnwatch.calibration.runs import Loader
from turnwatch.calibration.sample import Sample, as_observed, count_tasks, select
from turnwatch.calibration.wording import left_out
from turnwatch.cli.calibration_options import (
    check_confidence,
    check_share,
    progress_bar,
    with_turn_budget,
)
from turnwatch.cli.options import Cluster, CollectorUrl, FormatName, Jobs, Json, PolicyName, new_app
from turnwatch.core.errors import UsageError
from turnwatch.core.formats.registry import FORMATS
from turnwatch.core.policy.schema import Basis, Match
from turnwatch.core.text import one_line
from turnwatch.files.policies import anchored, dump_policy, load_policy
from turnwatch.remote.fleet_runs import with_fleet
from turnwatch.terminal import counted, print_json, warn

app = new_app()

TIER2_BUDGET = 0.2
LISTED_STOPS = 20


@app.command()
def main(
    out: Annotated[Path, typer.Option(metavar="POLICY.toml", help="The policy to write.")],
    sources: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="LABELS.csv|PATH...",
            help="Labels files, or exports with outcomes. With --good or --history: any runs.",
        ),
    ] = None,
    collector: CollectorUrl = None,
    good: Annotated[bool, typer.Option("--good", help="The PATHs hold good runs only.")] = False,
    history: Annotated[
        bool,
        typer.Option("--history", help="No labels: the budget is a share of the runs that finish."),
    ] = False,
    budget: Annotated[
        float, typer.Option(metavar="SHARE", help="Share of good runs that Tier 3 may stop.")
    ] = 0.05,
    tier2_budget: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE",
            help=f"Share that Tier 2 may escalate. Default: {TIER2_BUDGET}, or --budget.",
        ),
    ] = None,
    confidence: Annotated[
        float, typer.Option(metavar="SHARE", help="How sure it must be that the budgets hold.")
    ] = 0.95,
    policy: PolicyName = "default",
    turn_budget: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The agent's turn limit.")
    ] = None,
    nudged: Annotated[
        bool, typer.Option("--nudged", help="The runs were made with nudging on, so keep it on.")
    ] = False,
    match_path: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Apply only to these transcripts.")
    ] = None,
    match_format: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Apply only to these formats.")
    ] = None,
    match_model: Annotated[
        list[str] | None, typer.Option(metavar="NAME|GLOB", help="Apply only to these models.")
    ] = None,
    match_mode: Annotated[
        Literal["any", "interactive", "unattended"] | None,
        typer.Option(help="Apply only to such sessions."),
    ] = None,
    format: FormatName = None,
    jobs: Jobs = None,
    cluster: Cluster = None,
    json: Json = False,
) -> None:
    """Write a policy that keeps a false-positive budget. Its other settings are --policy's.

    With too few good runs it says how many are needed, writes nothing, and exits 1.
    """
    budgets = _budgets(budget, tier2_budget, confidence)
    if good and history:
        raise UsageError("give --good or --history, not both")
    basis: Basis = "finished" if history else "good"
    check_writable(out, sources or [])
    base = with_turn_budget(load_policy(policy), turn_budget)
    match = Match(
        paths=tuple(anchored(path, Path.cwd()) for path in match_path or base.match.paths),
        formats=tuple(match_format or base.match.formats),
        mode=match_mode or base.match.mode,
        models=tuple(match_model or base.match.models),
    )
    if unknown := [name for name in match.formats if name not in FORMATS]:
        raise UsageError(f"--match-format: {unknown[0]!r} is not one of {', '.join(FORMATS)}")
    base = replace(base, match=match)

    with (
        with_fleet(sources, collector, base.signals) as files,
        progress_bar("Reading runs") as progress,
    ):
        loader = Loader(
            base, format=format, jobs=jobs, cluster=cluster, on_problem=warn, on_progress=progress
        )
        runs = loader.found(files) if good or history else loader.labelled(files)
    if good:  # but a failure that was reported stays one
        runs = [replace(run, solved=run.solved is not False) for run in runs]
    if history:
        runs = by_ending(runs)
    sample = select(runs, base, budgets.needed)
    base = as_observed(base, sample.runs, nudged)
    usable = scorable(base, sample.runs)
    if usable is not base:
        warn(FALLBACK)
    report = {
        "basis": basis,
        "score_version": usable.score.version,
        "budget": budgets.tier3,
        "confidence": confidence,
        "runs": len(sample.runs),
        "good_runs": len(sample.good),
        "good_tasks": count_tasks(sample.good),
        "wasted_runs": len(sample.wasted),
        "needed": budgets.needed,
        "left_out": sample.left_out,
        "problems": loader.problems,
    }
    try:
        result = calibrate(sample, usable, budgets, basis)
    except CannotCalibrateError as error:
        reason = str(error)
        if wider := reachable_budget(runs, base, budgets, basis):
            reason += f", or allow --budget {wider.tier3}"
            if tier2_budget is not None and wider.tier2 > tier2_budget:
                reason += f" --tier2-budget {wider.tier2}"
        if json:
            print_json({"armed": False, "reason": reason, **report})
        raise CannotCalibrateError(
            f"{reason}. Nothing was written.{left_out(sample.left_out)}"
        ) from None
    save(out, dump_policy(result.policy))
    stops = would_have_stopped(result.policy, sample.runs) if history else []
    if json:
        listed = {"would_have_stopped": stops} if history else {}
        print_json({"armed": True, "policy": out, **report, **_fields(result), **listed})
    else:
        print(_words(result, sample, confidence, out))
        if history:
            print(_stops(stops))
    for note in _notes(result, sample):
        warn(note)


def _budgets(tier3: float, tier2: float | None, confidence: float) -> Budgets:
    check_share("--budget", tier3)
    tier2 = max(TIER2_BUDGET, tier3) if tier2 is None else tier2
    check_share("--tier2-budget", tier2)
    check_confidence(confidence)
    if tier2 < tier3:
        raise UsageError("--tier2-budget is below --budget, so runs would be stopped unwarned")
    return Budgets(tier3, tier2, confidence)


def _fields(result: Calibrated) -> dict[str, object]:
    calibration = result.policy.calibration
    assert calibration
    return {
        "threshold": result.tier3.threshold,
        "bound": result.tier3.bound,
        "tier2": result.tier2,
        "tier3": result.tier3,
        "threshold_tasks": result.threshold_tasks,
        "fitted_tasks": 0,  # a released field; weights are never fitted
        "formats": calibration.formats,
        "models": calibration.models,
    }


def _words(result: Calibrated, sample: Sample, confidence: float, out: Path) -> str:
    calibration = result.policy.calibration
    assert calibration
    models = ", ".join(model or "an unrecorded model" for model in calibration.models)
    command = shlex.join(["turnwatch", "watch", "--policy", str(out), "--enforce"])
    kind = "are good" if calibration.basis == "good" else "ended by themselves"
    lines = [
        f"Of {len(sample.runs):,} runs, {len(sample.good):,} {kind}.{left_out(sample.left_out)}",
        f"The thresholds come from {counted(result.threshold_tasks, 'task')}. "
        f"With {percent(confidence)} confidence:",
        *(
            f"  {action} at most {percent(tier.budget)} of {RUNS[calibration.basis]} "
            f"(bound {tier.bound:.1%}), above a score of {tier.threshold:g}"
            for action, tier in [("Tier 2 escalates", result.tier2), ("Tier 3 stops", result.tier3)]
        ),
        one_line(f"That holds for {', '.join(calibration.formats)} runs of {models}.", 1000),
        one_line(f"Wrote {out}. Use it with: {command}", 2000),
    ]
    return "\n".join(lines)


def _stops(stops: list[PastStop]) -> str:
    lines = [
        "A run that finished may have failed, so this is no bound on the runs that solve a task.",
        "Each session counts once, as a task. Many sessions on one task flatter the bound.",
        f"Past runs that it would have stopped: {len(stops) or 'none'}.",
    ]
    for stop in stops[:LISTED_STOPS]:
        where = f"turn {stop.turn} of {stop.turns}, {stop.ended or 'no ending'}"
        lines.append(f"  {one_line(stop.path, 1000)}, run {stop.run}: {where}")
    if len(stops) > LISTED_STOPS:
        lines.append(f"  and {len(stops) - LISTED_STOPS:,} more, which --json lists")
    return "\n".join(lines)


def _notes(result: Calibrated, sample: Sample) -> list[str]:
    calibration = result.policy.calibration
    assert calibration
    notes = []
    if sample.stopped:
        notes.append(
            f"{len(sample.stopped)} runs were cut short; for caution, each is taken as "
            "a good run above any threshold"
        )
    if len(calibration.formats) > 1 or len(calibration.models) > 1:
        notes.append(
            "the budget holds for this mix of formats and models, not for each alone; "
            "for that, calibrate a policy for each"
        )
    return notes
