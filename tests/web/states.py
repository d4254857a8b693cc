"""Runs as a sidecar would have saved them."""

from msgspec.structs import replace

from turnwatch.core.account.bill import Bill
from turnwatch.core.account.summaries import summaries
from turnwatch.core.lifecycle.state import Terms
from turnwatch.core.run import Run
from turnwatch.store.runs import state_from
from turnwatch.store.store import Store

THEN = 1_700_000_000


def a_run(**fields):
    """Each field goes to the run or to its state, whichever has it."""
    of_run = {name: fields.pop(name) for name in Run.__struct_fields__ if name in fields}
    run = {"id": "a1", "number": 1, "path": "/srv/a.jsonl", "format": "turnwatch", "turns": 9}
    run |= {"policy": "default", "calling": True}
    state = {"updated": THEN, "terms": Terms(enforce=True)} | fields
    return state_from(run=Run(**run | of_run), **state)


def many_runs(count):
    """One in 5 has no price, one in 10 wandered, and one in 100 made a false claim."""
    return [
        a_run(
            id=f"{n:x}".ljust(8, "-"),
            task=f"Weigh parcel {n}.",
            cwd="/srv/depot",
            ended="finished",
            updated=THEN - n,
            bill=Bill(settled=0.5 if n % 5 else 0),
            paper_verdict=n % 10 == 3,
            contradicted_claims=int(n % 100 == 1),
        )
        for n in range(count)
    ]


def stored(folder, *states, owner="watch"):
    with Store(folder) as store, store.transaction():
        for state in states:
            store.runs.put(owner, state)
            run = replace(state.run, bill=replace(state.run.bill, turns=state.run.turns))
            store.account.add(summaries(replace(state, run=run)))
