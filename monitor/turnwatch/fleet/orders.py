"""Holds people's orders in a table until their sidecar syncs, since pods accept no connections."""

import secrets
from collections import defaultdict
from collections.abc import Mapping, Sequence

import anyio
import sqlalchemy as sa
from sqlalchemy import Connection

from turnwatch.core.fleet import ORDER_SECONDS, FleetOrder, OrderAnswer
from turnwatch.core.lifecycle.inputs import Ordered
from turnwatch.enforce.orders import RefusedError
from turnwatch.fleet.database import FleetDatabase, Row, now
from turnwatch.fleet.schema import clean, orders

POLL_SECONDS = 0.1
ANSWER_SECONDS = 25  # shorter than the 30 s for which the commands wait

_CURRENT = sa.select(orders).where(orders.c.time > sa.bindparam("since")).order_by(orders.c.time)


def exchange_orders(
    connection: Connection, answers: Mapping[str, Sequence[OrderAnswer]], time: float
) -> dict[str, list[FleetOrder]]:
    """Records these sidecars' answers, and returns the current orders for each."""
    handed: dict[str, list[FleetOrder]] = defaultdict(list)
    for row in connection.execute(_CURRENT, {"since": time - ORDER_SECONDS}).all():
        if row.sidecar not in answers:
            continue
        order = FleetOrder(id=row.id, run=row.run, order=row.name, by=row.by, turns=row.turns)
        handed[row.sidecar].append(order)
        answer = next((each for each in answers[row.sidecar] if each.id == row.id), None)
        if answer and not row.answered:
            refusal = answer.refusal and clean(answer.refusal, 2000)
            this = orders.update().where(orders.c.id == row.id)
            connection.execute(this.values(answered=True, refusal=refusal))
    return handed


async def deliver(database: FleetDatabase, order: Ordered, sidecar: str, run: str) -> None:
    """Waits until the sidecar has obeyed, or raises RefusedError. `run` is its local id."""
    id = secrets.token_hex(12)
    row = {"id": id, "sidecar": sidecar, "run": run, "name": order.order, "by": clean(order.by)}
    placing = orders.insert().values(**row, turns=order.turns, answered=False)
    await database.write(lambda db: db.execute(placing.values(time=now(db))).close())

    def look(connection: Connection) -> tuple[float, Row]:
        return now(connection), connection.execute(orders.select().where(orders.c.id == id)).one()

    while True:
        await anyio.sleep(POLL_SECONDS)
        time, placed = await database.read(look)
        if placed.refusal:
            raise RefusedError(placed.refusal)
        if placed.answered:
            return
        if time > placed.time + ANSWER_SECONDS:
            raise RefusedError(
                f"its sidecar did not answer in {ANSWER_SECONDS} s; the order lapses after"
                f" {ORDER_SECONDS} s, and the run will show whether it arrived"
            )
