"""Deletes what is old from the collector's database, but keeps the counters and ledgers' heads.

A run's responses leave the page's totals with it. Those of the last day stay stored, so that the
daily cap does not count them twice if another sidecar reports them.
"""

from collections.abc import Callable, Sequence
from functools import partial

import anyio
import sqlalchemy as sa
from sqlalchemy import Connection

from turnwatch.core.quantities import HOUR
from turnwatch.core.text import digest
from turnwatch.fleet import counts, schema
from turnwatch.fleet.account import bills_of, forget_responses, lock_account
from turnwatch.fleet.daily_spending import first_hour
from turnwatch.fleet.database import FleetDatabase, Row, add, now, upsert
from turnwatch.fleet.runs import second_id
from turnwatch.fleet.schema import entries, looks, outcomes, responses, runs, totals
from turnwatch.store.runs import decode_state

ROWS = 200  # a transaction deletes this many, so that nothing waits long for it
PAUSE_SECONDS = 0.02
_ALSO_READ = {runs: (runs.c.state, runs.c.updated), entries: (entries.c.run,)}
_UNTIL = "pruned_until"  # the name of its row in `totals`


async def prune(database: FleetDatabase, keep: float) -> None:
    time = await database.read(now)
    oldest, hour = time - keep, first_hour(time)
    task = sa.func.substr(outcomes.c.name, len(digest()) + 2)  # as in `runs.attempt`
    has_run = sa.or_(
        sa.exists().where(outcomes.c.kind == "run", runs.c.id == outcomes.c.name),
        sa.exists().where(outcomes.c.kind == "task", runs.c.task == task),
    )
    old = {
        runs: runs.c.received < oldest,
        looks: looks.c.received < oldest,
        entries: entries.c.received < oldest,
        outcomes: sa.and_(outcomes.c.time < oldest, ~has_run),
        schema.grants: schema.grants.c.time < time - HOUR,
        schema.orders: schema.orders.c.time < time - HOUR,
        schema.fleet_spending: schema.fleet_spending.c.hour < hour,
    }
    for table, where in old.items():
        await _until_done(database, partial(_delete_some, table=table, where=where))
    await _until_done(database, partial(_forget_some, before=min(oldest, hour * HOUR)))


def pruned_until(connection: Connection) -> float | None:
    """Returns the time before which runs may be missing, if any were pruned."""
    until: float | None = connection.scalar(
        sa.select(totals.c.value).where(totals.c.name == _UNTIL)
    )
    return until


async def _until_done(database: FleetDatabase, step: Callable[[Connection], int]) -> None:
    done = ROWS
    while done == ROWS:
        done = await database.write(step)
        await anyio.sleep(PAUSE_SECONDS)


def _forget_some(connection: Connection, before: float) -> int:
    """Deletes some old responses, except those of runs that are still kept."""
    lock_account(connection)
    its_run = sa.select(runs.c.received).where(runs.c.id == responses.c.run).scalar_subquery()
    query = sa.select(responses.c.id, its_run.label("of_run")).where(responses.c.received < before)
    rows = connection.execute(query.limit(ROWS)).all()
    kept = {row.id: row.of_run for row in rows if row.of_run is not None and row.of_run >= before}
    if kept:
        this = responses.update().where(responses.c.id == sa.bindparam("key"))
        connection.execute(this, [{"key": id, "received": time} for id, time in kept.items()])
    ids = [row.id for row in rows if row.id not in kept]
    add(connection, totals, forget_responses(connection, ids, now(connection)))
    return len(rows)


def _delete_some(connection: Connection, table: sa.Table, where: sa.ColumnElement[bool]) -> int:
    """Deletes some matching rows, and skips any that a sync or another replica is writing."""
    keys = list(table.primary_key)
    query = sa.select(*keys, *_ALSO_READ.get(table, ())).where(where).limit(ROWS)
    if table is entries:
        query = query.order_by(entries.c.received, entries.c.seq)
    rows = connection.execute(query.with_for_update(skip_locked=True, of=table)).all()
    if not rows:
        return 0
    if table is runs:
        _subtract_from_page(connection, rows)
    elif table is looks or table is entries:
        _postpone(connection, table, rows)
    this = table.delete().where(where, *(key == sa.bindparam(key.name) for key in keys))
    connection.execute(this, [row._asdict() for row in rows])
    return len(rows)


def _postpone(connection: Connection, table: sa.Table, rows: Sequence[Row]) -> None:
    """Makes the looks and entries of a kept run as new as the run, so that they stay too.

    Later entries of the same ledger stay as well, since a chain can have no gap.
    """
    firsts = {(row.sidecar, row.run): row for row in reversed(rows) if row.run}
    ids = [id for sidecar, run in firsts for id in (run, second_id(sidecar, run))]
    kept = sa.select(*runs.c["sidecar", "local_id", "received"]).where(runs.c.id.in_(ids))
    for run in connection.execute(kept.order_by(runs.c.id)).all():
        if first := firsts.get((run.sidecar, run.local_id)):
            its = looks.c.run == first.run if table is looks else entries.c.seq >= first.seq
            older = table.c.sidecar == run.sidecar, its, table.c.received < run.received
            connection.execute(table.update().where(*older).values(received=run.received))


def _subtract_from_page(connection: Connection, rows: Sequence[Row]) -> None:
    lock_account(connection)
    states = {row.id: decode_state(row.state) for row in rows}
    parts = list(map(counts.page_sums, states.values()))
    for id, bill in bills_of(connection, states).items():
        parts.append(counts.spent_sums(bill, wandered=states[id].wandered))
    add(connection, totals, {name: -amount for name, amount in counts.total(parts).items()})
    until = max(pruned_until(connection) or 0, *(row.updated for row in rows))
    upsert(connection, totals, [{"name": _UNTIL, "value": until}])
