"""Remembers a little of what was pruned, so that reading a transcript again repeats nothing.

It keeps a digest of each entry's key, and each run's state. Neither is shown anywhere.
"""

import hashlib
import sqlite3
import zlib
from typing import Literal

Numbered = Literal["runs", "looks"]  # a collector follows these tables by their rowids

_TABLES = (
    # It has one row once anything is pruned. `runs` and `looks` are the highest rowids so far.
    "pruned (id INTEGER PRIMARY KEY, until REAL NOT NULL, runs INTEGER, looks INTEGER)",
    # `watch` and `run` hold the state that each of those owners had.
    """pruned_runs (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        path TEXT,
        entries INTEGER NOT NULL DEFAULT 0,
        watch BLOB,
        run BLOB
    )""",
    # `run` is a number in the table above, or null for a key that must never be forgotten.
    "pruned_keys (digest INTEGER PRIMARY KEY, run INTEGER)",
    """pruned_exempt (
        calibration TEXT NOT NULL,
        id TEXT NOT NULL,
        crossed INTEGER NOT NULL,
        finished INTEGER NOT NULL,
        PRIMARY KEY (id, calibration)
    ) WITHOUT ROWID""",
)


class Pruned:
    SCHEMA = "".join(f"CREATE TABLE IF NOT EXISTS {table};" for table in _TABLES)

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def add_empty_stand_ins(self) -> None:
        """Makes empty temporary tables, so that an older store can be read without writing."""
        if not self._exists("SELECT 1 FROM sqlite_master WHERE name = 'pruned'"):
            self._db.execute("PRAGMA temp_store = MEMORY")
            for table in _TABLES:
                self._db.execute(f"CREATE TEMP TABLE {table}")

    def until(self) -> float | None:
        """Returns the time before which records may be missing, if any were pruned."""
        return next((until for (until,) in self._db.execute("SELECT until FROM pruned")), None)

    def reaches(self, since: float) -> bool:
        """Whether anything was pruned from that time on, or of a run that was at work since."""
        return self._exists(
            "SELECT 1 FROM pruned WHERE until >= ?1"
            " OR EXISTS (SELECT 1 FROM runs JOIN pruned_runs USING (id) WHERE updated >= ?1)",
            since,
        )

    def has_key(self, key: str) -> bool:
        return self._exists("SELECT 1 FROM pruned_keys WHERE digest = ?", key_digest(key))

    def has_run(self, run: str) -> bool:
        """Whether any part of this run was pruned."""
        return self._exists("SELECT 1 FROM pruned_runs WHERE id = ?", run)

    def state(self, run: str, owner: str) -> bytes | None:
        query = "SELECT iif(? = 'run', run, watch) FROM pruned_runs WHERE id = ?"
        row = self._db.execute(query, (owner, run)).fetchone()
        return zlib.decompress(row[0]) if row and row[0] else None

    def note(self, until: float) -> None:
        """Records how far pruning reaches, and the highest rowids. Call it before deleting rows."""
        self._db.execute(
            "REPLACE INTO pruned VALUES (1, max(?, coalesce((SELECT until FROM pruned), 0)),"
            f" {next_rowid('runs')} - 1, {next_rowid('looks')} - 1)",
            (until,),
        )

    def add_keys(self, run: str | None, path: str | None, keys: list[str]) -> None:
        number = None
        if run:
            ((number,),) = self._db.execute(
                "INSERT INTO pruned_runs (id, path, entries) VALUES (?, ?, ?) ON CONFLICT (id)"
                " DO UPDATE SET entries = entries + excluded.entries RETURNING number",
                (run, path, len(keys)),
            )
        rows = [(key_digest(key), number) for key in keys]
        self._db.executemany("REPLACE INTO pruned_keys VALUES (?, ?)", rows)

    def add_state(self, run: str, owner: str, path: str, state: bytes) -> None:
        column = "run" if owner == "run" else "watch"
        self._db.execute(
            f"INSERT INTO pruned_runs (id, path, {column}) VALUES (?1, ?2, ?3)"
            f" ON CONFLICT (id) DO UPDATE SET path = ?2, {column} = ?3",
            (run, path, zlib.compress(state)),
        )

    def add_exempt(self, run: str, calibration: str, *, crossed: bool, finished: bool) -> None:
        self._db.execute(
            "INSERT INTO pruned_exempt VALUES (?1, ?2, ?3, ?4) ON CONFLICT (id, calibration)"
            " DO UPDATE SET crossed = crossed OR ?3, finished = finished OR ?4",
            (calibration, run, crossed, finished),
        )

    def _exists(self, query: str, *values: object) -> bool:
        return self._db.execute(query, values).fetchone() is not None


def key_digest(key: str) -> int:
    digest = hashlib.blake2b(key.encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def next_rowid(table: Numbered) -> str:
    """Returns the SQL for an unused rowid, since SQLite would reuse those of deleted rows."""
    highest = f"(SELECT max(rowid) FROM {table})", f"(SELECT {table} FROM pruned)"
    return f"1 + max(coalesce({highest[0]}, 0), coalesce({highest[1]}, 0))"
