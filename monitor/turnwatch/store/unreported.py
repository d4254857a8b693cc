"""Finds what a collector has not yet been sent.

There is no separate queue. Rows are sent in the order in which they were written, and marks say how
far each collector has confirmed them.
"""

import sqlite3
from typing import Any, NamedTuple

import msgspec

from turnwatch.core.account.caps import FleetSpending

# Where `watch` and `run` both follow a run, the fleet sees it as `run` does.
_SHOWN = "(owner = 'run' OR NOT EXISTS (SELECT 1 FROM runs r WHERE r.id = {} AND r.owner = 'run'))"


class Marks(NamedTuple):
    """Holds the number of the last row of each kind that a collector has confirmed."""

    entry: int = 0
    run: int = 0
    look: int = 0
    response: int = 0


class Unreported:
    SCHEMA = """
        CREATE TABLE IF NOT EXISTS reported (
            collector TEXT PRIMARY KEY,
            entry INTEGER NOT NULL,
            run INTEGER NOT NULL,
            look INTEGER NOT NULL
        ) WITHOUT ROWID;
        CREATE TABLE IF NOT EXISTS fleet_spending (
            collector TEXT PRIMARY KEY,
            asked_at REAL NOT NULL,
            hourly_dollars BLOB NOT NULL
        ) WITHOUT ROWID;
    """

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def upgrade(self) -> None:
        self._db.execute("ALTER TABLE reported ADD COLUMN response INTEGER NOT NULL DEFAULT 0")

    def marks(self, collector: str) -> Marks:
        query = "SELECT entry, run, look, response FROM reported WHERE collector = ?"
        return Marks(*self._db.execute(query, (collector,)).fetchone() or ())

    def by_all(self, collector: str | None) -> Marks:
        """Returns what every collector has confirmed, including this one, which may be new."""
        marks = self._db.execute("SELECT entry, run, look, response FROM reported").fetchall()
        marks.append(self.marks(collector) if collector else Marks(*[2**63 - 1] * 4))
        return Marks(*map(min, zip(*marks, strict=True)))

    def has_others(self, collector: str | None) -> bool:
        query = "SELECT 1 FROM reported WHERE collector IS NOT ?"
        return self._db.execute(query, (collector,)).fetchone() is not None

    def forget_collectors(self) -> int:
        self._db.execute("DELETE FROM fleet_spending")
        return self._db.execute("DELETE FROM reported").rowcount

    def confirm(self, collector: str, marks: Marks) -> None:
        self._db.execute("REPLACE INTO reported VALUES (?, ?, ?, ?, ?)", (collector, *marks))

    def runs(self, after: int, limit: int) -> list[tuple[int, bytes, float]]:
        """Returns the runs that changed after a mark. Each write gives a row a higher rowid."""
        return self._rows("summary, updated", "runs", "runs.id", after, limit)

    def looks(self, after: int, limit: int) -> list[tuple[int, str, int, float | None, bytes]]:
        return self._rows("run, number, score, reading", "looks", "looks.run", after, limit)

    def responses(self, after: int, limit: int) -> list[tuple[int, bytes]]:
        query = "SELECT revision, data FROM responses WHERE revision > ? ORDER BY revision LIMIT ?"
        return self._db.execute(query, (after, limit)).fetchall()

    def note_spending(self, collector: str, spending: FleetSpending) -> None:
        """Keeps the fleet's spending as last heard, for use while the collector is down."""
        row = collector, spending.asked_at, msgspec.json.encode(spending.hourly_dollars)
        self._db.execute("REPLACE INTO fleet_spending VALUES (?, ?, ?)", row)

    def spending(self, collector: str) -> FleetSpending | None:
        query = "SELECT asked_at, hourly_dollars FROM fleet_spending WHERE collector = ?"
        row = self._db.execute(query, (collector,)).fetchone()
        return row and FleetSpending(row[0], msgspec.json.decode(row[1], type=dict[int, float]))

    def _rows(self, columns: str, table: str, run: str, after: int, limit: int) -> list[Any]:
        where = f"rowid > ? AND {_SHOWN.format(run)}"
        query = f"SELECT rowid, {columns} FROM {table} WHERE {where} ORDER BY rowid LIMIT ?"
        return self._db.execute(query, (after, limit)).fetchall()
