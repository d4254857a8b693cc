"""A source: what sidecars recorded. What stops saved, going by the exempt runs that Tier 3 would have stopped too. Pure."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean

from msgspec.structs import asdict

from turnwatch.calibration.spending import RunSpending
from turnwatch.core.account.responses import Response
from turnwatch.core.errors import StoreError
from turnwatch.core.lifecycle.state import State
from turnwatch.core.quantities import Window
from turnwatch.core.run import Trace
from turnwatch.core.signals.reading import Reading
from turnwatch.offline.replay import modified
from turnwatch.store.store import Store
from turnwatch.views.report.records import (
    NO_DETAILS,
    Concern,
    Entry,
    Kind,
    Overrun,
    RunRecord,
    Savings,
    concern,
    concerns_in,
)


def crossing_turn(entries: Iterable[Entry]) -> int | None:
    """When a run would have been condemned, had it not been exempt."""
    spared = {"kind": "decision", "tier": 3, "action": "exempt"}.items()
    return next((entry["turn"] for entry in entries if spared <= entry.items()), None)


def overrun(state: State, turn: int | None, looks: Iterable[Reading], now: float) -> Overrun | None:
    """None while the run goes on, since its figures would be too low."""
    run = state.run
    if not turn or turn > run.turns or run.subagent or state.is_active(now):
        return None
    look = next((each for each in looks if each.turn == turn), Reading(turn=turn))
    meter = RunSpending(Trace(**asdict(run), looks=(look,)), None)
    return Overrun(run.turns - turn, None if run.cost is None else meter.dollars_after(turn))


def estimate(records: Sequence[RunRecord]) -> Savings | None:
    """A stop saves the mean overrun of its own policy: others cross at other points."""
    overruns: dict[str, list[Overrun]] = defaultdict(list)
    for each in records:
        if each.overrun:
            overruns[each.run.policy].append(each.overrun)
    stops = [each.run.policy for each in records if each.stopped_by_policy]
    if not stops:
        return None
    covered = [policy for policy in stops if policy in overruns]
    turns = {policy: fmean(each.turns for each in found) for policy, found in overruns.items()}
    priced = {
        policy: [each.dollars for each in overruns[policy] if each.dollars is not None]
        for policy in set(covered)
    }
    dollars = {policy: fmean(found) for policy, found in priced.items() if found}
    is_priced = bool(covered) and dollars.keys() == priced.keys()
    return Savings(
        stops=len(stops),
        estimated_stops=len(covered),
        exempt_runs=sum(len(overruns[policy]) for policy in priced),
        priced_runs=sum(map(len, priced.values())),
        turns=round(sum(turns[policy] for policy in covered)) if covered else None,
        dollars=round(sum(dollars[policy] for policy in covered), 6) if is_priced else None,
    )


_OWNERS = ("watch", "run")


def record_of(
    state: State, entries: Iterable[Entry], looks: Iterable[Reading] = (), now: float = math.inf
) -> RunRecord:
    """From a run's state and the ledger's entries about it, wherever those were kept."""
    entries = list(entries)
    concerns = concerns_in(entries, live=True) if entries else _without_entries(state)
    if state.phase == "stopped":
        reason = state.order.reason if state.order else state.reason or state.stopped_by
        # The run may have gone on between the decision and the stop.
        turns = [e["turn"] for e in entries if e["kind"] == "decision" and e["reason"] == reason]
        turn = turns[-1] if turns else state.run.turns
        stop = concern("stopped", f"at turn {turn}, {reason}", live=True)
        concerns = (stop, *concerns)
    return RunRecord(
        state.run,
        max(state.updated, state.stopped_at or 0),
        concerns,
        watched=True,
        stopped_by_policy=state.phase == "stopped" and state.stopped_by == "policy",
        overrun=overrun(state, crossing_turn(entries), looks, now),
    )


def _without_entries(state: State) -> tuple[Concern, ...]:
    """They were pruned, or are on their way. Those of a fork are under its original."""
    run = state.run
    known: list[tuple[object, Kind, str]] = [
        (run.contradicted_claims, "contradicted", "its transcript contradicts a claim"),
        (run.breaches, "breach", "it breached the policy's scope"),
        (state.crossed, "escalated", "it wandered past Tier 3"),
    ]
    return tuple(
        concern(kind, reason + NO_DETAILS, live=True) for holds, kind, reason in known if holds
    )


def read_state(store: Store, window: Window) -> tuple[list[RunRecord], list[Response]]:
    """Earlier runs are there to be counted, so their entries and responses are not read."""
    now, since = time.time(), window.since or 0
    store.derive_totals()
    with store.snapshot():
        states = [(owner, state) for owner in _OWNERS for state in store.runs.since(0, owner)]
        wanted = store.account.runs_between(since, window.until or math.inf)
        wanted |= {s.run.id for _, s in states if max(s.updated, s.stopped_at or 0) >= since}
        records = [
            record_of(state, _entries(store, state.run.id), _looks(store, state, owner), now)
            if state.run.id in wanted
            else record_of(state, ())
            for owner, state in states
        ]
        return records, store.account.of_runs(wanted)


def grown_since(records: Sequence[RunRecord]) -> list[str]:
    """The transcripts that were written to after a sidecar last read them."""
    read_until = {each.run.path: each.last for each in sorted(records, key=lambda each: each.last)}
    return [path for path, last in read_until.items() if (modified(Path(path)) or 0) > last + 1]


def _looks(store: Store, state: State, owner: str) -> Iterator[Reading]:
    yield from (reading for reading, _ in store.runs.looks(state.run.id, owner))


def _entries(store: Store, run: str) -> Iterator[Entry]:
    for line in store.ledger.about(run):
        try:
            yield json.loads(line)
        except ValueError:
            raise StoreError(f"the ledger in {store.folder} is damaged") from None
