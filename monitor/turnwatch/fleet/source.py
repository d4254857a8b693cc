"""Answers the page's questions about the fleet, as the `Source` that web/api.py describes."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from turnwatch.core.lifecycle.inputs import Ordered
from turnwatch.core.lifecycle.state import State
from turnwatch.core.listing import Listed, Page, Query, Recorded, Totals
from turnwatch.core.quantities import DAY
from turnwatch.enforce.orders import RefusedError
from turnwatch.fleet import details, listing
from turnwatch.fleet.budget import check_budgets
from turnwatch.fleet.database import FleetDatabase, now, upsert
from turnwatch.fleet.listing import SILENT_SECONDS, is_present
from turnwatch.fleet.orders import deliver
from turnwatch.fleet.policies import Disarmed
from turnwatch.fleet.retention import pruned_until
from turnwatch.fleet.schema import clean, outcomes, policies, sidecars

POLICY_SECONDS = DAY  # a policy is still shown for this long after its last use
MAX_SHOWN = 20


class FleetSource:
    def __init__(self, database: FleetDatabase) -> None:
        self._database = database

    async def listing(self, query: Query) -> Page:
        return await self._database.read(lambda db: listing.page(db, query))

    async def totals(self) -> Totals:
        return await self._database.read(listing.page_totals)

    async def standing(self) -> dict[str, Any]:
        return await self._database.read(standing)

    async def find(self, prefix: str) -> Listed:
        return await self._database.read(
            lambda db: listing.listed(db, [listing.named(db, prefix)], now(db))[0]
        )

    async def recorded(self, run: str) -> Recorded:
        return await self._database.read(lambda db: details.recorded(db, run))

    async def story(self, state: State) -> dict[str, Any]:
        return await self._database.read(lambda db: details.story(db, state.run.id))

    async def give(self, order: Ordered, prefix: str) -> Listed:
        row, time = await self._database.read(lambda db: (listing.named(db, prefix), now(db)))
        if absence := listing.absence(row, time):
            raise RefusedError(f"cannot {order.order} run {row.id}: {absence}")
        await deliver(self._database, order, row.sidecar, row.local_id)
        return await self.find(row.id)

    async def report(self, prefix: str, solved: bool, by: str) -> Listed:
        def store(connection: Connection) -> str:
            run: str = listing.named(connection, prefix).id
            outcome = {"solved": solved, "by": clean(by), "time": now(connection)}
            upsert(connection, outcomes, [{"kind": "run", "name": run} | outcome])
            return run

        run = await self._database.write(store)
        await check_budgets(self._database)
        return await self.find(run)


def standing(connection: Connection) -> dict[str, Any]:
    """Returns what the top of the page shows: which policies are armed, and what is amiss."""
    time = now(connection)
    sums = sa.func.sum(sidecars.c.blind), sa.func.sum(sidecars.c.undelivered)
    present = sa.select(sa.func.count(), *sums).where(is_present(time))
    count, blind, undelivered = connection.execute(present).one()
    shown = _policies(connection, time)
    faulty = sidecars.c.fault_time.is_not(None)
    latest = sa.select(sidecars).where(faulty).order_by(sidecars.c.fault_time.desc())
    return {
        "policies": shown,
        "enforce": any(not policy["unarmed"] for policy in shown),
        "undelivered": int(undelivered or 0),
        "blind": int(blind or 0),
        "failure": None,
        "watching": [],
        "catching_up": False,
        "backlog": 0,
        "pruned_until": pruned_until(connection),
        "sidecars": count,
        "tampered": connection.scalar(sa.select(sa.func.count()).where(faulty)),
        "ledger_faults": [
            {"identity": row.identity, "fault": row.ledger_fault, "time": row.fault_time}
            for row in connection.execute(latest.limit(MAX_SHOWN))
        ],
    }


def _policies(connection: Connection, time: float) -> list[dict[str, Any]]:
    disarmed = Disarmed(connection)
    used = sa.select(policies).where(policies.c.seen > time - POLICY_SECONDS)
    rows = connection.execute(used.order_by(policies.c.seen.desc()).limit(MAX_SHOWN)).all()
    last_seen = {row.name: row.seen for row in reversed(rows)}
    shown = []
    for row in sorted(rows, key=lambda row: (row.name, row.guarantee)):
        if row.seen > last_seen[row.name] - SILENT_SECONDS:  # else another guarantee replaced it
            is_armed_somewhere = (row.seen_armed or 0) > row.seen - SILENT_SECONDS
            unarmed = None if is_armed_somewhere else row.unarmed
            why = disarmed.why(row.name, row.guarantee)
            unarmed = unarmed if why is None else f"it is disarmed across the fleet: {why}"
            shown.append({"name": row.name, "unarmed": unarmed, "budget": row.budget})
    return shown
