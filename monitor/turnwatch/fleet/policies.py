"""Records which policies the sidecars use, and which of them are disarmed across the fleet.

A sidecar learns that its policy is disarmed from the answer to its next sync.
"""

from collections.abc import Iterable
from datetime import UTC, datetime

import sqlalchemy as sa
from sqlalchemy import Connection

from turnwatch.core.fleet import PolicyInUse, Switched
from turnwatch.core.text import one_line
from turnwatch.enforce.orders import RefusedError
from turnwatch.fleet.database import Values, insert, now
from turnwatch.fleet.listing import SILENT_SECONDS
from turnwatch.fleet.schema import clean, disarms, policies

BY_HAND = ""  # stands in for the guarantee, since an operator's disarming covers them all
REFRESH_SECONDS = 5  # `seen` may be this old, so that most syncs need not write it

_DISARMS = sa.select(disarms).order_by(disarms.c.time.desc())
_FRESH = sa.select(policies).where(policies.c.seen > sa.bindparam("since"))


class Disarmed:
    """Says why a policy is disarmed, whether by an operator or for passing its budget."""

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


def put_disarm(connection: Connection, policy: str, guarantee: str, reason: str) -> bool:
    """Returns whether it is new. The first reason stays, since sidecars alert on each new one."""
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
