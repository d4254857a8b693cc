"""OpenCode's SQLite store, whose sessions go by the path `…/opencode.db/<session id>`.

It is only read, a moment at a time, so that OpenCode's writes and checkpoints never wait for us.
"""

import os
import re
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path
from typing import Any

_NAME = re.compile(r"opencode[\w.-]*\.db")
# The store also holds accounts and their keys.
_READABLE = {"session", "message", "part", "event", "sqlite_master"}
_HARMLESS = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_FUNCTION}
_BUSY_SECONDS = 0.2
_RETRY_SECONDS = 1.0  # so that a locked store is not waited for once a session

# Closing a file drops all of a process's locks on it, and so those of another thread's query.
_one_at_a_time = threading.Lock()
_locked_at: dict[str, float] = {}

Version = tuple[tuple[int, int, int] | None, ...]


def is_store(path: Path | str) -> bool:
    name, chosen = os.path.basename(path), os.environ.get("OPENCODE_DB")
    is_named_so = _NAME.fullmatch(name) or (chosen and name == os.path.basename(chosen))
    return bool(is_named_so) and not os.path.isdir(path)


def is_session(path: Path | str) -> bool:
    return is_store(os.path.dirname(path))


def file_of(path: Path) -> Path:
    """The file or folder on disk that holds a transcript."""
    return path.parent if is_session(path) else path


def is_data_folder(folder: Path | str) -> bool:
    """OpenCode's own, in which nothing but the stores is ours to read."""
    named = os.path.basename(os.path.abspath(folder)) == "opencode"
    has = (os.path.isfile(os.path.join(folder, name)) for name in ("opencode.db", "auth.json"))
    # Its keys can come before any store, and a copy or a mounted volume has another name.
    return any(has) if named else all(has)


def version_of(store: Path | str) -> Version:
    """The time, size and inode of the store, of its log and of its journal."""
    real = os.path.realpath(store)
    return tuple(_version(real + suffix) for suffix in ("", "-wal", "-journal"))


def query(store: Path | str, sql: str, *values: object) -> list[Any]:
    """No rows while OpenCode is still making the store. Raises OSError with the cause."""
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
            raise OSError(f"OpenCode's store {_trouble(str(error))}") from None


def _query(store: str, sql: str, values: tuple[object, ...]) -> list[Any]:
    before = version_of(store)
    if not any(before[1:]):
        # Nobody has it open. To take locks, SQLite would leave files of its own beside it.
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


def _trouble(error: str) -> str:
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
