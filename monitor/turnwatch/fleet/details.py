"""Reads what is stored of one run: its signals, its entries, and a timeline of its commands."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection

from turnwatch.core.listing import Recorded
from turnwatch.core.signals.reading import Reading
from turnwatch.core.text import one_line, redacted_start
from turnwatch.core.timelines import MAX_STEPS, MAX_WHOLE
from turnwatch.fleet.database import Row
from turnwatch.fleet.listing import named
from turnwatch.fleet.schema import entries, looks
from turnwatch.ledger.entries import Entry, decode
from turnwatch.runs.stored import MAX_LOOKS

MAX_ENTRIES = 2000


def recorded(connection: Connection, run: str) -> Recorded:
    row = named(connection, run)
    query = sa.select(looks).where(looks.c.sidecar == row.sidecar, looks.c.run == row.local_id)
    newest = connection.execute(query.order_by(looks.c.number.desc()).limit(MAX_LOOKS)).all()
    readings = [(reading, look.score) for look, reading in decoded_looks(reversed(newest))]
    others = sa.and_(_about(row), entries.c.kind != "command")
    return Recorded(_latest(connection, others, MAX_ENTRIES), readings)


def story(connection: Connection, run: str) -> dict[str, Any]:
    commands = sa.and_(_about(named(connection, run)), entries.c.kind == "command")
    latest = _latest(connection, commands, MAX_STEPS)
    count = connection.scalar(sa.select(sa.func.count()).where(commands)) or 0
    earlier = count - len(latest)
    return {
        "problem": None if latest else "No command is recorded. The transcript stays in its pod.",
        "timeline": [_step(number, each) for number, each in enumerate(latest, earlier + 1)],
        "earlier_steps": earlier,
        "scope": None,
    }


def decoded_looks(rows: Iterable[Row]) -> Iterator[tuple[Row, Reading]]:
    """Yields each stored measurement of a run's signals, skipping any that cannot be read."""
    for row in rows:
        with suppress(ValueError, RecursionError):
            yield row, msgspec.json.decode(row.reading, type=Reading)


def encodable(value: Any) -> Any:
    """Escapes file names that are not UTF-8, which the ledger keeps but JSON cannot carry."""
    if isinstance(value, dict):
        return {encodable(name): encodable(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(encodable, value))
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def _about(run: Row) -> sa.ColumnElement[bool]:
    return sa.and_(entries.c.sidecar == run.sidecar, entries.c.run == run.local_id)


def _latest(connection: Connection, where: sa.ColumnElement[bool], limit: int) -> list[Entry]:
    query = sa.select(entries.c.line).where(where).order_by(entries.c.seq.desc()).limit(limit)
    return [encodable(decode(line)) for line in reversed(connection.scalars(query).all())]


def _step(number: int, entry: Entry) -> dict[str, Any]:
    command = str(entry.get("command", ""))
    text = one_line(command, 300)
    return {
        "step": number,
        "turn": None,  # an entry records its line, and not its turn
        "tool": "shell",
        "text": text,
        "whole": "" if command == text else redacted_start(command, MAX_WHOLE),
    } | {name: entry.get(name) for name in ("line", "status", "exit_code")}
