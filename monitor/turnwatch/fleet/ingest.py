"""Stores the syncs of several sidecars in one transaction, and works out the answers."""

from collections.abc import Mapping
from functools import partial

import sqlalchemy as sa
from sqlalchemy import Connection

from turnwatch.core.account.summaries import summaries
from turnwatch.core.fleet import Sync, Synced
from turnwatch.fleet import counts
from turnwatch.fleet.account import account_for, readable_responses
from turnwatch.fleet.daily_spending import hourly_dollars, others_daily_dollars
from turnwatch.fleet.database import Values, add, insert_new, now, rows_with, upsert
from turnwatch.fleet.orders import exchange_orders
from turnwatch.fleet.outcomes import note_entries
from turnwatch.fleet.policies import Disarmed, note_policies
from turnwatch.fleet.runs import readable_runs, store_runs
from turnwatch.fleet.schema import clean, entries, looks, sidecars, totals
from turnwatch.fleet.witness import Head, TakenEntry, witness

MAX_READING = 8192  # bytes

_LOCK = (
    sa.select(*sidecars.c[("id", "fault_time", *Head._fields)])
    .where(sidecars.c.id.in_(sa.bindparam("ids")))
    .order_by(sidecars.c.id)
    .with_for_update()
)


def ingest(connection: Connection, syncs: Mapping[str, Sync]) -> dict[str, Synced]:
    """Stores each sidecar's sync, and returns the answer for each sidecar.

    Every replica writes the tables in this order, and rows in the order of their keys, so that no
    two deadlock.
    """
    time = now(connection)
    status = {sidecar: _status_row(sync, time) for sidecar, sync in syncs.items()}
    heads, taken = _witness_all(connection, syncs, status, time)
    chained = [(name, each.entry) for name in taken for each in taken[name] if each.entry]
    changes = [counts.of_entries(entry for _, entry in chained)]
    reported = [
        run
        for sidecar, sync in syncs.items()
        for run in readable_runs(sidecar, status[sidecar]["identity"], sync.runs)
    ]
    stored = store_runs(connection, reported, time)
    changes += [counts.of_run(each.before, each.after) for each in stored]
    _store_looks(connection, syncs, time)
    note_entries(connection, chained, time)
    orders = exchange_orders(connection, {name: s.answers for name, s in syncs.items()}, time)
    disarmed = Disarmed(connection)
    note_policies(connection, (policy for s in syncs.values() for policy in s.policies), time)
    responses = {
        sidecar: readable_responses(status[sidecar]["identity"].get("pod"), sync.responses)
        for sidecar, sync in syncs.items()
    }
    for each in stored:
        if syncs[each.reported.sidecar].version == 1:
            responses[each.reported.sidecar] += summaries(each.after)
    changes.append(account_for(connection, stored, responses, time))
    hourly = hourly_dollars(connection, time)
    others = {
        sidecar: others_daily_dollars(connection, sidecar, hourly, time)
        for sidecar, sync in syncs.items()
        if sync.version == 1
    }
    add(connection, totals, counts.total(changes))
    return {
        sidecar: Synced(
            ledger_seq=heads[sidecar].ledger_seq,
            ledger_fault=heads[sidecar].ledger_fault,
            disarmed=disarmed.among(sync.policies),
            hourly_dollars=hourly,
            others_daily_dollars=others.get(sidecar, 0.0),
            orders=orders.get(sidecar, []),
        )
        for sidecar, sync in syncs.items()
    }


def _status_row(sync: Sync, time: float) -> Values:
    return {
        "identity": {clean(name): clean(value) for name, value in sync.identity.items()},
        "seen": time,
        "has_left": sync.leaving,
        "blind": min(sync.blind, 10**9),  # so that their sum fits
        "undelivered": min(sync.undelivered, 10**9),
    }


def _witness_all(
    connection: Connection, syncs: Mapping[str, Sync], status: Mapping[str, Values], time: float
) -> tuple[dict[str, Head], dict[str, list[TakenEntry]]]:
    """Checks and stores the sidecars' new entries.

    It also locks the sidecars' rows, which keeps two replicas from storing the same sync.
    """
    new = syncs.keys() - {
        id for (id,) in rows_with(connection, sidecars.c.id, syncs, sidecars.c.id)
    }
    insert_new(connection, sidecars, [{"id": n} | status[n] | Head()._asdict() for n in new])
    heads, taken, updates = {}, {}, []
    for name, fault_time, *held in connection.execute(_LOCK, {"ids": list(syncs)}).all():
        hashes = partial(_held_hashes, connection, name)
        heads[name], taken[name] = witness(Head(*held), syncs[name], hashes)
        since = {"fault_time": fault_time or (time if heads[name].ledger_fault else None)}
        updates.append({"id": name} | status[name] | heads[name]._asdict() | since)
    upsert(connection, sidecars, updates)
    upsert(connection, entries, [_entry_row(n, each, time) for n in taken for each in taken[n]])
    return heads, taken


def _held_hashes(connection: Connection, sidecar: str, first: int, last: int) -> dict[int, str]:
    query = sa.select(entries.c.seq, entries.c.hash).where(
        entries.c.sidecar == sidecar, entries.c.seq.between(first, last)
    )
    return {row.seq: row.hash for row in connection.execute(query)}


def _entry_row(sidecar: str, taken: TakenEntry, time: float) -> Values:
    entry = taken.entry or {}
    return {
        "sidecar": sidecar,
        "seq": taken.seq,
        "received": time,
        "hash": taken.hash,
        "kind": clean(entry.get("kind", "")),
        "run": clean(entry.get("run", "")) or None,
        "sealed": taken.sealed,
        "line": taken.line,
    }


def _store_looks(connection: Connection, syncs: Mapping[str, Sync], time: float) -> None:
    rows = [
        {"sidecar": sidecar, "run": look.run, "number": look.number, "received": time}
        | {"score": look.score, "reading": bytes(look.reading)}
        for sidecar, sync in syncs.items()
        for look in sync.looks
        if len(look.reading) <= MAX_READING
    ]
    upsert(connection, looks, rows)
