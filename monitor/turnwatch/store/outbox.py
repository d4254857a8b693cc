"""Queues alerts for delivery, with one row for each alert and receiver.

A row is `pending` until its receiver accepts it, then `done`, and is kept a while so that the same
alert is not queued twice. A row that `repeats` is `firing` in between, and is sent again until it
is resolved. Sidecars that share the store take turns at a receiver through a short lease, which
lapses if its holder dies. A receiver is known only by an opaque key. Callers supply the time and
the transaction.
"""

import sqlite3
from collections.abc import Iterable
from typing import NamedTuple

from turnwatch.core.quantities import DAY

LEASE_SECONDS = 3.0
LONGEST_DELAY_SECONDS = 600.0
REMEMBER_SECONDS = 30 * DAY


class Letter(NamedTuple):
    """Holds one queued alert for one receiver."""

    seq: int
    body: bytes
    created: float
    delivered: float | None  # when it was first accepted
    refusals: int
    resolved: bool


class Outbox:
    SCHEMA = """
    CREATE TABLE IF NOT EXISTS outbox (
        seq INTEGER PRIMARY KEY,
        receiver TEXT NOT NULL,
        id TEXT NOT NULL,
        subject TEXT NOT NULL,
        body BLOB NOT NULL,
        created REAL NOT NULL,
        repeats INTEGER NOT NULL DEFAULT 0,
        state TEXT NOT NULL DEFAULT 'pending',
        due REAL NOT NULL DEFAULT 0,
        delivered REAL,
        refusals INTEGER NOT NULL DEFAULT 0,
        resolved INTEGER NOT NULL DEFAULT 0,
        UNIQUE (receiver, id)
    );
    CREATE INDEX IF NOT EXISTS outbox_open ON outbox (receiver, seq) WHERE state != 'done';
    CREATE INDEX IF NOT EXISTS outbox_repeating ON outbox (subject)
        WHERE repeats AND state != 'done';
    CREATE TABLE IF NOT EXISTS outbox_leases (
        receiver TEXT PRIMARY KEY,
        holder TEXT NOT NULL,
        until REAL NOT NULL,
        rested REAL NOT NULL DEFAULT 0
    );
    """

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    def add(
        self, receiver: str, id: str, subject: str, body: bytes, now: float, *, repeats: bool
    ) -> None:
        self._db.execute(
            "INSERT OR IGNORE INTO outbox (receiver, id, subject, body, created, repeats)"
            " VALUES (?, ?, ?, ?, ?, ?)",
            (receiver, id, subject, body, now, repeats),
        )

    def resolve(self, id: str, subject: str, now: float) -> None:
        """Queues a last sending of each repeating alert about `subject`, whoever queued it."""
        # The resolution is remembered, so that a repeat of it cannot end a later alert.
        is_new = self._db.execute(
            "INSERT OR IGNORE INTO outbox (receiver, id, subject, body, created, state)"
            " VALUES ('', ?, ?, x'', ?, 'done')",
            (id, subject, now),
        ).rowcount
        if is_new:
            self._db.execute(
                "UPDATE outbox SET resolved = 1, state = 'pending', due = 0"
                " WHERE subject = ? AND repeats AND state != 'done'",
                (subject,),
            )

    def due(self, receiver: str, now: float, limit: int) -> list[Letter]:
        """Returns the oldest letters that should be sent now. Those refused before go last."""
        # A time too far ahead means that the clock was set back.
        rows = self._db.execute(
            "SELECT seq, body, created, delivered, refusals, resolved FROM outbox"
            " WHERE receiver = ? AND state != 'done' AND (due <= ? OR due > ?)"
            " ORDER BY state = 'firing', refusals, seq LIMIT ?",
            (receiver, now, now + 2 * LONGEST_DELAY_SECONDS, limit),
        )
        return [Letter(*row)._replace(resolved=bool(row[5])) for row in rows]

    def finish(self, letters: Iterable[Letter]) -> None:
        self._update(letters, "state = 'done', body = x''")

    def repeat(self, letters: Iterable[Letter], now: float, due: float) -> None:
        change = "state = 'firing', refusals = 0, delivered = coalesce(delivered, ?), due = ?"
        self._update(letters, change, now, due)

    def defer(self, letters: Iterable[Letter], due: float) -> None:
        self._update(letters, "refusals = refusals + 1, due = ?", due)

    def _update(self, letters: Iterable[Letter], change: str, *values: float) -> None:
        # A letter that was resolved while in flight stays pending, for its last sending.
        self._db.executemany(
            f"UPDATE outbox SET {change} WHERE seq = ? AND resolved = ? AND state != 'done'",
            [(*values, letter.seq, letter.resolved) for letter in letters],
        )

    def hurry(self, receiver: str) -> None:
        """Makes all of a receiver's letters due now."""
        self._db.execute(
            "UPDATE outbox SET due = 0 WHERE receiver = ? AND state != 'done'", (receiver,)
        )

    def pending(self) -> dict[str, tuple[int, float]]:
        """Returns the size of each receiver's backlog, and when its oldest letter was queued."""
        rows = self._db.execute(
            "SELECT receiver, count(*), min(created) FROM outbox INDEXED BY outbox_open"
            " WHERE state != 'done' AND state != 'firing' GROUP BY receiver"
        )
        return {receiver: (count, oldest) for receiver, count, oldest in rows}

    def prune(self, now: float) -> None:
        """Forgets what was delivered long ago. What is pending is never pruned."""
        self._db.execute(
            "DELETE FROM outbox WHERE state != 'pending' AND created < ?",
            (now - REMEMBER_SECONDS,),
        )

    def lease(self, receiver: str, holder: str, now: float) -> bool:
        """Takes or renews the sole right to send to `receiver`."""
        return bool(
            self._db.execute(
                "INSERT INTO outbox_leases (receiver, holder, until) VALUES (?, ?, ?)"
                " ON CONFLICT (receiver) DO UPDATE"
                " SET holder = excluded.holder, until = excluded.until"
                " WHERE holder = excluded.holder OR until <= ? OR until > excluded.until + 1",
                (receiver, holder, now + LEASE_SECONDS, now),
            ).rowcount
        )

    def release(self, receiver: str, holder: str, until: float) -> None:
        """Gives the lease up, and lets nobody take it before `until`."""
        self._db.execute(
            "UPDATE outbox_leases SET holder = '', until = ? WHERE receiver = ? AND holder = ?",
            (until, receiver, holder),
        )

    def rested(self, receiver: str) -> float:
        """Returns when the receiver's allowance of messages will be full again."""
        rows = self._db.execute("SELECT rested FROM outbox_leases WHERE receiver = ?", (receiver,))
        return float(next((row[0] for row in rows.fetchall()), 0))

    def rest_until(self, receiver: str, when: float) -> None:
        self._db.execute("UPDATE outbox_leases SET rested = ? WHERE receiver = ?", (when, receiver))
