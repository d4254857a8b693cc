import json
import shutil
from pathlib import Path

import pytest

from tests.web.states import THEN, a_run, stored
from turnwatch.core.lifecycle.state import QUIET_SECONDS
from turnwatch.core.listing import Query
from turnwatch.store.store import Store

RELEASED = Path(__file__).parents[1] / "release" / "af8b1b0" / "state"


def listed(folder, owner="watch", now=THEN, **query):
    with Store(folder, create=False) as store:
        store.derive_totals()
        return [each.state for each in store.runs.page(Query(**query), owner, now).runs]


def ids(folder, **options):
    return [state.run.id for state in listed(folder, **options)]


def test_the_worst_come_first(state):
    runs = [
        a_run(id="condemned", phase="condemned"),
        a_run(id="escalated", phase="escalated", score=0.9),
        a_run(id="high", score=0.2),
        a_run(id="low", score=0.1),
        a_run(id="breached", ended="finished", breaches=1, updated=1),
        a_run(id="recent", ended="finished"),
        a_run(id="old", updated=2),
    ]
    stored(state, *reversed(runs))
    assert ids(state) == [each.run.id for each in runs]


@pytest.mark.parametrize("later", [0, QUIET_SECONDS - 1, QUIET_SECONDS])
def test_the_query_and_the_state_agree_on_what_is_active(state, later):
    kinds = [{}, {"deadline": 1}, {"deadline": 1, "withheld": "no"}, {"closed": True}]
    runs = [a_run(id=str(n), **fields) for n, fields in enumerate(kinds)]
    stored(state, *runs)
    active = [each.run.id for each in runs if each.is_active(THEN + later)]
    assert ids(state, only="active", now=THEN + later) == active


def test_a_search_is_for_plain_words_in_any_case(state):
    stored(state, a_run(id="a", task="Größe 100%", cwd="/srv/depot"), a_run(id="b", task="100 g"))
    for words in ("GRÖSSE", "%", "depot 100"):
        assert ids(state, search=words) == ["a"]
    assert ids(state, search="' OR 1 --") == []


def test_a_run_that_two_sidecars_follow_is_listed_once(state):
    stored(state, a_run(turns=1), a_run(id="b", turns=5))
    stored(state, a_run(turns=2), owner="run")
    assert [each.run.turns for each in listed(state, owner=None)] == [2, 5]


@pytest.mark.parametrize("written_since", [False, True])
def test_a_released_folder_is_listed_whole_with_its_false_claims(state, written_since):
    shutil.copytree(RELEASED, state)
    liar = ids(state)[-1]
    with Store(state, create=False) as store, store.transaction():
        claim = {"kind": "claim", "run": liar, "verdict": "contradicted"}
        store.ledger.add(store.ledger.head()[0] + 1, json.dumps(claim).encode())
    if written_since:
        Store(state).close()  # which upgrades it
    before = (state / "turnwatch.db").read_bytes()
    assert len(listed(state, owner=None)) == 16
    found = listed(state, owner=None, only="contradicted")
    assert [(each.run.id, each.run.contradicted_claims) for each in found] == [(liar, 1)]
    assert (state / "turnwatch.db").read_bytes() == before
