"""Storing the runs that sidecars report, each under an id that is its own in the fleet."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import sqlalchemy as sa
import structlog
from msgspec.structs import replace
from sqlalchemy import Connection

from monitor.core.account.caps import Used
from monitor.core.fleet import RunNews
from monitor.core.lifecycle.state import QUIET_SECONDS, State
from monitor.core.listing import MARKS, marks_of
from monitor.core.text import digest
from monitor.fleet.database import Row, Values, insert_new, upsert
from monitor.fleet.schema import clean, runs
from monitor.store.runs import decode_state, encode_state

log = structlog.get_logger()

MAX_STATE = 256 * 1024  # bytes
FOR_EVER = 1e18
IS_ID = re.compile("[0-9a-f]{1,64}").fullmatch

_HELD = (
    sa.select(*runs.c["id", "sidecar", "local_id", "revision", "identity", "state"])
    .where(runs.c.id.in_(sa.bindparam("ids")), runs.c.sidecar.in_(sa.bindparam("sidecars")))
    .with_for_update()  # against pruning
)


class Reported(NamedTuple):
    sidecar: str
    identity: dict[str, str]
    revision: int
    stored: bytes
    state: State
    is_copy: bool = False

    @property
    def ids(self) -> tuple[str, str]:
        """Ids come from transcripts, which can be alike in two pods. The second's is derived."""
        return self.state.run.id, digest(self.sidecar, self.state.run.id)


def state_of(row: Row) -> State:
    """From a row's `id` and `state`, under its id in the fleet."""
    state = decode_state(row.state)
    return replace(state, run=replace(state.run, id=row.id))


def readable(sidecar: str, identity: dict[str, str], news: Sequence[RunNews]) -> list[Reported]:
    """The latest of each run. A bad one is left out: refused, it would be sent again for ever."""
    latest: dict[str, Reported] = {}
    for each in sorted(news, key=lambda each: each.revision):
        stored = bytes(each.state)
        try:
            state = _checked(stored)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            log.warning("a run is left out", pod=identity.get("pod"), cause=repr(error))
        else:
            own = _with_own_task(identity, state)
            latest[state.run.id] = Reported(sidecar, own, each.revision, stored, state)
    return list(latest.values())


def _with_own_task(identity: dict[str, str], state: State) -> dict[str, str]:
    """Another sidecar of its state folder may be the one that reports a run."""
    if (task := state.terms.task) is None:
        return identity
    others = {name: value for name, value in identity.items() if name != "task"}
    return others | ({"task": clean(task)} if task else {})


def _checked(stored: bytes) -> State:
    if len(stored) > MAX_STATE:
        raise ValueError(f"its state has {len(stored)} bytes")
    state = decode_state(stored)
    if not IS_ID(state.run.id):
        raise ValueError("its id is not hexadecimal")
    if not 0 <= state.run.bill.known < FOR_EVER**2:
        raise ValueError("its cost is no amount")
    return state


class Change(NamedTuple):
    before: State | None
    after: State
    repeated_dollars: float  # more of them, which another state folder has reported too


def store_runs(
    connection: Connection, reported: Sequence[Reported], now: float
) -> Iterator[Change]:
    """The sidecars' rows must be locked."""
    if not reported:
        return
    asked = {
        "ids": [id for each in reported for id in each.ids],
        "sidecars": list({each.sidecar for each in reported}),
    }
    held = {(row.sidecar, row.local_id): row for row in connection.execute(_HELD, asked)}
    new, later = [], []
    for each in reported:
        if (row := held.get((each.sidecar, each.state.run.id))) is None:
            new.append(each)
        elif each.revision > row.revision:
            later.append((each._replace(identity=row.identity), row.id, decode_state(row.state)))
    wanted = {each.ids[0]: each for each in reversed(new)}
    rows = [row_of(each, id, now) for id, each in wanted.items()]
    added = {wanted[id].ids: wanted[id] for id in insert_new(connection, runs, rows)}
    yield from (Change(None, each.state, 0) for each in added.values())
    seconds = {each.ids[1]: each for each in new if each.ids not in added}
    namesakes = _states(connection, [each.ids[0] for each in seconds.values()])
    namesakes |= _states(connection, [each.ids[0] for each, id, _ in later if id != each.ids[0]])

    def counted(each: Reported, id: str) -> Reported:
        return each if id == each.ids[0] else _beside(each, namesakes.get(each.ids[0]))

    rows = [row_of(counted(each, id), id, now) for id, each in seconds.items()]
    for id in insert_new(connection, runs, rows):
        after = counted(seconds[id], id).state
        yield Change(None, after, after.copied.dollars - seconds[id].state.copied.dollars)
    upsert(connection, runs, [row_of(counted(each, id), id, now) for each, id, _ in later])
    for each, id, before in later:
        after = counted(each, id).state
        yield Change(before, after, max(0, after.copied.dollars - before.copied.dollars))


def _states(connection: Connection, ids: list[str]) -> dict[str, State]:
    query = sa.select(runs.c.id, runs.c.state).where(runs.c.id.in_(ids))
    return {row.id: decode_state(row.state) for row in connection.execute(query)} if ids else {}


def _beside(reported: Reported, namesake: State | None) -> Reported:
    """With the same session and start it is the same run, which counts only for what it adds."""
    run, first = reported.state.run, namesake and namesake.run
    is_dated = run.session and run.started and not reported.state.is_posted
    if not (first and is_dated and (first.session, first.started) == (run.session, run.started)):
        return reported
    shared = min(run.turns, first.turns), min(run.tokens, first.tokens)
    state = replace(reported.state, copied=Used(*shared, min(run.bill.known, first.bill.known)))
    return reported._replace(state=state, stored=encode_state(state), is_copy=True)


def row_of(reported: Reported, id: str, now: float) -> Values:
    state, identity = reported.state, reported.identity
    run, marks, task = state.run, marks_of(state), identity.get("task")
    is_due = state.stop_pending and not state.withheld
    active_until = FOR_EVER if is_due else state.updated + QUIET_SECONDS  # as `State.is_active`
    named = (id, run.id, *identity.values(), run.task, run.model, run.format, run.session)
    words = " ".join(filter(None, (*named, run.cwd, run.path)))
    return {
        "id": id,
        "sidecar": reported.sidecar,
        "local_id": run.id,
        "identity": identity,
        "task": task,
        "attempt": task and f"{digest(reported.sidecar, state.terms.launch)} {task}",
        "is_copy": reported.is_copy,
        "pod": identity.get("pod"),
        "revision": reported.revision,
        "received": now,
        "updated": min(state.updated, now),  # a clock that is ahead keeps no run on top
        "active_until": active_until if state.unfinished else None,
        "phase": state.phase,
        "score": run.score,
        "notable": bool(marks) or state.phase != "watching",
        **{str(mark): mark in marks for mark in MARKS},
        "policy": clean(run.policy),
        "guarantee": "" if reported.is_copy else clean(state.calibration),
        "exempt": state.exempt,
        "crossed": state.crossed,
        "ended": run.ended,
        "subagent": run.subagent,
        "words": clean(words.casefold(), 2000),
        "state": reported.stored,
    }
