"""Which records the sidecar was reading when it died, so that the next one can skip the culprit."""

import faulthandler
import mmap
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import structlog

from monitor.store.store import Store

log = structlog.get_logger()

# A fault names its record at once. A plain kill may be anyone's doing, so it must repeat.
KILLS_IN_A_ROW = 3
READERS = 8  # that may be at work at once

_SLOT = 8192
_LINE = struct.Struct("q")  # -1 between reads; 0 while decoding
_PLACE = struct.Struct("q4096s")  # generation and path

Place = tuple[Path, int, int]  # a transcript, its generation and a line


class CrashMarker:
    """Written through memory, which costs no system call and outlives the process."""

    def __init__(self, folder: Path | None) -> None:
        self._free = [slot * _SLOT for slot in range(READERS)]
        self._culprits: list[Place] = []
        if folder is None:
            self._memory = mmap.mmap(-1, READERS * _SLOT)
            return
        file, faults = folder / "reading", folder / "faults.log"
        if file.is_file():
            faulted = faults.is_file() and faults.stat().st_size > 0
            self._culprits = _blame(folder / "deaths", _places(file.read_bytes()), faulted)
        file.write_bytes(_LINE.pack(-1).ljust(_SLOT, b"\0") * READERS)
        with file.open("r+b") as opened:
            self._memory = mmap.mmap(opened.fileno(), READERS * _SLOT)
        faulthandler.enable(faults.open("w"))

    def mark_culprits(self, store: Store) -> None:
        for path, generation, line in self._culprits:
            log.error("this record ended the last sidecar, and is skipped", path=path, line=line)
            store.cursors.mark_fatal(path, generation, line)

    @contextmanager
    def reading(self, path: Path, generation: int) -> Iterator[Callable[[int], None]]:
        """Gives a function that is told each line before it is read."""
        slot = self._free.pop()
        at_line = partial(_LINE.pack_into, self._memory, slot)
        try:
            _PLACE.pack_into(self._memory, slot + _LINE.size, generation, os.fsencode(path))
            at_line(0)
            yield at_line
        finally:
            at_line(-1)
            self._free.append(slot)


def _places(marks: bytes) -> list[Place]:
    places = []
    for slot in range(0, len(marks) - _SLOT + 1, _SLOT):
        (line,) = _LINE.unpack_from(marks, slot)
        generation, name = _PLACE.unpack_from(marks, slot + _LINE.size)
        if line >= 0:
            places.append((Path(os.fsdecode(name.rstrip(b"\0"))), generation, line))
    return places


def _blame(deaths_file: Path, places: list[Place], faulted: bool) -> list[Place]:
    """The file lists a place once for each death in a row that it was being read at."""
    earlier = deaths_file.read_text().splitlines() if deaths_file.is_file() else []
    deaths = {place: earlier.count(ascii(place)) + 1 for place in places}
    deaths_file.write_text("".join(f"{place!a}\n" * count for place, count in deaths.items()))
    needed = 1 if faulted and len(places) == 1 else KILLS_IN_A_ROW
    return [place for place, count in deaths.items() if count >= needed]
