"""Marks the records being read, so that the next sidecar can skip one that crashed this one.

A crash outside any record, as while a whole document is parsed, has no record to skip. That
transcript waits instead, longer after each such crash, and nothing of it is lost.
"""

import faulthandler
import json
import mmap
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import structlog

from turnwatch.clock import Clock
from turnwatch.store.store import Store

log = structlog.get_logger()

# A plain kill may be anyone's doing, so it must repeat. A fault counts for more, and so is enough.
KILLS_IN_A_ROW = 3
KILLS_IN_A_FAULT = 10
LONGEST_WAIT_SECONDS = 3600
READERS = 8  # So many threads may read at once.

_SLOT = 8192
_RECORD = struct.Struct("q32s")  # It holds a line (-1 between reads) and opening.
_PATH = struct.Struct("4096s")


class ReadPosition(NamedTuple):
    path: str
    line: int = 0  # Line 0 is outside any record.
    opening: str = ""  # a digest of the first record, which tells this path's transcripts apart


class CrashMarker:
    """Writes its marks to a mapped file, which costs no system call and outlives the process."""

    def __init__(self, folder: Path | None, clock: Clock) -> None:
        self._free = [slot * _SLOT for slot in range(READERS)]
        self._started = clock.monotonic()
        self._deaths: dict[ReadPosition, int] = {}
        if folder is None:
            self._memory = mmap.mmap(-1, READERS * _SLOT)
            return
        file, faults = folder / "reading", folder / "faults.log"
        self._deaths_file = folder / "deaths"
        if file.is_file():
            faulted = faults.is_file() and faults.stat().st_size > 0
            self._count_death(_places(file.read_bytes()), faulted)
        file.write_bytes(_RECORD.pack(-1, b"").ljust(_SLOT, b"\0") * READERS)
        with file.open("r+b") as opened:
            self._memory = mmap.mmap(opened.fileno(), READERS * _SLOT)
        faulthandler.enable(faults.open("w"))
        self._clock = clock

    def mark_culprits(self, store: Store) -> None:
        for (path, line, opening), deaths in self._deaths.copy().items():
            if line and deaths >= KILLS_IN_A_ROW:
                log.error(
                    "this record ended the last sidecar, and is skipped", path=path, line=line
                )
                store.cursors.mark_fatal(Path(path), opening, line)

    @contextmanager
    def reading(self, path: Path) -> Iterator[Callable[[str, int], None]]:
        """Yield a function to call with a record's opening and line before it is read.

        Raises OSError while the transcript has to wait.
        """
        outside = ReadPosition(str(path))
        if (excess := self._deaths.get(outside, 0) - KILLS_IN_A_ROW) >= 0:
            wait = min(2**excess, LONGEST_WAIT_SECONDS)
            if self._clock.monotonic() < self._started + wait:
                raise OSError(f"reading it ended an earlier sidecar, so it waits {wait} s")
        slot = self._free.pop()

        def mark(opening: str, line: int) -> None:
            _RECORD.pack_into(self._memory, slot, line, opening.encode() if line else b"")

        try:
            _PATH.pack_into(self._memory, slot + _RECORD.size, os.fsencode(path))
            mark("", 0)
            yield mark
        finally:
            mark("", -1)
            self._free.append(slot)
        if self._deaths.pop(outside, None):
            with suppress(OSError):  # What was read must be passed on all the same.
                self._save_deaths()

    def _count_death(self, places: list[ReadPosition], faulted: bool) -> None:
        """A record's deaths must come in a row. Other deaths count until the transcript is read."""
        earlier: dict[ReadPosition, int] = {}
        with suppress(FileNotFoundError, ValueError):  # Its writer may have been killed too.
            earlier = {ReadPosition(*at): n for at, n in json.loads(self._deaths_file.read_text())}
        self._deaths = {place: n for place, n in earlier.items() if not place.line}
        weight = KILLS_IN_A_FAULT if faulted and len(places) == 1 else 1
        self._deaths |= {place: earlier.get(place, 0) + weight for place in places}
        self._save_deaths()

    def _save_deaths(self) -> None:
        self._deaths_file.write_text(json.dumps(list(self._deaths.items())))


def _places(marks: bytes) -> list[ReadPosition]:
    places = []
    for slot in range(0, len(marks) - _SLOT + 1, _SLOT):
        line, opening = _RECORD.unpack_from(marks, slot)
        (path,) = _PATH.unpack_from(marks, slot + _RECORD.size)
        if line >= 0:
            digest = opening.rstrip(b"\0").decode(errors="replace")
            places.append(ReadPosition(os.fsdecode(path.rstrip(b"\0")), line, digest))
    return places
