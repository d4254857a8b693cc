"""Remembers how far each transcript has been read, so that a restart need not read it again.

A cursor lets an unchanged transcript be skipped. A snapshot lets a long one be resumed in the
middle; it is only a cache, and without it the transcript is read from its start.
"""

import os
import sqlite3
from pathlib import Path

import msgspec
from msgspec import Struct

from turnwatch.core.quantities import DAY

KEPT_SECONDS = 14 * DAY
KEPT_BYTES = 128 * 2**20


class Cursor(Struct, frozen=True):
    stamp: str = ""  # the file's stamp when all of it had been read
    opening: str = ""  # a digest of its first record
    generation: int = 0  # how often another transcript has taken this path
    lines: int = 0  # read so far


class Cursors:
    SCHEMA = """
        CREATE TABLE IF NOT EXISTS cursors (
            path BLOB PRIMARY KEY,
            stamp TEXT NOT NULL,
            opening TEXT NOT NULL,
            generation INTEGER NOT NULL,
            lines INTEGER NOT NULL
        ) WITHOUT ROWID;
        CREATE TABLE IF NOT EXISTS fatal_records (
            path BLOB NOT NULL,
            opening TEXT NOT NULL,
            line INTEGER NOT NULL,
            PRIMARY KEY (path, opening, line)
        ) WITHOUT ROWID;
    """

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def get(self, path: Path) -> Cursor | None:
        row = self._db.execute(
            "SELECT stamp, opening, generation, lines FROM cursors WHERE path = ?",
            (os.fsencode(path),),
        ).fetchone()
        return Cursor(*row) if row else None

    def put(self, path: Path, cursor: Cursor) -> None:
        self._db.execute(
            "INSERT OR REPLACE INTO cursors VALUES (?, ?, ?, ?, ?)",
            (os.fsencode(path), *msgspec.structs.astuple(cursor)),
        )

    def mark_gone(self, path: Path) -> None:
        """Notes that a file is gone, so that a later one at its path counts as another."""
        self._db.execute("UPDATE cursors SET opening = 'gone' WHERE path = ?", (os.fsencode(path),))

    def paths(self) -> list[Path]:
        return [Path(os.fsdecode(path)) for (path,) in self._db.execute("SELECT path FROM cursors")]

    def delete(self, path: Path) -> None:
        for table in ("cursors", "fatal_records"):
            self._db.execute(f"DELETE FROM {table} WHERE path = ?", (os.fsencode(path),))

    def mark_fatal(self, path: Path, opening: str, line: int) -> None:
        """Records that this line, of the transcript with this opening, crashed the sidecar."""
        self._db.execute(
            "INSERT OR IGNORE INTO fatal_records VALUES (?, ?, ?)",
            (os.fsencode(path), opening, line),
        )

    def fatal_records(self, path: Path) -> frozenset[tuple[str, int]]:
        """Returns the opening and line of each record at this path that crashed the sidecar."""
        rows = self._db.execute(
            "SELECT opening, line FROM fatal_records WHERE path = ?", (os.fsencode(path),)
        )
        return frozenset((opening, line) for opening, line in rows)


class SealedSnapshot(Struct, frozen=True):
    position: int  # the transcript's content up to this offset is part of the sealing key
    data: bytes


class StoredSnapshots:
    SCHEMA = """
        CREATE TABLE IF NOT EXISTS snapshots (
            path BLOB NOT NULL,
            owner TEXT NOT NULL,
            taken REAL NOT NULL,
            size INTEGER NOT NULL,
            last_entry INTEGER NOT NULL,
            position INTEGER NOT NULL,
            data BLOB NOT NULL,
            PRIMARY KEY (path, owner)
        );
        CREATE INDEX IF NOT EXISTS snapshots_by_time ON snapshots (taken, size);
    """

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def get(self, path: Path, owner: str) -> tuple[SealedSnapshot, int] | None:
        """Returns a snapshot, and the number of the transcript's last ledger entry at the time."""
        row = self._db.execute(
            "SELECT position, data, last_entry FROM snapshots WHERE path = ? AND owner = ?",
            (os.fsencode(path), owner),
        ).fetchone()
        return (SealedSnapshot(row[0], row[1]), row[2]) if row else None

    def put(
        self, path: Path, owner: str, sealed: SealedSnapshot, last_entry: int, now: float
    ) -> None:
        size = len(sealed.data)
        self._db.execute(
            "INSERT OR REPLACE INTO snapshots VALUES (?, ?, ?, ?, ?, ?, ?)",
            (os.fsencode(path), owner, now, size, last_entry, sealed.position, sealed.data),
        )
        self.drop(now - KEPT_SECONDS, KEPT_BYTES)

    def drop(self, before: float, room: float) -> None:
        """Deletes the snapshots from before a time, and then the oldest until the rest fit."""
        self._db.execute(
            """DELETE FROM snapshots WHERE rowid IN (
                SELECT rowid FROM (
                    SELECT rowid, taken, sum(size) OVER (ORDER BY taken DESC) AS used FROM snapshots
                ) WHERE taken < ? OR used > ?
            )""",
            (before, room),
        )
