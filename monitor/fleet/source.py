"""All that the page may ask of the fleet. It is a `Source`, as monitor/web/source.py describes."""

from typing import Any

from sqlalchemy import Connection

from monitor.core.lifecycle.inputs import Ordered
from monitor.core.lifecycle.state import State
from monitor.core.listing import Listed, Page, Query, Recorded, Totals
from monitor.fleet import details, listing
from monitor.fleet.budget import check_budgets
from monitor.fleet.database import Database, now, upsert
from monitor.fleet.orders import deliver
from monitor.fleet.schema import clean, outcomes
from monitor.fleet.standing import standing
from monitor.sidecar.orders import RefusedError


class FleetSource:
    def __init__(self, database: Database) -> None:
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
