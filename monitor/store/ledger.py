"""The hash chain. Its table holds only the exported lines, so all of it is under the hashes."""

import sqlite3
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from monitor.core.redact import redact_all
from monitor.ledger import entries
from monitor.ledger.entries import Entry

if TYPE_CHECKING:
    from monitor.ledger.keys import Signer


def _member(name: str) -> str:
    # The guard keeps a damaged line from making the whole table unreadable.
    return f"(CASE WHEN json_valid(line) THEN json_extract(line, '$.{name}') END)"


_RESERVED = frozenset({"v", "seq", "kind", "time", "prev", "hash", "public_key", "signature"})
# Entries are found and compared by these, so they stay as they are.
_IDENTIFIERS = frozenset({"key", "run", "path", "output_digest"})
_PAGE = 1000  # rows a read: a long one would keep the write-ahead log from being emptied
_SELECT = "SELECT seq, CAST(line AS BLOB) FROM ledger"


class Ledger:
    SCHEMA = f"""
    CREATE TABLE IF NOT EXISTS ledger (seq INTEGER PRIMARY KEY, line TEXT NOT NULL);
    CREATE INDEX IF NOT EXISTS ledger_by_key ON ledger ({_member("key")});
    CREATE INDEX IF NOT EXISTS ledger_by_run ON ledger ({_member("run")});
    CREATE INDEX IF NOT EXISTS ledger_by_path ON ledger ({_member("path")});
    """

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        # What this connection knows at first hand, whatever the file says later.
        self.last_written: tuple[int, bytes] | None = None
        self.began_here = False
        self.rewritten: int | None = None  # the first of its entries that was found changed

    def append(
        self,
        kind: str,
        fields: Mapping[str, Any],
        *,
        key: str | None = None,
        signer: "Signer | None" = None,
    ) -> bool:
        """Chain an entry, unless its key is there already. Call it inside a transaction.

        A field with the name of one of the chain's own is kept as KIND_NAME.
        """
        if not self._db.in_transaction:
            raise RuntimeError("the ledger is appended to inside store.transaction()")
        if key is not None and self.has(key):
            return False
        last, line = self.head()
        if self.last_written not in (None, (last, line)):  # someone else has written since
            self.notice_rewrite()
        members: Entry = {
            "v": entries.VERSION,
            "seq": last + 1,
            "kind": kind,
            "time": datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            "prev": entries.stated_hash(line) if last else entries.NO_HASH,
        }
        for name, value in fields.items():
            if name in _IDENTIFIERS:
                members[name] = value
            else:
                members |= redact_all({f"{kind}_{name}" if name in _RESERVED else name: value})
        if key is not None:
            members["key"] = key
        if signer:
            body = entries.body_of(members | {"public_key": signer.public_key})
            body = entries.with_signature(body, signer.sign(entries.message(body)))
        else:
            body = entries.body_of(members)
        line = entries.with_hash(body)
        self._db.execute("INSERT INTO ledger VALUES (?, ?)", (last + 1, line.decode()))
        self.last_written = (last + 1, line)
        self.began_here |= not last
        return True

    def notice_rewrite(self) -> None:
        if self.last_written and self.line(self.last_written[0]) != self.last_written[1]:
            self.rewritten = self.rewritten or self.last_written[0]

    def head(self) -> tuple[int, bytes]:
        """The last entry's number and line; 0 in an empty ledger."""
        row = self._db.execute(f"{_SELECT} ORDER BY seq DESC LIMIT 1").fetchone()
        return (row[0], row[1]) if row else (0, b"")

    def line(self, seq: int) -> bytes | None:
        row = self._db.execute(f"{_SELECT} WHERE seq = ?", (seq,)).fetchone()
        return row[1] if row else None

    def lines(self, after: int = -(2**63), until: int | None = None) -> Iterator[bytes]:
        """The lines in order, up to the head as it was when reading began."""
        until = self.head()[0] if until is None else until
        query = f"{_SELECT} WHERE seq > ? AND seq <= ? ORDER BY seq LIMIT {_PAGE}"
        while rows := self._db.execute(query, (after, until)).fetchall():
            yield from (row[1] for row in rows)
            after = rows[-1][0]

    def has(self, key: str) -> bool:
        return self._where("key", key).fetchone() is not None

    def about(self, run: str) -> list[Entry]:
        return [entries.decode(row[1]) for row in self._where("run", run)]

    def for_transcript(self, path: str) -> list[Entry]:
        return [entries.decode(row[1]) for row in self._where("path", path)]

    def _where(self, name: str, value: str) -> sqlite3.Cursor:
        # SQLite decodes both sides, so that they agree on whatever is not valid Unicode.
        return self._db.execute(
            f"{_SELECT} WHERE {_member(name)} = json_extract(?, '$') ORDER BY seq",
            (entries.encode(value).decode(),),
        )
