"""Telling cheaply whether a transcript has changed."""

import ctypes
import os
import stat
import struct
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from monitor.tail import session_index
from monitor.tail.layout import event_files, state_beside
from monitor.tail.session_store import is_session, is_store

_AT_FDCWD, _STATX_BTIME = -100, 0x800


class Stamp(NamedTuple):
    device: int
    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int  # unlike the other time, this one cannot be set back


def stamp_of(path: Path | str, status: os.stat_result | None = None) -> Stamp | None:
    """None unless a file, a folder or a session is there. Raises OSError if that cannot be told.

    A store has a stamp only while it cannot be read, and so stands in for its sessions.
    """
    try:
        if is_session(path):
            found = session_index.mark_of(Path(path))
            return found and Stamp(*found)
        if is_store(path) and session_index.is_readable(path):
            return None
        status = status or os.stat(path)
        own = Stamp(
            status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        )
        if stat.S_ISREG(status.st_mode):
            return own
        return _with_last_event(Path(path), own) if stat.S_ISDIR(status.st_mode) else None
    except (FileNotFoundError, NotADirectoryError):
        return None


def exists(path: Path) -> bool:
    """Also for a session of a store. One that cannot be looked at may well be there."""
    try:
        return path.is_file() or path.is_dir() or stamp_of(path) is not None
    except OSError:
        return True


def made_at(path: Path) -> float:
    """Gives the earliest time at which the file is known to have been there."""
    stamp = stamp_of(path)
    modified = stamp.mtime_ns / 1e9 if stamp else time.time()
    return min(modified, _birth(path) or modified)


def _birth(path: Path) -> float | None:
    """Python has no `st_birthtime` on Linux, where only statx(2) tells it."""
    if (statx := getattr(ctypes.CDLL(None), "statx", None)) is None:
        return getattr(path.stat(), "st_birthtime", None) if path.exists() else None
    answer = ctypes.create_string_buffer(256)
    statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, answer)
    known, seconds, nanoseconds = struct.unpack_from("I76xqI", answer)
    return seconds + nanoseconds / 1e9 if known & _STATX_BTIME else None


def _with_last_event(folder: Path, own: Stamp) -> Stamp:
    """A folder's own times do not move while its newest file is being filled."""
    if not (names := event_files(folder)):
        return own
    last = (folder / names[-1]).lstat()
    with suppress(OSError):  # a turn's tokens are saved there after its events
        own = own._replace(ctime_ns=max(own.ctime_ns, state_beside(folder).stat().st_ctime_ns))
    return own._replace(
        size=last.st_size,
        mtime_ns=max(own.mtime_ns, last.st_mtime_ns),
        ctime_ns=max(own.ctime_ns, last.st_ctime_ns),
    )
