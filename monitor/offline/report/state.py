"""A source: what sidecars recorded."""

import json
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from monitor.core.account.responses import Response
from monitor.core.durations import Window
from monitor.core.errors import StoreError
from monitor.core.lifecycle.state import State
from monitor.core.signals.reading import Reading
from monitor.offline.replay import modified
from monitor.offline.report.concerns import NO_DETAILS, Entry, concern, concerns_in
from monitor.offline.report.records import Concern, Kind, RunRecord
from monitor.offline.report.savings import crossing_turn, overrun
from monitor.store.store import Store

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
