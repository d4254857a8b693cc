"""How far a transcript has been read, with a hash that shows whether that part is still there. Telling cheaply whether a transcript has changed."""

import ctypes
import hashlib
import os
import stat
import struct
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from turnwatch.transcripts import opencode_store
from turnwatch.transcripts.layout import event_files, state_beside
from turnwatch.transcripts.opencode_store import is_session, is_store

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


Content = Callable[[Path, int], Iterable[bytes]]  # what a path holds before a position


class RewrittenError(Exception):
    """What was read before is no longer the start of the transcript."""


class Consumed:
    def __init__(self, content: Content, path: Path, position: int = 0) -> None:
        self.path, self._content = path, content
        self._hash: hashlib._Hash | None = self._hash_of(position)
        self._reached = (position, self._hash.digest())  # one value, since a thread reads it

    @property
    def position(self) -> int:
        return self._reached[0]

    @property
    def digest(self) -> bytes:
        return self._reached[1]

    def add(self, pieces: Iterable[bytes], position: int) -> None:
        if self._hash is None:
            if (found := self._hash_of(self.position)).digest() != self.digest:
                raise RewrittenError
            self._hash = found
        for piece in pieces:
            self._hash.update(piece)
        self._reached = (position, self._hash.digest())

    def is_unchanged(self) -> bool:
        position, expected = self._reached
        return self._hash_of(position).digest() == expected

    def __getstate__(self) -> dict[str, Any]:
        """A hash cannot be saved half-way, so it is worked out again when more is added."""
        return vars(self) | {"_hash": None}

    def _hash_of(self, position: int) -> "hashlib._Hash":
        found = hashlib.sha256()
        for piece in self._content(self.path, position) if position else ():
            found.update(piece)
        return found
