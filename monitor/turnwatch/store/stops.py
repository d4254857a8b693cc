"""Stores what all sidecars of a state folder must know about stops: freezes and grants."""

import sqlite3
from collections.abc import Iterable

from turnwatch.core.fleet import Pool, is_granted
from turnwatch.core.quantities import HOUR

Identity = tuple[int, str]  # a pid, and when that process started


class Freezes:
    """Lists the processes that a sidecar freezes, so that the next can thaw them if it dies."""

    SCHEMA = """
        CREATE TABLE IF NOT EXISTS freezes (
            run TEXT NOT NULL,
            sidecar_pid INTEGER NOT NULL,
            sidecar_started TEXT NOT NULL,
            pid INTEGER NOT NULL,
            started TEXT NOT NULL
        );
    """

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def add(self, run: str, sidecar: Identity, processes: Iterable[Identity]) -> None:
        rows = [(run, *sidecar, *process) for process in processes]
        self._db.executemany("INSERT INTO freezes VALUES (?, ?, ?, ?, ?)", rows)

    def clear(self, run: str, sidecar: Identity) -> None:
        self._db.execute(
            "DELETE FROM freezes WHERE run = ? AND sidecar_pid = ? AND sidecar_started = ?",
            (run, *sidecar),
        )

    def pending(self) -> dict[tuple[str, Identity], list[Identity]]:
        """Returns the frozen processes, by run and sidecar."""
        frozen: dict[tuple[str, Identity], list[Identity]] = {}
        for run, owner, since, pid, started in self._db.execute("SELECT * FROM freezes"):
            frozen.setdefault((run, (owner, since)), []).append((pid, started))
        return frozen


class Grants:
    """Counts the stops that policies were granted in the last hour."""

    # A folder from before this table has its recent stops only among its runs.
    SCHEMA = f"""
        CREATE TABLE IF NOT EXISTS grants (
            run TEXT NOT NULL,
            episode INTEGER NOT NULL,
            pool TEXT NOT NULL,
            time REAL NOT NULL,
            PRIMARY KEY (run, episode)
        ) WITHOUT ROWID;
        INSERT OR IGNORE INTO grants
            SELECT id, json_extract(s, '$.ladder.episode'), 'processes',
                json_extract(s, '$.ladder.stopped_at')
            FROM (SELECT id, CAST(summary AS TEXT) s FROM runs
                  WHERE updated > strftime('%s') - {HOUR})
            WHERE json_extract(s, '$.ladder.taken') LIKE '%condemn%stop%';
    """

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def take(self, run: str, episode: int, pool: Pool, cap: int, now: float) -> bool:
        """Takes one of the hour's stops, at most once an episode. Call it in a transaction."""
        # A time far ahead is from before the clock was set back.
        self._db.execute("DELETE FROM grants WHERE abs(time - ?) > ?", (now, HOUR))
        (others,) = self._db.execute(
            "SELECT count(*) FROM grants WHERE pool = ? AND (run, episode) != (?, ?)",
            (pool, run, episode),
        ).fetchone()
        if granted := is_granted(others, cap):
            self._db.execute("REPLACE INTO grants VALUES (?, ?, ?, ?)", (run, episode, pool, now))
        return granted
