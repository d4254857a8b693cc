"""Tells cheaply, from its size and times, whether a transcript has changed."""

import ctypes
import os
import stat
import struct
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from turnwatch.transcripts import opencode_store
from turnwatch.transcripts.layout import event_files, state_beside
from turnwatch.transcripts.opencode_store import is_session, is_store

_AT_FDCWD, _STATX_BTIME = -100, 0x800


class Stamp(NamedTuple):
    device: int
    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int  # Unlike the modification time, this one cannot be set back.


def stamp_of(path: Path | str, status: os.stat_result | None = None) -> Stamp | None:
    """Return the stamp of a file, folder or session, or None if there is none at the path.

    It raises OSError if it cannot tell. A store has a stamp of its own only while it is unreadable;
    otherwise its sessions have them.
    """
    try:
        if is_session(path):
            found = opencode_store.mark_of(Path(path))
            return found and Stamp(*found)
        if is_store(path) and opencode_store.is_readable(path):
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
    """Whether a file, folder or session exists. One that cannot be checked is presumed to."""
    try:
        return path.is_file() or path.is_dir() or stamp_of(path) is not None
    except OSError:
        return True


def made_at(path: Path) -> float:
    """Return the earliest time at which the file is known to have existed."""
    stamp = stamp_of(path)
    modified = stamp.mtime_ns / 1e9 if stamp else time.time()
    return min(modified, _birth(path) or modified)


def _birth(path: Path) -> float | None:
    """Return the file's creation time. On Linux only statx(2) gives it."""
    if (statx := getattr(ctypes.CDLL(None), "statx", None)) is None:
        return getattr(path.stat(), "st_birthtime", None) if path.exists() else None
    answer = ctypes.create_string_buffer(256)
    statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, answer)
    known, seconds, nanoseconds = struct.unpack_from("I76xqI", answer)
    return seconds + nanoseconds / 1e9 if known & _STATX_BTIME else None


def _with_last_event(folder: Path, own: Stamp) -> Stamp:
    """Add the newest event file to a folder's stamp, which does not change as that file grows."""
    if not (names := event_files(folder)):
        return own
    last = (folder / names[-1]).lstat()
    with suppress(OSError):  # A turn's tokens are saved in the state file after its events.
        own = own._replace(ctime_ns=max(own.ctime_ns, state_beside(folder).stat().st_ctime_ns))
    return own._replace(
        size=last.st_size,
        mtime_ns=max(own.mtime_ns, last.st_mtime_ns),
        ctime_ns=max(own.ctime_ns, last.st_ctime_ns),
    )
