"""The fleet's spending of the last day, from each sidecar's hourly figures."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import sqlalchemy as sa
from sqlalchemy import Connection

from monitor.core.durations import HOUR
from monitor.fleet.database import add, upsert
from monitor.fleet.schema import fleet_spending, spending

DAY_HOURS = 24

_OWN = sa.select(spending).where(
    spending.c.sidecar.in_(sa.bindparam("sidecars")), spending.c.hour >= sa.bindparam("first")
)
_ALL = sa.select(sa.func.sum(fleet_spending.c.dollars)).where(
    fleet_spending.c.hour >= sa.bindparam("first")
)


def first_hour(now: float) -> int:
    return int(now // HOUR) - DAY_HOURS + 1


def share_spending(
    connection: Connection,
    reported: Mapping[str, Mapping[int, float]],
    repeated: Iterable[tuple[float, float]],
    now: float,
) -> dict[str, float]:
    """Store each sidecar's figures, and give what all the others have spent.

    `repeated` has the times and amounts that two sidecars have in their figures.
    """
    first = first_hour(now)
    own: dict[str, dict[int, float]] = {sidecar: {} for sidecar in reported}
    for row in connection.execute(_OWN, {"sidecars": list(reported), "first": first}).all():
        own[row.sidecar][row.hour] = row.dollars
    rows = []
    more: dict[int, float] = defaultdict(float)
    for sidecar, figures in reported.items():
        for hour, dollars in figures.items():
            # A lower figure is from a report that came late. A clock may be a little ahead.
            rise = dollars - own[sidecar].get(hour, 0)
            if rise > 0 and first <= hour <= first + DAY_HOURS:
                own[sidecar][hour] = dollars
                more[hour] += rise
                rows.append({"sidecar": sidecar, "hour": hour, "dollars": dollars})
    for time, dollars in repeated:
        if dollars and first * HOUR <= time < now + HOUR:
            more[int(time // HOUR)] -= dollars
    upsert(connection, spending, rows)
    add(connection, fleet_spending, more)
    total = connection.scalar(_ALL, {"first": first}) or 0.0
    return {name: max(0.0, round(total - sum(hours.values()), 6)) for name, hours in own.items()}
