"""Stores the transcripts that come over HTTP within a quota, since those routes need no token.

What the database will record of one can be many times its own size, so that is charged to it too.
"""

import math
import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import structlog

from turnwatch.clock import Clock
from turnwatch.core.errors import StoreError

log = structlog.get_logger()

_BLOCK = 4096  # A file takes at least this much of the disk.
_RECOUNT_SECONDS = 5
_LOG_SECONDS = 600


class FullError(StoreError):
    """One transcript is at its limit, and always will be."""


class PostedFiles:
    """Appends to a folder of JSON Lines files. Only one thread may use it at a time."""

    MAX_FILE_BYTES = 100 * 2**20
    MAX_BYTES = 4 * 2**30

    def __init__(self, state: Path, name: str, clock: Clock) -> None:
        self.folder = state / name
        self._state = state
        self._clock = clock
        self._bytes = 0
        self._counted_at: float | None = None
        self._logged_at = -math.inf

    def append(self, path: Path, data: bytes, recorded: int, limit: int = 0) -> None:
        """Append, or raise StoreError at a limit. The database will grow by `recorded` bytes."""
        charge, is_new = _charge_file(self._state, path), not path.exists()
        for folder in (self.folder, charge.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._make_room(len(data) + recorded + 2 * _BLOCK * is_new)
        limit = limit or self.MAX_FILE_BYTES
        with path.open("a+b") as file:
            if _drop_torn_line(file) + len(data) > limit:
                raise FullError(f"{path.name} is at its limit of {limit >> 20} MB")
            charge.write_text(str(recorded + (0 if is_new else _charged(charge))))
            file.write(data)

    def _make_room(self, more: int) -> None:
        is_full, now = self._bytes + more > self.MAX_BYTES, self._clock.monotonic()
        if self._counted_at is None or (is_full and now > self._counted_at + _RECOUNT_SECONDS):
            self._bytes, self._counted_at = self._count(), now
        if self._bytes + more > self.MAX_BYTES:
            cause = (
                f"{self.folder} is at its limit of {self.MAX_BYTES >> 30} GB, with what is recorded"
                " of it: delete its old files, or give `watch` a shorter --keep"
            )
            if now > self._logged_at + _LOG_SECONDS:
                self._logged_at = now
                log.error("what is posted is refused, and goes unwatched", cause=cause)
            raise StoreError(cause)
        self._bytes += more

    def _count(self) -> int:
        size = 0
        for path in self.folder.iterdir():
            with suppress(FileNotFoundError):
                size += path.stat().st_size + 2 * _BLOCK
                size += _charged(_charge_file(self._state, path))
        return size


def delete(state: Path, path: Path) -> None:
    for file in (path, _charge_file(state, path)):
        file.unlink(missing_ok=True)


def _charge_file(state: Path, path: Path) -> Path:
    """Return where a file's charge is kept: outside its folder, which holds only transcripts."""
    return state / "charges" / f"{path.parent.name}-{path.stem}"


def _charged(charge: Path) -> int:
    with suppress(OSError, ValueError):
        return int(charge.read_text())
    return 0


def _drop_torn_line(file: BinaryIO) -> int:
    """Drop a last line that a crash cut short, which will be sent again. Return the size."""
    size = file.seek(0, os.SEEK_END)
    if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
        file.seek(0)
        size = file.truncate(file.read().rfind(b"\n") + 1)
    return size
