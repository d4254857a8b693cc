"""The stops that policies were granted in the last hour, by all the sidecars of a state folder."""

import sqlite3

from monitor.core.durations import HOUR
from monitor.core.fleet import Pool, is_granted


class Grants:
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
        """Asking again for one episode uses up no other grant. Call it inside a transaction."""
        # A time far ahead is from before the clock was set back.
        self._db.execute("DELETE FROM grants WHERE abs(time - ?) > ?", (now, HOUR))
        (others,) = self._db.execute(
            "SELECT count(*) FROM grants WHERE pool = ? AND (run, episode) != (?, ?)",
            (pool, run, episode),
        ).fetchone()
        if granted := is_granted(others, cap):
            self._db.execute("REPLACE INTO grants VALUES (?, ?, ?, ?)", (run, episode, pool, now))
        return granted
