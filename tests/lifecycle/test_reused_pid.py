"""A pid alone does not name a process: the agent may end, and another program get its number."""

import pytest
from msgspec.structs import replace

from turnwatch.core.lifecycle.effects import Signal
from turnwatch.core.lifecycle.inputs import Examined, OutlivedHalt
from turnwatch.core.lifecycle.state import Order, State, Terms, Tie
from turnwatch.core.lifecycle.step import step
from turnwatch.core.run import Run

AGENT = Tie(pid=70, started="at first", since=0)
LATER = replace(AGENT, started="later")
RUN = Run(id="r", number=1, path="a.jsonl", format="turnwatch", turns=9, calling=True)
TIED = State(run=RUN, terms=Terms(enforce=True)).with_activity(updated=50).with_attempt(tie=AGENT)


@pytest.mark.parametrize(("found", "stage"), [(AGENT, "signalling"), (LATER, None)])
def test_the_last_look_signals_only_the_process_that_was_tied(found, stage):
    ordered = TIED.with_stop(order=Order("a person", "they said so", 90))
    state, _ = step(ordered.with_attempt(stage="preparing"), Examined(found), 100)
    assert state.attempt.stage == stage


@pytest.mark.parametrize(("found", "effects"), [(AGENT, [Signal(AGENT)]), (LATER, [])])
def test_after_a_halt_only_the_process_that_was_tied_is_signalled(found, effects):
    assert step(TIED.after("stop"), OutlivedHalt(Examined(found)), 100)[1] == effects
