"""Prints replayed runs as a table with notes, or as JSON Lines."""

import os
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec

from turnwatch.core.account.bill import Bill, at_least, in_dollars
from turnwatch.core.formats.registry import FORMATS
from turnwatch.core.records import Decision
from turnwatch.core.redact import redact_all
from turnwatch.core.text import one_line
from turnwatch.offline.replay import Replayed
from turnwatch.terminal import counted, plain_console, print_json, prints_unicode

BARS = "▁▂▃▄▅▆▇█"
ASCII_BARS = "_.:-=+*#"
BITS_AT_FULL_BAR = 3
SPARKLINE_WIDTH = 24
SIGNAL_COLUMNS = (
    "turn",
    "score",
    "tool_entropy",
    "diversity",
    "top_share",
    "bigram_repeats",
    "completion_rate",
)


def print_as_json(runs: list[Replayed], signals: bool) -> None:
    """Prints a line for each run. Copies are left out, unless their file holds nothing else."""
    with_originals = {run.trace.path for run in runs if not run.is_copy}
    for run in runs:
        if not (run.is_copy and run.trace.path in with_originals):
            print_json(_as_json(run, signals))


def totals_line(runs: list[Replayed], bill: Bill, unreadable: int, *, is_all_read: bool) -> str:
    unpriced = sum(run.trace.cost is None for run in runs)
    is_torn = any(run.trace.is_torn for run in runs)
    cost = at_least(bill.known, is_whole=is_all_read and not (unpriced or bill.unpriced or is_torn))
    cost += f" ({unpriced:,} without a price)" if unpriced else ""
    tiers = [_tier(run) for run in runs]
    turns = counted(bill.turns, "turn")
    return (
        f"{counted(len(runs), 'run')}, {turns}, cost {cost}: {tiers.count(3):,} would be stopped,"
        f" {tiers.count(2):,} escalated and {tiers.count(1):,} flagged."
        + (f" {counted(unreadable, 'file')} could not be read." if unreadable else "")
    )


def print_runs(runs: list[Replayed], signals: bool, everything: bool) -> None:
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


def _print_table(runs: list[Replayed], signals: bool) -> None:
    from rich.table import Table

    console = plain_console(piped_width=200)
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
        turns = Table(
            *SIGNAL_COLUMNS, box=None, title=f"\n{one_line(run.trace.path)}, run {run.trace.number}"
        )
        for row in _per_turn(run):
            turns.add_row(*(_number(row[column]) for column in SIGNAL_COLUMNS))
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


def _per_turn(run: Replayed) -> list[dict[str, Any]]:
    """Gives each turn's last reading, with the highest score that the policy saw in that turn."""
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
    """Draws a bar for each turn. Where turns must share a bar, it shows their lowest value."""
    width = min(SPARKLINE_WIDTH, len(values))
    bars, shapes = "", BARS if prints_unicode() else ASCII_BARS
    for index in range(width):
        part = values[index * len(values) // width : (index + 1) * len(values) // width]
        bits = min((value for value in part if value is not None), default=None)
        bars += " " if bits is None else shapes[min(7, int(bits / BITS_AT_FULL_BAR * len(shapes)))]
    return bars


def _tier(run: Replayed) -> int:
    return max((decision.tier for decision in (*run.decisions, *run.caps)), default=0)


def _fields(record: object, *names: str) -> dict[str, Any]:
    return {name: getattr(record, name) for name in names}


def _number(value: float | None) -> str:
    return "-" if value is None else str(value) if isinstance(value, int) else f"{value:.2f}"


def _cap_in_words(cap: Decision) -> str:
    return cap.reason + (f"; not to be stopped, since {cap.held}" if cap.held else "")
