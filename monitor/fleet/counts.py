"""The names and amounts of the running sums in the table `totals`. All of it is pure."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from monitor.core.account.bill import Bill
from monitor.core.lifecycle.state import State
from monitor.core.listing import MARKS, Totals, marks_of
from monitor.fleet import counters
from monitor.ledger.entries import Entry

Sums = dict[str, float]


def changes(before: State | None, after: State | None, entries: Sequence[Entry]) -> Sums:
    """What to add when a run goes from one state to the next, or when entries are chained.

    `before` is None for a new run. Entries come once each, with both states None.
    """
    sums: Sums = defaultdict(float)
    for sign, state in ((-1, before), (1, after)):
        for name, amount in (page_sums(state) if state else {}).items():
            sums[name] += sign * amount
    if after:
        for key in counters.of_change(before, after):
            sums[key] += 1
    for entry in entries:
        for key in counters.of_entry(entry):
            sums[key] += 1
    return sums


def page_sums(state: State) -> Sums:
    """Gives a run's part in the page's counts, which is taken back with the run."""
    return {f"page.{name}": 1.0 for name in ("runs", *marks_of(state))}


def spent_sums(bill: Bill, *, wandered: bool) -> Sums:
    """Gives the part of a run's responses in the page's totals, which is taken back likewise."""
    spent = {
        "turns": bill.turns,
        "tokens": bill.tokens,
        "cost": bill.known,
        "priced": bool(bill.known) or bill.cost is not None,
        "unknown_cost": bill.cost is None,
    }
    parts = ("", "wandered_") if wandered else ("",)
    return {f"page.{part}{name}": float(spent[name]) for part in parts for name in spent}


def counted(rises: Mapping[str, float], held: Mapping[str, float]) -> Sums:
    """Gives what to add when these counters change by these amounts.

    A counter never falls. What it should have lost is noted under its `advance_key`, and is taken
    from its next rises.
    """
    sums: Sums = {}
    for name, rise in rises.items():
        shown = max(0.0, rise - held.get(advance_key(name), 0))
        sums |= {counters.key(name): shown, advance_key(name): shown - rise}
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
