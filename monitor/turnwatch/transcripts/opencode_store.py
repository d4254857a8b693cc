"""Queries OpenCode's SQLite store for its sessions, their changes and their prompts.

A session has the path `…/opencode.db/<session id>`. The store is only read, and each query is
brief, so that OpenCode's writes and checkpoints never wait for us.
"""

import hashlib
import os
import re
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from turnwatch.core.formats.readers.opencode import PART, PromptRequest

_NAME = re.compile(r"opencode[\w.-]*\.db")
# Only these tables may be read, since the store also holds accounts and their keys.
_READABLE = {"session", "message", "part", "event", "sqlite_master"}
_HARMLESS = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_FUNCTION}
_BUSY_SECONDS = 0.2
# A locked store is left alone for this long, so that each session does not wait for it.
_RETRY_SECONDS = 1.0

# Closing a file drops all of a process's locks on it, including those of another thread's query.
_one_at_a_time = threading.Lock()
_locked_at: dict[str, float] = {}

Version = tuple[tuple[int, int, int] | None, ...]

# These are the fields of a Stamp, with the size counted in rows.
Mark = tuple[int, int, int, int, int]

# A listing is cached only after this long without a write, since a commit shows a little after its
# write, and file times can be coarse.
_IDLE_NS = 2 * 10**9
_SESSIONS = """
    SELECT id,
        (SELECT coalesce(max(seq) + 1, 0) FROM event WHERE aggregate_id = session.id),
        CAST(max(time_updated, coalesce((
            SELECT CASE WHEN json_valid(data) THEN json_extract(data, '$.time') + 0 END FROM event
            WHERE aggregate_id = session.id AND type = ? ORDER BY seq DESC LIMIT 1
        ), 0)) AS INTEGER)
    FROM session
"""

_listed: dict[str, tuple[Version, dict[str, Mark]]] = {}  # This caches the sessions of idle stores.

_PROMPTS = """
    SELECT session.id, session.directory, message.time_created / 1000.0,
        coalesce(json_extract(part.data, '$.text'), '')
    FROM session CROSS JOIN message ON message.session_id = session.id
        CROSS JOIN part ON part.message_id = message.id
    WHERE session.parent_id IS NULL AND session.time_updated >= ?1 AND message.time_created >= ?1
        AND json_extract(message.data, '$.role') = 'user'
        AND json_extract(part.data, '$.type') = 'text'
        AND NOT coalesce(json_extract(part.data, '$.synthetic'), 0)
    ORDER BY message.time_created, part.id DESC
"""
# A command gets its metadata when it starts, which is after any permission was given.
_UNSTARTED = """
    SELECT id FROM part WHERE message_id = (
        SELECT id FROM message WHERE session_id = ? ORDER BY time_created DESC, id DESC LIMIT 1
    ) AND json_extract(data, '$.state.status') = 'running'
        AND json_extract(data, '$.state.metadata') IS NULL AND time_updated < ?
"""


def is_store(path: Path | str) -> bool:
    name, chosen = os.path.basename(path), os.environ.get("OPENCODE_DB")
    is_named_so = _NAME.fullmatch(name) or (chosen and name == os.path.basename(chosen))
    return bool(is_named_so) and not os.path.isdir(path)


def is_session(path: Path | str) -> bool:
    return is_store(os.path.dirname(path))


def file_of(path: Path) -> Path:
    """Return the file or folder on disk that holds a transcript."""
    return path.parent if is_session(path) else path


def is_data_folder(folder: Path | str) -> bool:
    """Whether this is OpenCode's data folder, in which we may read only the stores."""
    named = os.path.basename(os.path.abspath(folder)) == "opencode"
    has = (os.path.isfile(os.path.join(folder, name)) for name in ("opencode.db", "auth.json"))
    # The keys may be saved before any store, and a copy or a mounted volume has another name.
    return any(has) if named else all(has)


def version_of(store: Path | str) -> Version:
    """Return the time, size and inode of the store, of its log and of its journal."""
    real = os.path.realpath(store)
    return tuple(_version(real + suffix) for suffix in ("", "-wal", "-journal"))


def query(store: Path | str, sql: str, *values: object) -> list[Any]:
    """Run a query, or raise OSError with the cause. A store without tables gives no rows."""
    real = os.path.realpath(store)
    with _one_at_a_time:
        if not os.path.isfile(real):
            raise FileNotFoundError(2, "No such file or directory")
        if time.monotonic() < _locked_at.get(real, -_RETRY_SECONDS) + _RETRY_SECONDS:
            raise OSError("OpenCode's store is locked")
        try:
            return _query(real, sql, values)
        except sqlite3.Error as error:
            if "locked" in str(error):
                _locked_at[real] = time.monotonic()
            raise OSError(f"OpenCode's store {_describe_error(str(error))}") from None


def _query(store: str, sql: str, values: tuple[object, ...]) -> list[Any]:
    before = version_of(store)
    if not any(before[1:]):
        # Nobody has the store open, so read it without locks, which would leave files beside it.
        try:
            rows = _rows(store, sql, values, unlocked=True)
        except sqlite3.Error:
            if version_of(store) == before:
                raise
        else:
            if version_of(store) == before:
                return rows
    return _rows(store, sql, values, unlocked=False)


def _rows(store: str, sql: str, values: tuple[object, ...], *, unlocked: bool) -> list[Any]:
    address = f"{Path(store).as_uri()}?mode=ro&immutable={int(unlocked)}"
    with closing(sqlite3.connect(address, _BUSY_SECONDS, uri=True)) as db:
        db.set_authorizer(_authorize)
        db.text_factory = lambda data: data.decode(errors="replace")
        try:
            return db.execute(sql, values).fetchall()
        except sqlite3.OperationalError as error:
            if "no such" in str(error) and not db.execute("SELECT 1 FROM sqlite_master").fetchall():
                return []
            raise


def _authorize(action: int, table: str | None, *_: str | None) -> int:
    allowed = action in _HARMLESS or (action == sqlite3.SQLITE_READ and table in _READABLE)
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def _describe_error(error: str) -> str:
    if "locked" in error:
        return "is locked"
    if "no such" in error:
        return f"has a schema that this turnwatch does not know ({error})"
    if "malformed" in error or "not a database" in error:
        return f"is damaged ({error})"
    return f"cannot be read ({error})"


def _version(file: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(file)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


def marks(store: Path | str) -> dict[str, Mark]:
    """Return the marks of a store's sessions by path, oldest first, or raise OSError."""
    version, known = version_of(store), _listed.get(str(store))
    if known and known[0] == version:
        return known[1]
    is_idle = all(time.time_ns() - each[0] > _IDLE_NS for each in version if each)
    found = _marks(store, "ORDER BY time_created")
    if is_idle:
        _listed[str(store)] = version, found
    return found


def mark_of(session: Path) -> Mark | None:
    return next(iter(_marks(session.parent, "WHERE id = ?", session.name).values()), None)


def is_readable(store: Path | str) -> bool:
    try:
        marks(store)
    except OSError:
        return False
    return True


def descendants(session: Path) -> list[Path]:
    """Return the session's subagents and their subagents, parents first."""
    ids = [session.name]
    for id in ids:
        rows = query(session.parent, "SELECT id FROM session WHERE parent_id = ?", id)
        ids += [child for (child,) in rows if _is_name(child) and child not in ids]
    return [session.parent / id for id in ids[1:]]


class ChangedSessions:
    """Lists the sessions written since the last call, without looking at the others."""

    def __init__(self, store: str) -> None:
        self._store = store
        self._version = version_of(store)
        self._row = next(iter(query(store, "SELECT max(rowid) FROM event")), [0])[0] or 0

    def sessions(self) -> list[str]:
        version, self._version = self._version, version_of(self._store)
        if version == self._version:  # our own reading causes file events too
            return []
        # Deleting a session frees its row numbers, so the last row counts whatever its number.
        rows = query(
            self._store,
            "SELECT rowid, aggregate_id FROM event"
            " WHERE rowid >= min(?, (SELECT max(rowid) FROM event)) ORDER BY rowid",
            self._row + 1,
        )
        self._row = rows[-1][0] if rows else 0
        return [f"{self._store}/{id}" for id in dict.fromkeys(id for _, id in rows) if _is_name(id)]


def _marks(store: Path | str, clause: str, *values: str) -> dict[str, Mark]:
    file, found = os.stat(store), {}
    for id, logged, changed in query(store, _SESSIONS + clause, PART, *values):
        if _is_name(id):
            inode = int.from_bytes(hashlib.sha256(id.encode()).digest()[:8]) ^ file.st_ino
            at = (changed or 0) * 10**6
            found[f"{store}/{id}"] = file.st_dev, inode, 1 + int(logged), at, at
    return found


def _is_name(id: object) -> bool:
    """Whether an id, which the agent chose, is safe to use as a part of a path."""
    return isinstance(id, str) and id.replace("_", "").replace("-", "").isalnum()


def requests(store: Path, since: float) -> list[PromptRequest]:
    """Return the latest prompt of each root session prompted since then, oldest first."""
    latest = {row[0]: PromptRequest(*row) for row in query(store, _PROMPTS, int(since * 1000))}
    return sorted(latest.values(), key=lambda request: request.time)


def has_unstarted_call(session: Path, before: float) -> bool:
    return bool(query(session.parent, _UNSTARTED, session.name, int(before * 1000)))
