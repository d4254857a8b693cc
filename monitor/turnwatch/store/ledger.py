"""Stores the ledger. Its table holds only the exported lines, so the hashes cover all of it."""

import json
import sqlite3
from collections.abc import Iterator
from typing import Literal

from turnwatch.core.errors import StoreError
from turnwatch.store.pruned import Pruned

_PAGE = 1000  # a longer read would keep the write-ahead log from being emptied
_SELECT = "SELECT seq, CAST(line AS BLOB) FROM ledger"


def _member(name: str) -> str:
    """Returns the SQL for a member of an entry."""
    # The guard keeps a damaged line from making the whole table unreadable.
    return f"(CASE WHEN json_valid(line) THEN json_extract(line, '$.{name}') END)"


class Ledger:
    SCHEMA = f"""
    CREATE TABLE IF NOT EXISTS ledger (seq INTEGER PRIMARY KEY, line TEXT NOT NULL);
    CREATE INDEX IF NOT EXISTS ledger_by_key ON ledger ({_member("key")});
    CREATE INDEX IF NOT EXISTS ledger_by_run ON ledger ({_member("run")});
    CREATE INDEX IF NOT EXISTS ledger_by_path ON ledger ({_member("path")});
    CREATE TABLE IF NOT EXISTS chained (same_as TEXT PRIMARY KEY, key TEXT NOT NULL) WITHOUT ROWID;
    """

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._pruned = Pruned(db)
        # This connection remembers what it wrote, in case the file is altered later.
        self.last_written: tuple[int, bytes] | None = None
        self.began_here = False
        self.rewritten: int | None = None  # the first of its entries that was found changed

    def add(self, seq: int, line: bytes) -> None:
        if not self._db.in_transaction:
            raise RuntimeError("the ledger is appended to inside store.transaction()")
        self._db.execute("INSERT INTO ledger VALUES (?, ?)", (seq, line.decode()))
        self.last_written = (seq, line)
        self.began_here |= seq == 1

    def notice_rewrite(self) -> None:
        seq, line = self.last_written or (0, b"")
        if seq >= self.first() and self.line(seq) != line:
            self.rewritten = self.rewritten or seq

    def first(self) -> int:
        """Returns the number of the first entry that is still here, or 1 in an empty ledger."""
        return self._db.execute("SELECT min(seq) FROM ledger WHERE seq > 0").fetchone()[0] or 1

    def head(self) -> tuple[int, bytes]:
        """Returns the last entry's number and line. The number is 0 in an empty ledger."""
        row = self._db.execute(f"{_SELECT} ORDER BY seq DESC LIMIT 1").fetchone()
        return (row[0], row[1]) if row else (0, b"")

    def line(self, seq: int) -> bytes | None:
        row = self._db.execute(f"{_SELECT} WHERE seq = ?", (seq,)).fetchone()
        return row[1] if row else None

    def lines(self, after: int = -(2**63), until: int | None = None) -> Iterator[bytes]:
        """Yields the lines in order, up to the head as it was when reading began."""
        query = f"{_SELECT} WHERE seq > ? AND seq <= ? ORDER BY seq LIMIT {_PAGE}"
        rows = self._db.execute(query, (after, 2**63 - 1 if until is None else until)).fetchall()
        # The head is read after the first page, so that a concurrent pruning's anchor is included.
        until = self.head()[0] if until is None else until
        while rows:
            yield from (row[1] for row in rows)
            after = rows[-1][0]
            rows = self._db.execute(query, (after, until)).fetchall()
            if 0 < after < until and (not rows or rows[0][0] > after + 1) and self.first() > after:
                raise StoreError("the ledger was pruned while it was being read: try again")

    def has(self, key: str) -> bool:
        """Whether an entry with this key was ever chained, even if it has been pruned since."""
        return self.holds("key", key) or self._pruned.has_key(key)

    def holds(self, name: Literal["key", "run", "path"], value: str) -> bool:
        """Whether an entry with this member is still here."""
        return self._where(name, value).fetchone() is not None

    def last_with_key(self, prefix: str) -> bytes | None:
        """Returns the entry with the highest key that starts with this prefix."""
        key = _member("key")
        query = f"{_SELECT} WHERE {key} BETWEEN ?1 AND ?1 || '~' ORDER BY {key} DESC LIMIT 1"
        row = self._db.execute(query, (prefix,)).fetchone()
        return row[1] if row else None

    def drop_through(self, seq: int) -> None:
        self._db.execute("DELETE FROM ledger WHERE seq BETWEEN 1 AND ?", (seq,))

    def key_of(self, same_as: str) -> str | None:
        """Returns the key of the entry that first recorded this event, from any transcript."""
        row = self._db.execute("SELECT key FROM chained WHERE same_as = ?", (same_as,)).fetchone()
        return row[0] if row else None

    def is_first(self, same_as: str, key: str) -> bool:
        """Notes that the entry `key` records this event, and returns whether it is the first."""
        insert = "INSERT OR IGNORE INTO chained VALUES (?, ?)"
        return bool(self._db.execute(insert, (same_as, key)).rowcount)

    def about(self, run: str, but: str | None = None) -> list[bytes]:
        """Returns a run's entries, without those of the kind `but`."""
        return [row[1] for row in self._where("run", run, but)]

    def for_transcript(self, path: str) -> list[bytes]:
        return [row[1] for row in self._where("path", path)]

    def last_for_transcript(self, path: str) -> int:
        query = f"SELECT max(seq) FROM ledger WHERE {_member('path')} = json_extract(?, '$')"
        return self._db.execute(query, (json.dumps(path),)).fetchone()[0] or 0

    def _where(self, name: str, value: str, but: str | None = None) -> sqlite3.Cursor:
        # SQLite decodes both sides, so that they agree on whatever is not valid Unicode.
        return self._db.execute(
            f"{_SELECT} WHERE {_member(name)} = json_extract(?1, '$')"
            f" AND (?2 IS NULL OR {_member('kind')} IS NOT ?2) ORDER BY seq",
            (json.dumps(value), but),
        )
