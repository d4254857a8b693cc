"""What is done at each start, and every half minute, does not go through all runs."""

from turnwatch.core.run import Run
from turnwatch.store.runs import state_from
from turnwatch.store.store import Store


def a_state(id, **fields):
    return state_from(run=Run(id=id, path="/a", format="f", number=1, ended="finished"), **fields)


def test_the_steps_do_not_grow_with_the_runs(state):
    steps = []
    with Store(state) as store, store.transaction():
        store.runs.put("watch", a_state("exempt", exempt=True, calibration="c"))
        for n in range(500):
            store.runs.put("watch", a_state(str(n), calibration="c"))
        store.db.set_progress_handler(lambda: steps.append(1), 1)
        store.runs.finished_exempt("c")
        assert len(steps) < 500
        assert store.runs.finished_exempt("c") == (0, 1)
