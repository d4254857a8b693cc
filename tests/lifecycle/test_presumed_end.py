"""Where a format marks no end, words pass for one until a call follows them."""

from msgspec.structs import replace

from turnwatch.core.lifecycle.inputs import Progressed, TimePassed
from turnwatch.core.lifecycle.state import Terms
from turnwatch.core.lifecycle.step import step
from turnwatch.core.run import Run
from turnwatch.store.runs import state_from

RUN = Run(id="r", number=1, path="a.jsonl", format="gemini", turns=30)
WORDS = replace(RUN, ended="finished", end_is_presumed=True)
CONDEMNED = state_from(run=RUN, terms=Terms(), phase="condemned", deadline=100, alert_open=True)


def after_words():
    state, _ = step(CONDEMNED, Progressed(run=WORDS, written=100, live=True), 100)
    return state


def test_words_at_the_deadline_do_not_lift_it():
    state, _ = step(after_words(), TimePassed(), 100.1)
    assert (state.phase, state.stop.deadline, state.episode.alert_open) == ("condemned", 100, True)


def test_words_that_nothing_follows_are_the_end():
    state, _ = step(after_words(), TimePassed(), 110)
    assert (state.stop.deadline, state.episode.alert_open) == (None, False)
