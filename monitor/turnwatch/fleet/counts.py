"""The names and amounts of the running sums in the table `totals`. All of it is pure. The sidecar's counters, worked out again from what it reports. All of it is pure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, get_args

from turnwatch.core.account.bill import Bill
from turnwatch.core.audit.records import Verdict
from turnwatch.core.events import Ending
from turnwatch.core.lifecycle.state import State
from turnwatch.core.listing import MARKS, Totals, marks_of
from turnwatch.core.records import OrderName
from turnwatch.core.scope.settings import BreachRule
from turnwatch.ledger.entries import Entry
from turnwatch.metrics import COMMAND_STATUSES, ESCALATIONS, STOP_RESULTS


class Counter(NamedTuple):
    help: str
    label: str = ""
    values: tuple[str, ...] = ("",)  # a sidecar can send any other, which is not counted


COUNTERS = {
    "turns": Counter("Model responses."),
    "tokens": Counter("Tokens that agents used."),
    "cost_dollars": Counter("US dollars, for the tokens that have a price."),
    "unpriced_runs": Counter("Runs that used a model with no known price."),
    "commands": Counter("Shell commands.", "status", COMMAND_STATUSES),
    "opaque_commands": Counter("Commands whose effects are unknown."),
    "claims": Counter("Claims of success judged.", "verdict", get_args(Verdict)),
    "breaches": Counter("Calls that broke a scope rule.", "rule", get_args(BreachRule)),
    "runs_ended": Counter("Runs that ended.", "ending", get_args(Ending)),
    "runs_wandered": Counter("Ended runs that the paper's v1 flags."),
    "runs_outside_calibration": Counter("Live runs that their calibration does not cover."),
    "runs_refused_grant": Counter("Runs that were due to stop, and got no grant."),
    "decisions": Counter("Decisions of the policies.", "tier", ("1", "2", "3")),
    "escalations": Counter("Tier 2 decisions.", "rule", ESCALATIONS),
    "stops": Counter("What came of Tier 3 decisions.", "result", STOP_RESULTS),
    "orders": Counter("People's orders.", "order", get_args(OrderName)),
    "tampering": Counter("Tampering found.", "target", ("transcript", "ledger")),
}


def key(name: str, value: object = "") -> str:
    """In the table `totals`."""
    return f"count.{name}.{value}"


def of_entry(entry: Entry) -> Iterator[str]:
    """The keys that it adds one to."""
    for name, value in _named_by(entry):
        if str(value) in COUNTERS[name].values:
            yield key(name, value)


def of_change(before: State | None, after: State) -> Iterator[str]:
    """The keys that a run's new state adds one to."""
    run = after.run
    if _has_ended(after) and not (before and _has_ended(before)):
        if run.ended:
            yield key("runs_ended", run.ended)
        if run.paper_verdict:
            yield key("runs_wandered")
    yield from _traits(after) - (_traits(before) if before else set())


def _named_by(entry: Entry) -> Iterator[tuple[str, object]]:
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
        "runs_outside_calibration": state.heard_at and state.run.outside,
        "runs_refused_grant": state.grant_refusal,
    }
    return {key(name) for name in holds if holds[name]}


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
        for key in of_change(before, after):
            sums[key] += 1
    for entry in entries:
        for key in of_entry(entry):
            sums[key] += 1
    return sums


def page_sums(state: State) -> Sums:
    """Gives a run's part in the page's counts, which is taken back with the run."""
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


def counted(rises: Mapping[str, float], held: Mapping[str, float]) -> Sums:
    """Gives what to add when these counters change by these amounts.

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
