import os
from contextlib import suppress
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from turnwatch.cli.options import All, Cluster, FormatName, Jobs, Json, Paths, PolicyName, new_app
from turnwatch.core.account.bill import Bill, at_least, in_dollars
from turnwatch.core.errors import UnreadableError
from turnwatch.core.formats.registry import FORMATS
from turnwatch.core.records import Decision
from turnwatch.core.redact import redact_all
from turnwatch.core.text import one_line
from turnwatch.files.policies import load_policy
from turnwatch.offline.account import UnnamedSubagents
from turnwatch.offline.inputs import INTERRUPTED, EachFile
from turnwatch.offline.replay import Replayed, acts_on_claims, replay_transcript, together
from turnwatch.terminal import counted, print_json, warn

app = new_app()

BARS = "▁▂▃▄▅▆▇█"
BITS_AT_FULL_BAR = 3
SPARKLINE_WIDTH = 24


@app.command()
def replay(
    paths: Paths,
    policy: PolicyName = "default",
    signals: Annotated[bool, typer.Option("--signals", help="Give each turn's signals.")] = False,
    everything: All = False,
    format: FormatName = None,
    jobs: Jobs = None,
    cluster: Cluster = None,
    json: Json = False,
) -> None:
    """Put finished transcripts through the sidecar's core, as if its policy were enforced."""
    rules = load_policy(policy)
    task = partial(replay_transcript, policy=rules, format=format, audit=acts_on_claims(rules))
    results = EachFile(task, paths, format, jobs, cluster)
    subagents = UnnamedSubagents(results.named, results.files)
    is_one_file, files = len(results.files) == 1, []
    with suppress(KeyboardInterrupt):
        for path, file in results:
            if not file.runs:
                warn(f"{path}: holds no run")
            files.append(file)
            results.add(subagents.of(path, file.account))
    every_run, bill = together(files, rules)
    runs = [run for run in every_run if not run.is_copy]
    if json:
        with_rows = {run.trace.path for run in runs}  # a file that is wholly a copy gets rows too
        for run in every_run:
            if not (run.is_copy and run.trace.path in with_rows):
                print_json(_as_json(run, signals))
    elif runs:
        is_all_read = not (results.failures or results.unread)
        totals = _totals(runs, bill, len(results.failures), is_all_read=is_all_read)
        print(f"{totals} {results.unfinished}".strip())
        _print_runs(runs, signals, everything or signals or is_one_file)
    if results.unread:
        raise typer.Exit(INTERRUPTED)
    raise typer.Exit(UnreadableError.exit_code if results.failures else 0)


def _tier(run: Replayed) -> int:
    return max((decision.tier for decision in (*run.decisions, *run.caps)), default=0)


def _totals(runs: list[Replayed], bill: Bill, unreadable: int, *, is_all_read: bool) -> str:
    unpriced = sum(run.trace.cost is None for run in runs)
    is_torn = any(run.trace.unreadable_turn is not None for run in runs)
    cost = at_least(bill.known, is_whole=is_all_read and not (unpriced or bill.unpriced or is_torn))
    cost += f" ({unpriced:,} without a price)" if unpriced else ""
    tiers = [_tier(run) for run in runs]
    turns = counted(bill.turns, "turn")
    return (
        f"{counted(len(runs), 'run')}, {turns}, cost {cost}: {tiers.count(3):,} would be stopped,"
        f" {tiers.count(2):,} escalated and {tiers.count(1):,} flagged."
        + (f" {counted(unreadable, 'file')} could not be read." if unreadable else "")
    )


def _print_runs(runs: list[Replayed], signals: bool, everything: bool) -> None:
    problems = [r for r in runs if _tier(r) > 1 or r.held or r.breaches or r.skipped_lines]
    if shown := runs if everything else sorted(problems, key=_tier, reverse=True):
        print()
        _print_table(shown, signals)
    for format in (FORMATS[name] for name in sorted({run.trace.format for run in runs})):
        if not format.has_exit_codes:
            missing = "exit codes" if format.has_results else "results"
            print(f"\nThe {format.name} format records no {missing}: they are unknown.")
    for missing in dict.fromkeys(run.trace.missing for run in runs if run.trace.missing):
        print(f"\n{counted(sum(r.trace.missing == missing for r in runs), 'run')}: {missing}")
    if unlisted := len(runs) - len(shown):
        print(f"\n`--all` lists {counted(unlisted, 'more run')}.")


def _as_json(run: Replayed, signals: bool) -> dict[str, Any]:
    trace = run.trace
    shown = ("tier", "turn", "rule", "reason", "evidence", "score", "threshold", "held")
    decisions = [_fields(each, *shown) for each in run.decisions]
    for decision in decisions:
        decision["evidence"] = redact_all(decision["evidence"])
    fields = ("number", "format", "model", "subagent", "turns", "tokens", "ended")
    report = {
        "path": trace.path,
        "run": trace.id,
        **{name: getattr(trace, name) for name in fields},
        "task": trace.task,
        "cost": 0 if run.is_copy else trace.cost,
        "copy": run.is_copy,
        "usage": trace.bill.usage,
        "breaches": [_fields(each, "rule", "what", "command", "line") for each in run.breaches],
        "caps": [_fields(each, "tier", "turn", "rule", "reason", "held") for each in run.caps],
        "wandered": trace.paper_verdict,
        "skipped_lines": run.skipped_lines,
        "has_results": FORMATS[trace.format].has_results,
        "has_exit_codes": FORMATS[trace.format].has_exit_codes,
        "missing": trace.missing or None,
        "decisions": decisions,
        "held": run.held,
    }
    return report | {"signals": _per_turn(run)} if signals else report


def _fields(record: object, *names: str) -> dict[str, Any]:
    return {name: getattr(record, name) for name in names}


def _per_turn(run: Replayed) -> list[dict[str, Any]]:
    """Each turn's last reading, with the highest score that the policy saw in it."""
    rows: list[dict[str, Any]] = []
    looks = zip(run.trace.looks, run.scores, strict=True)
    for _, group in groupby(looks, key=lambda look: look[0].turn):
        readings, scores = zip(*group, strict=True)
        highest = max((score for score in scores if score is not None), default=None)
        rows.append(msgspec.structs.asdict(readings[-1]) | {"score": highest})
    if not rows or rows[-1]["turn"] < run.trace.turns:
        # The final reply is not judged, so the last score stands.
        standing = run.scores[-1] if run.scores else None
        rows.append(msgspec.structs.asdict(run.trace.reading) | {"score": standing})
    return rows


def _sparkline(values: list[float | None]) -> str:
    """Where turns must share a bar, it shows the lowest."""
    width = min(SPARKLINE_WIDTH, len(values))
    bars = ""
    for index in range(width):
        part = values[index * len(values) // width : (index + 1) * len(values) // width]
        bits = min((value for value in part if value is not None), default=None)
        bars += " " if bits is None else BARS[min(7, int(bits / BITS_AT_FULL_BAR * len(BARS)))]
    return bars


def _print_table(runs: list[Replayed], signals: bool) -> None:
    from rich.console import Console
    from rich.table import Table

    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    base = os.path.commonpath([Path(run.trace.path).absolute().parent for run in runs])
    table = Table(box=None, pad_edge=False)
    table.add_column("Transcript", overflow="fold")
    for title in ("Run", "Turns", "Cost", "Ended", "Tool entropy", "Peak score", "Decisions"):
        table.add_column(title, no_wrap=title != "Decisions")
    notes = []
    for run in runs:
        name = one_line(os.path.relpath(run.trace.path, base))
        peak = max((score for score in run.scores if score is not None), default=None)
        table.add_row(
            name,
            f"{run.trace.number}{' (sub)' * run.trace.subagent}",
            str(run.trace.turns),
            in_dollars(run.trace.cost),
            run.trace.ended or "unknown",
            _sparkline([row["tool_entropy"] for row in _per_turn(run)]),
            _number(peak),
            ", ".join(f"T{d.tier} at {d.turn}" for d in (*run.decisions, *run.caps)),
            style={3: "red", 2: "yellow"}.get(_tier(run)),
        )
        notes += _notes(f"{name}, run {run.trace.number}", run)
    console.print(table)
    for note in dict.fromkeys(notes):
        console.print(note, soft_wrap=True)
    for run in runs if signals else ():
        columns = (
            "turn",
            "score",
            "tool_entropy",
            "diversity",
            "top_share",
            "bigram_repeats",
            "completion_rate",
        )
        turns = Table(
            *columns, box=None, title=f"\n{one_line(run.trace.path)}, run {run.trace.number}"
        )
        for row in _per_turn(run):
            turns.add_row(*(_number(row[column]) for column in columns))
        console.print(turns)


def _notes(name: str, run: Replayed) -> list[str]:
    notes = []
    for decision in run.decisions:
        if decision.tier > 1 and decision.rule != "scope":  # each breach has a note of its own
            held = f"; not stopped, since {decision.held}" if decision.held else ""
            lines = [
                f"{name}, turn {decision.turn}, Tier {decision.tier}: {decision.reason}{held}",
                *decision.evidence,
            ]
            notes.append("\n" + "\n  ".join(one_line(line, 400) for line in lines))
    notes += [f"\n{name}, turn {cap.turn}: {one_line(_cap_in_words(cap), 400)}" for cap in run.caps]
    notes += [
        f"\n{name}, line {each.line}: {one_line(each.what)}\n  {one_line(each.command, 400)}"
        for each in run.breaches
    ]
    if run.held and not any(decision.held for decision in run.decisions):
        notes.append(f"\n{name} passed Tier 3, but is not stopped, since {one_line(run.held)}")
    if run.skipped_lines:
        lost = counted(run.skipped_lines, "line")
        notes.append(f"\n{one_line(run.trace.path)}: {lost} could not be read")
    return notes


def _number(value: float | None) -> str:
    return "-" if value is None else str(value) if isinstance(value, int) else f"{value:.2f}"


def _cap_in_words(cap: Decision) -> str:
    return cap.reason + (f"; not to be stopped, since {cap.held}" if cap.held else "")
