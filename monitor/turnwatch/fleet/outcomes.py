"""Records whether a run, or the latest attempt at a task, solved it.

An outcome that arrives before its run waits in the table until the run does.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from turnwatch.core.fleet import ReportedOutcome, TakenOutcomes
from turnwatch.enforce.orders import RefusedError
from turnwatch.fleet.database import Values, insert, lock, now, rows_with, upsert
from turnwatch.fleet.runs import second_id
from turnwatch.fleet.schema import clean, outcomes, runs
from turnwatch.ledger.entries import Entry

SHORTEST_EARLY_ID = 8  # a shorter one would soon fit some other run

# `settle` turns rows of these kinds into a "run" or a "task", once the run has arrived.
EARLY_RUN, EARLY_TASK, FROM_SIDECAR = "early run", "early task", "sidecar's run"

_HAS_RUN = {
    EARLY_RUN: (runs.c.id >= outcomes.c.name, runs.c.id < outcomes.c.name + "g"),
    EARLY_TASK: (runs.c.task == outcomes.c.name, ~runs.c.subagent),
}
_STARTING = (
    sa.select(runs.c.id)
    .where(runs.c.id >= sa.bindparam("first"), runs.c.id < sa.bindparam("last"))
    .order_by(runs.c.id)
    .limit(2)
)
_DELETE = outcomes.delete().where(
    *(outcomes.c[name] == sa.bindparam(name) for name in ("kind", "name", "time"))
)


def record(connection: Connection, reported: Sequence[ReportedOutcome], by: str) -> TakenOutcomes:
    """Records all the outcomes, or raises RefusedError and records none."""
    lock(connection, "outcomes")
    said = {"by": clean(by), "time": now(connection)}
    attempts = _attempts(connection, [clean(each.task) for each in reported if each.task])
    ids = [each.run for each in reported if each.run]
    whole = {id for (id,) in rows_with(connection, runs.c.id, ids, runs.c.id)}
    rows, covered, waiting = {}, set(), []
    for each in reported:
        if each.run:
            found = [each.run] if each.run in whole else _starting(connection, each.run)
            if len(found) > 1 or not (found or len(each.run) >= SHORTEST_EARLY_ID):
                how_many = "several runs start" if found else "no run starts"
                raise RefusedError(f"nothing was recorded: {how_many} with {each.run!r}")
            key = ("run", found[0]) if found else (EARLY_RUN, each.run)
        else:
            task = clean(each.task or "")
            attempt, found = attempts.get(task, ("", []))
            key = ("task", attempt) if found else (EARLY_TASK, task)
        rows[key] = {"kind": key[0], "name": key[1], "solved": each.solved} | said
        covered.update(found)
        waiting += [] if found else [key[1]]
    upsert(connection, outcomes, list(rows.values()))
    return TakenOutcomes(len(covered), waiting)


def note_entries(connection: Connection, news: Iterable[tuple[str, Entry]], time: float) -> None:
    """Records the outcomes among the entries that these sidecars chained."""
    rows = {}
    for sidecar, entry in news:
        if entry["kind"] == "outcome":
            name = f"{sidecar} {clean(entry['run'])}"
            said = {"solved": entry["solved"], "by": clean(entry["by"]), "time": time}
            rows[name] = {"kind": FROM_SIDECAR, "name": name} | said
    upsert(connection, outcomes, list(rows.values()))


def due(connection: Connection) -> list[tuple[sa.Row[Any], Values]]:
    """Returns the waiting outcomes whose runs have arrived, each with its final kind and name."""
    found: list[tuple[sa.Row[Any], Values]] = []
    for row in _waiting(connection, EARLY_RUN):
        if len(ids := _starting(connection, row.name)) == 1:
            found.append((row, {"kind": "run", "name": ids[0]}))
    early = _waiting(connection, EARLY_TASK)
    attempts = _attempts(connection, [row.name for row in early])
    found += [
        (row, {"kind": "task", "name": attempts[row.name][0]})
        for row in early
        if row.name in attempts
    ]
    for row in _waiting(connection, FROM_SIDECAR):
        sidecar, _, local = row.name.partition(" ")
        own = runs.c.id.in_([local, second_id(sidecar, local)]), runs.c.sidecar == sidecar
        if id := connection.scalar(sa.select(runs.c.id).where(*own)):
            found.append((row, {"kind": "run", "name": id}))
    return found


def settle(connection: Connection) -> None:
    """Attaches the waiting outcomes to their runs, unless a later outcome is already there."""
    lock(connection, "outcomes")
    statement = insert(connection, outcomes)
    new = statement.excluded
    unless_corrected = statement.on_conflict_do_update(
        index_elements=["kind", "name"],
        set_={name: new[name] for name in ("solved", "by", "time")},
        where=outcomes.c.time < new.time,
    )
    for row, key in sorted(due(connection), key=lambda each: (each[0].kind, each[0].name)):
        connection.execute(unless_corrected, row._asdict() | key)
        connection.execute(_DELETE, {"kind": row.kind, "name": row.name, "time": row.time})


def _waiting(connection: Connection, kind: str) -> Sequence[sa.Row[Any]]:
    has_run = [sa.exists().where(*_HAS_RUN[kind])] if kind in _HAS_RUN else []
    return connection.execute(sa.select(outcomes).where(outcomes.c.kind == kind, *has_run)).all()


def _starting(connection: Connection, prefix: str) -> list[str]:
    ids = list(connection.scalars(_STARTING, {"first": prefix, "last": prefix + "g"}))
    return [prefix] if prefix in ids else ids


def _attempts(connection: Connection, tasks: Sequence[str]) -> dict[str, tuple[str, list[str]]]:
    """Returns, for each task, the name of its latest attempt and that attempt's root runs."""
    latest, ids = {}, dict[str, list[str]]()
    shown = runs.c["updated", "id", "attempt", "task", "subagent"]
    for row in sorted(rows_with(connection, runs.c.task, tasks, *shown)):
        if not row.subagent:
            latest[row.task] = row.attempt
            ids.setdefault(row.attempt, []).append(row.id)
    return {task: (attempt, ids[attempt]) for task, attempt in latest.items()}
