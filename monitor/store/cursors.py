"""Which state of each transcript has been read, so that a restart passes over the unchanged."""

import os
import sqlite3
from pathlib import Path

from msgspec import Struct


class Cursor(Struct, frozen=True):
    stamp: str = ""  # of the file, once all of it was read
    opening: str = ""  # a digest of its first record
    generation: int = 0  # how often another transcript has taken this path


class Cursors:
    SCHEMA = """
        CREATE TABLE IF NOT EXISTS cursors (
            path BLOB PRIMARY KEY,
            stamp TEXT NOT NULL,
            opening TEXT NOT NULL,
            generation INTEGER NOT NULL
        ) WITHOUT ROWID;
        CREATE TABLE IF NOT EXISTS fatal_lines (
            path BLOB NOT NULL,
            generation INTEGER NOT NULL,
            line INTEGER NOT NULL,
            crashes INTEGER NOT NULL,
            PRIMARY KEY (path, generation, line)
        ) WITHOUT ROWID;
    """

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def get(self, path: Path) -> Cursor | None:
        row = self._db.execute(
            "SELECT stamp, opening, generation FROM cursors WHERE path = ?", (os.fsencode(path),)
        ).fetchone()
        return row and Cursor(*row)

    def put(self, path: Path, cursor: Cursor) -> None:
        self._db.execute(
            "INSERT OR REPLACE INTO cursors VALUES (?, ?, ?, ?)",
            (os.fsencode(path), cursor.stamp, cursor.opening, cursor.generation),
        )

    def note_crash(self, path: Path, generation: int, line: int) -> None:
        self._db.execute(
            "INSERT INTO fatal_lines VALUES (?, ?, ?, 1)"
            " ON CONFLICT DO UPDATE SET crashes = crashes + 1",
            (os.fsencode(path), generation, line),
        )

    def fatal_lines(self, path: Path, generation: int, crashes: int) -> frozenset[int]:
        """The lines at which the sidecar has died at least so often."""
        rows = self._db.execute(
            "SELECT line FROM fatal_lines WHERE path = ? AND generation = ? AND crashes >= ?",
            (os.fsencode(path), generation, crashes),
        )
        return frozenset(line for (line,) in rows)
