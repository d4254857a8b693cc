"""Takes SQLite's one write lock, even from a turnwatch that was suspended while it held it."""

import fcntl
import functools
import os
import signal
import sqlite3
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

PATIENCE_SECONDS = 0.15  # no commit takes this long, as a rule
_WRITE_LOCK_BYTE = 120  # of the -shm file, by SQLite's description of its write-ahead log


def take_write_lock(db: sqlite3.Connection, file: Path, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    db.execute(f"PRAGMA busy_timeout = {PATIENCE_SECONDS * 1000:.0f}")
    try:
        with ExitStack() as woken:
            while True:
                try:
                    db.execute("BEGIN IMMEDIATE")
                    return
                except sqlite3.OperationalError as error:
                    busy = error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
                    if not busy or time.monotonic() > deadline:
                        raise
                if holder := _holder(file):
                    woken.enter_context(_awake(holder))
    finally:
        db.execute(f"PRAGMA busy_timeout = {seconds * 1000:.0f}")


@contextmanager
def _awake(pid: int) -> Iterator[None]:
    """Lets a suspended turnwatch finish its commit, and suspends it again afterwards."""
    from turnwatch.processes import signs, system

    with ExitStack() as afterwards:
        if system.is_still(pid) and signs.runs(pid, ("turnwatch",)):
            with suppress(OSError):
                process = afterwards.enter_context(system.Process.hold(pid))
                process.signal(signal.SIGCONT)
                afterwards.callback(process.signal, signal.SIGSTOP)
        yield


def _holder(file: Path) -> int | None:
    """Returns the pid of the process that holds the write lock."""
    if sys.platform == "linux":
        layout, fields, pid_at = "hhqqi", (fcntl.F_WRLCK, 0, _WRITE_LOCK_BYTE, 1, 0), 4
    else:
        layout, fields, pid_at = "qqihh", (_WRITE_LOCK_BYTE, 1, 0, fcntl.F_WRLCK, 0), 2
    shared = Path(f"{file}-shm")
    try:
        descriptor = _kept_open(shared, shared.stat().st_ino)
        answer = fcntl.fcntl(descriptor, fcntl.F_GETLK, struct.pack(f"{layout}0q", *fields))
    except OSError:
        return None
    return max(struct.unpack_from(layout, answer)[pid_at], 0) or None


@functools.cache
def _kept_open(path: Path, _inode: int) -> int:
    # Closing any descriptor of the file would drop the locks that SQLite holds on it.
    return os.open(path, os.O_RDONLY)
