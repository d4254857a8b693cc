"""Tells sidecars what the fleet has spent in the last day, for their daily caps."""

from collections.abc import Mapping

import sqlalchemy as sa
from sqlalchemy import Connection

from turnwatch.core.account.caps import start_of_day
from turnwatch.core.quantities import HOUR
from turnwatch.fleet.schema import fleet_spending, runs
from turnwatch.store.runs import decode_state

_HOURS = sa.select(fleet_spending).where(fleet_spending.c.hour >= sa.bindparam("first"))
# `+ 0` keeps the planner from the index of all the fleet's runs of the day.
_OWN = sa.select(runs.c.state).where(
    runs.c.sidecar == sa.bindparam("sidecar"), runs.c.updated + 0 >= sa.bindparam("since")
)


def first_hour(now: float) -> int:
    """Returns the first Unix hour that the daily cap counts."""
    return int(start_of_day(now) // HOUR)


def hourly_dollars(connection: Connection, now: float) -> dict[int, float]:
    rows = connection.execute(_HOURS, {"first": first_hour(now)})
    return {row.hour: dollars for row in rows if (dollars := round(row.dollars, 6)) > 0}


def others_daily_dollars(
    connection: Connection, sidecar: str, hourly: Mapping[int, float], now: float
) -> float:
    """Returns the day's total without this sidecar's runs, which one of version 1 adds itself."""
    stored = connection.scalars(_OWN, {"sidecar": sidecar, "since": start_of_day(now)})
    own = sum(state.run.bill.known for state in map(decode_state, stored) if not state.is_posted)
    return max(0.0, round(sum(hourly.values()) - own, 6))
