"""Works out what to add to the table `totals`, which holds the page's totals and the counters."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from turnwatch.core.account.bill import Bill
from turnwatch.core.lifecycle.state import State
from turnwatch.core.listing import MARKS, Totals, marks_of
from turnwatch.ledger.entries import Entry
from turnwatch.metrics import SHARED_COUNTERS, CounterSpec

COUNTERS = SHARED_COUNTERS | {
    "runs_refused_grant": CounterSpec("Runs that were due to stop, and got no grant.")
}

Sums = dict[str, float]


def of_run(before: State | None, after: State) -> Sums:
    """Returns what to add when a run changes its state. `before` is None for a new run."""
    sums: Sums = defaultdict(float, page_sums(after))
    for name, amount in (page_sums(before) if before else {}).items():
        sums[name] -= amount
    for name in _keys_of_change(before, after):
        sums[name] += 1
    return sums


def of_entries(entries: Iterable[Entry]) -> Sums:
    """Returns what to add when these entries are chained."""
    sums: Sums = defaultdict(float)
    for entry in entries:
        for name, value in _counters_of(entry):
            if str(value) in COUNTERS[name].values:  # a sidecar can send any value
                sums[key(name, value)] += 1
    return sums


def key(name: str, value: object = "") -> str:
    """Returns the name under which `totals` holds a counter with this label value."""
    return f"count.{name}.{value}"


def page_sums(state: State) -> Sums:
    """Returns a run's share of the page's counts, which is taken back when the run is pruned."""
    return {f"page.{name}": 1.0 for name in ("runs", *marks_of(state))}


def spent_sums(bill: Bill, *, wandered: bool) -> Sums:
    """Returns the share of a run's responses in the page's totals."""
    known, is_whole = bill.known, bill.cost is not None
    spent = {
        "turns": bill.turns,
        "tokens": bill.tokens,
        "cost": known,
        "priced": bool(known) or is_whole,
        "unknown_cost": not is_whole,
    }
    parts = ("page.", "page.wandered_") if wandered else ("page.",)
    return {part + name: float(amount) for part in parts for name, amount in spent.items()}


def counter_rises(rises: Mapping[str, float], held: Mapping[str, float]) -> Sums:
    """Returns what to add when these counters change by these amounts.

    A counter never falls. What it should have lost is noted under its `advance_key`, and is taken
    from its next rises.
    """
    sums: Sums = {}
    for name, rise in rises.items():
        shown = max(0.0, rise - held.get(advance_key(name), 0))
        sums |= {key(name): shown, advance_key(name): shown - rise}
    return sums


def advance_key(name: str) -> str:
    return f"advance.{name}"


def total(parts: Iterable[Sums]) -> Sums:
    sums: Sums = defaultdict(float)
    for part in parts:
        for name, amount in part.items():
            sums[name] += amount
    return sums


def page_totals(sums: Mapping[str, float], active: int, urgent: int) -> Totals:
    members: dict[str, Any] = {
        name: round(sums.get(f"page.{name}", 0)) for name in ("runs", *MARKS)
    }
    for part in ("", "wandered_"):
        for name in ("turns", "tokens", "unknown_cost"):
            members[part + name] = round(sums.get(f"page.{part}{name}", 0))
        cost = max(0.0, round(sums.get(f"page.{part}cost", 0), 6))
        members[f"{part}cost"] = cost if sums.get(f"page.{part}priced") else None
    return Totals(active=active, urgent=urgent, **members)


def _keys_of_change(before: State | None, after: State) -> Iterator[str]:
    """Yields the keys of the counters that a run's new state raises by one."""
    run = after.run
    if _has_ended(after) and not (before and _has_ended(before)):
        if run.ended:
            yield key("runs_ended", run.ended)
        if run.paper_verdict:
            yield key("runs_wandered")
    yield from _traits(after) - (_traits(before) if before else set())


def _counters_of(entry: Entry) -> Iterator[tuple[str, object]]:
    match entry:
        case {"kind": "command", "status": status} if not entry.get("proof"):
            yield "commands", status
            if entry.get("opaque"):
                yield "opaque_commands", ""
        case {"kind": "claim", "verdict": verdict}:
            yield "claims", verdict
        case {"kind": "breach", "rule": rule}:
            yield "breaches", rule
        case {"kind": "decision", "tier": tier, "rule": rule, "action": action}:
            yield "decisions", tier
            if tier == 2:
                yield "escalations", rule
            if tier == 3 and action != "stop":
                yield "stops", action
        case {"kind": "stop", "result": result}:
            yield "stops", result
        case {"kind": "order", "order": order}:
            yield "orders", order
        case {"kind": "tamper"}:
            yield "tampering", "transcript"


def _has_ended(state: State) -> bool:
    return state.run.ended is not None or state.run.has_ever_ended


def _traits(state: State) -> set[str]:
    holds = {
        "unpriced_runs": state.run.bill.unpriced,
        "runs_outside_calibration": state.activity.heard_at and state.run.outside,
        "runs_refused_grant": state.attempt.grant_refusal,
    }
    return {key(name) for name in holds if holds[name]}
