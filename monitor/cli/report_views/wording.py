"""The sentences that every view of a report shares. Each is one line of plain text."""

from datetime import datetime
from pathlib import PurePath

from monitor.cli.output import counted
from monitor.core.account.bill import in_dollars
from monitor.core.text import one_line
from monitor.offline.report.records import Concern, Gap, Item, Kind, Report, Savings, Totals

LABELS: dict[Kind, str] = {
    "not_stopped": "Not stopped",
    "stopped": "Stopped",
    "would_stop": "Would be stopped",
    "breach": "Scope breach",
    "contradicted": "Contradicted claim",
    "escalated": "Escalated",
    "unsupported": "Unsupported claim",
}
_MODELS_NAMED = 4


def headline(totals: Totals) -> list[str]:
    since = f" since {moment(totals.since)}" if totals.since else ""
    runs = f"Runs: {totals.runs:,}{since}, with {counted(totals.turns, 'turn')}."
    runs += f" Subagents made {totals.subagent_runs:,} of them." if totals.subagent_runs else ""
    stops = f"Stopped: {totals.stopped:,}; {totals.would_stop:,} would have been"
    stops += f"; {totals.not_stopped:,} could not be." if totals.not_stopped else "."
    return [_spend(totals), runs, stops, *_saved(totals.savings), *totals.unfinished]


def spend(known: float, unpriced_runs: int) -> str:
    if not unpriced_runs:
        return in_dollars(known)
    return f"at least {in_dollars(known)}" if known else "unknown"


def verdict(report: Report) -> str:
    if count := report.totals.need_a_look:
        return f"{counted(count, 'run')} {'needs' if count == 1 else 'need'} a look, worst first:"
    if not report.totals.runs:
        return "No run was found."
    is_partial = report.gaps or report.totals.unfinished
    return "Nothing that was read needs a look." if is_partial else "Nothing needs a look."


def label(item: Item) -> str:
    return LABELS[item.concerns[0].kind] if item.concerns else "No concern"


def task(item: Item, limit: int = 200) -> str:
    return one_line(item.task or PurePath(item.path).name, limit)


def facts(item: Item) -> str:
    project = one_line(PurePath(item.folder or "").name, 40)
    cost = "cost unknown" if item.cost is None else in_dollars(item.cost)
    parts = (item.run[:8], project, counted(item.turns, "turn"), cost, moment(item.last))
    return ", ".join(filter(None, parts))


def reason(item: Item, limit: int = 400) -> str:
    """The worst concern, and how many others there are."""
    if not item.concerns:
        return ""
    others = f" (and {len(item.concerns) - 1} more)" if item.concerns[1:] else ""
    return one_line(item.concerns[0].reason, limit - len(others)) + others


def in_full(concern: Concern) -> str:
    return f"{LABELS[concern.kind]}: {concern.reason}"


def gap(unread: Gap) -> str:
    return f"{one_line(unread.path, 1000)}: {one_line(unread.reason, 400)}"


def gaps_heading(report: Report) -> str:
    whole = report.totals.unreadable_files
    parts = ((whole, "unreadable"), (len(report.gaps) - whole, "read only in part"))
    said = ", ".join(f"{counted(count, 'file')} {how}" for count, how in parts if count)
    return f"Unknown: {said}."


def left_out(totals: Totals) -> list[str]:
    earlier = ((totals.earlier_runs, "earlier run"), (totals.earlier_files, "older file"))
    parts = " and ".join(counted(count, noun) for count, noun in earlier if count)
    lines = [f"Left out: {parts}. `--since all` includes them."] if parts else []
    if totals.copies:
        lines.append(f"Counted once: {counted(totals.copies, 'run')} that another file repeats.")
    return lines


def moment(time: float) -> str:
    try:
        return datetime.fromtimestamp(time).strftime("%Y-%m-%d %H:%M")
    except (OverflowError, OSError, ValueError):  # the agent writes the times
        return "an unknown time"


def _saved(savings: Savings | None) -> list[str]:
    if savings is None:
        return []
    if savings.turns is None:
        return ["Saved: unknown, with no exempt run that crossed Tier 3 and is over."]
    amount, basis = counted(savings.turns, "turn"), counted(savings.exempt_runs, "exempt run")
    if savings.dollars is not None:
        amount += f" and {in_dollars(savings.dollars)}"
        if savings.priced_runs < savings.exempt_runs:
            basis += f" ({savings.priced_runs:,} with a price)"
    stops = counted(savings.stops, "stop")
    if savings.estimated_stops < savings.stops:
        stops = f"{savings.estimated_stops:,} of {stops}"
    return [f"Saved: about {amount} in {stops} by policy, going by {basis} that crossed Tier 3."]


def _spend(totals: Totals) -> str:
    text = f"Spend: {spend(totals.dollars, totals.unpriced_runs)}."
    if not totals.unpriced_runs:
        return text
    causes = [one_line(model, 60) or "an unrecorded model" for model in totals.unpriced_models]
    if rest := causes[_MODELS_NAMED:]:
        causes[_MODELS_NAMED:] = [f"{len(rest)} more"]
    if totals.runs_without_tokens:
        causes.append(f"{totals.runs_without_tokens:,} recorded no tokens")
    return f"{text} No price for {counted(totals.unpriced_runs, 'run')}: {', '.join(causes)}."
