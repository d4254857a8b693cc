"""One test of each calibration's budget, over the exempt runs of the whole fleet. Disarming a policy across the fleet. Sidecars hear of it in the answer to their next sync."""

from datetime import UTC, datetime
from functools import partial
from typing import Any

import sqlalchemy as sa
import structlog
from sqlalchemy import ColumnElement, Connection

from turnwatch.core.fleet import Switched
from turnwatch.core.policy.coverage import over_budget, why_over_budget
from turnwatch.core.text import one_line
from turnwatch.enforce.orders import RefusedError
from turnwatch.fleet import outcomes
from turnwatch.fleet.database import FleetDatabase, insert, now
from turnwatch.fleet.listing import SILENT_SECONDS, SOLVED
from turnwatch.fleet.policies import Disarmed
from turnwatch.fleet.schema import clean, disarms, policies, runs

BY_HAND = ""  # in place of a guarantee, since it holds for them all


def put_disarm(connection: Connection, policy: str, guarantee: str, reason: str) -> bool:
    """Whether it is new. The first reason stays, since sidecars alert on each that they hear."""
    row = {"policy": policy, "guarantee": guarantee, "reason": reason, "time": now(connection)}
    statement = insert(connection, disarms).on_conflict_do_nothing().returning(disarms.c.policy)
    return connection.execute(statement, row).first() is not None


def disarm(connection: Connection, policy: str, by: str, reason: str) -> Switched:
    name = _known(connection, policy)
    when = datetime.fromtimestamp(now(connection), UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
    why = f" ({one_line(reason, 500)})" if reason.strip() else ""
    changed = put_disarm(connection, name, BY_HAND, clean(f"{by} disarmed it at {when}{why}", 1000))
    return Switched(name, changed, Disarmed(connection).why(name, BY_HAND))


def arm(connection: Connection, policy: str) -> Switched:
    name = _known(connection, policy)
    by_hand = disarms.delete().where(disarms.c.policy == name, disarms.c.guarantee == BY_HAND)
    changed = connection.execute(by_hand).rowcount > 0
    used = connection.execute(sa.select(policies).where(policies.c.name == name)).all()
    # A calibration that another has replaced no longer matters.
    since = max(row.seen for row in used) - SILENT_SECONDS
    disarmed = Disarmed(connection)
    reasons = (disarmed.why(name, row.guarantee) for row in used if row.seen > since)
    return Switched(name, changed, next(filter(None, reasons), None))


def _known(connection: Connection, policy: str) -> str:
    names = sorted(connection.scalars(sa.select(policies.c.name).distinct()))
    if clean(policy) not in names:
        known = f"the known ones are {', '.join(names)}" if names else "none has joined yet"
        raise RefusedError(f"no sidecar has used a policy {policy!r}; {known}")
    return clean(policy)


log = structlog.get_logger()

CHECK_SECONDS = 2
RECOUNT_SECONDS = 60

# By guarantee: how many runs its budget was a share of, and when. That is the dear count, and it
# falls only by a correction or by pruning, so a recent one is enough to rule a breach out.
Counted = dict[str, tuple[int, float]]

_IS_DISARMED = sa.exists().where(
    disarms.c.policy == policies.c.name, disarms.c.guarantee == policies.c.guarantee
)
_TESTED = sa.select(policies).where(
    policies.c.guarantee != "",
    policies.c.budget.is_not(None),
    policies.c.confidence.is_not(None),
    ~_IS_DISARMED,
)


async def check_budgets(database: FleetDatabase, counted: Counted | None = None) -> None:
    """Safe on any number of replicas at once. Unless there is news, it writes nothing."""
    counted = {} if counted is None else counted
    if await database.read(outcomes.due):
        await database.write(outcomes.settle)
        counted.clear()
    for policy, reason in await database.read(partial(_breaches, counted=counted)):
        disarm = partial(put_disarm, policy=policy.name, guarantee=policy.guarantee, reason=reason)
        if await database.write(disarm):
            log.error("disarmed until it is calibrated anew", policy=policy.name, reason=reason)


def tally(connection: Connection, guarantee: str, basis: str) -> tuple[int, int]:
    """Of the runs that the budget is a share of: how many crossed Tier 3, and of how many."""
    query = sa.select(sa.func.count().filter(runs.c.crossed), sa.func.count()).select_from(runs)
    crossed, total = connection.execute(query.where(_counts(guarantee, basis))).one()
    return crossed, total


def _counts(guarantee: str, basis: str) -> ColumnElement[bool]:
    kind = sa.true() == SOLVED if basis == "good" else runs.c.ended == "finished"
    return sa.and_(
        runs.c.guarantee == guarantee, runs.c.exempt == sa.true(), ~runs.c.subagent, kind
    )


def _breaches(connection: Connection, counted: Counted) -> list[tuple[sa.Row[Any], str]]:
    time, found = now(connection), []
    for policy in connection.execute(_TESTED).all():
        is_over = partial(over_budget, budget=policy.budget, confidence=policy.confidence)
        crossing = sa.select(sa.func.count()).where(
            runs.c.crossed, _counts(policy.guarantee, policy.basis)
        )
        crossed = connection.scalar(crossing) or 0
        total, when = counted.get(policy.guarantee, (0, time))
        if is_over(crossed, max(crossed, total if time - when < RECOUNT_SECONDS else 0)):
            crossed, total = tally(connection, policy.guarantee, policy.basis)
            counted[policy.guarantee] = total, time
            if is_over(crossed, total):
                found.append((policy, why_over_budget(crossed, total, policy.basis, policy.budget)))
    return found
