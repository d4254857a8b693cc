"""The stops of the last hour, counted across the fleet. Which policies the sidecars use, and which of them are disarmed."""

from collections.abc import Iterable

import sqlalchemy as sa
from sqlalchemy import Connection

from turnwatch.core.fleet import Grant, GrantRequest, PolicyInUse, is_granted
from turnwatch.core.quantities import HOUR
from turnwatch.fleet.database import Values, insert, lock, now, upsert
from turnwatch.fleet.schema import clean, disarms, grants, policies, sidecars

REFRESH_SECONDS = 5  # so old may `seen` be, which spares each sync a write that all would wait for

_DISARMS = sa.select(disarms).order_by(disarms.c.time.desc())
_FRESH = sa.select(policies).where(policies.c.seen > sa.bindparam("since"))


class Disarmed:
    def __init__(self, connection: Connection) -> None:
        rows = connection.execute(_DISARMS).all()
        self._by_hand: dict[str, str] = {r.policy: r.reason for r in rows if not r.guarantee}
        self._over_budget: dict[str, str] = {r.guarantee: r.reason for r in rows if r.guarantee}

    def why(self, name: str, guarantee: str) -> str | None:
        return self._by_hand.get(clean(name), self._over_budget.get(clean(guarantee)))

    def among(self, used: Iterable[PolicyInUse]) -> dict[str, str]:
        reasons = {policy.name: self.why(policy.name, policy.guarantee) for policy in used}
        return {name: why for name, why in reasons.items() if why is not None}


def note_policies(connection: Connection, used: Iterable[PolicyInUse], now: float) -> None:
    rows: dict[tuple[str, str], Values] = {}
    for policy in sorted(set(used), key=lambda policy: not policy.unarmed):  # an armed one wins
        name, guarantee = clean(policy.name), clean(policy.guarantee)
        rows[name, guarantee] = {
            "name": name,
            "guarantee": guarantee,
            "budget": policy.budget,
            "confidence": policy.confidence,
            "basis": policy.basis,
            "seen": now,
            "unarmed": clean(policy.unarmed, 2000) if policy.unarmed else None,
            "seen_armed": None if policy.unarmed else now,
        }
    for held in connection.execute(_FRESH, {"since": now - REFRESH_SECONDS}).all():
        row = rows.get(key := (held.name, held.guarantee))
        if row and row["unarmed"] == held.unarmed:
            del rows[key]
    if rows:
        statement = insert(connection, policies)
        new = statement.excluded
        values = {name: new[name] for name in ("budget", "confidence", "basis", "seen", "unarmed")}
        armed = {"seen_armed": sa.func.coalesce(new.seen_armed, policies.c.seen_armed)}
        statement = statement.on_conflict_do_update(
            index_elements=["name", "guarantee"], set_=values | armed
        )
        connection.execute(statement, [rows[key] for key in sorted(rows)])


_FAULT = sa.select(sidecars.c.ledger_fault).where(sidecars.c.id == sa.bindparam("sidecar"))
_IS_ITS_OWN = sa.and_(
    *(grants.c[key] == sa.bindparam(key) for key in ("sidecar", "run", "episode"))
)
# This reads one range of an index, which is as long as the fleet's stops of an hour.
_GIVEN = sa.select(sa.func.count()).where(
    grants.c.pool == sa.bindparam("pool"), grants.c.time > sa.bindparam("since")
)
_OTHERS = sa.select(_GIVEN.scalar_subquery() - _GIVEN.where(_IS_ITS_OWN).scalar_subquery())


def grant(connection: Connection, sidecar: str, asked: GrantRequest) -> Grant:
    if fault := connection.scalar(_FAULT, {"sidecar": sidecar}):
        return Grant(f"the collector grants this sidecar no stop, since its ledger's {fault}")
    policy, cap = clean(asked.policy.name), asked.kills_per_hour
    if (why := Disarmed(connection).why(policy, asked.policy.guarantee)) is not None:
        return Grant(f"the policy is disarmed across the fleet: {why}")
    lock(connection, "grants", asked.pool)
    time = now(connection)
    row = {"pool": asked.pool, "sidecar": sidecar, "run": asked.run, "episode": asked.episode}
    if not is_granted(connection.execute(_OTHERS, row | {"since": time - HOUR}).scalar_one(), cap):
        return Grant(f"the fleet has used up its stops of the hour (kills_per_hour = {cap})")
    # Whoever asks again has yet to stop its run, so the hour counts from now.
    upsert(connection, grants, [row | {"time": time}])
    return Grant(None)
