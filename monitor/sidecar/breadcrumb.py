"""Which record the sidecar was reading when it died, so that the next one can skip it."""

import faulthandler
import mmap
import os
import struct
from pathlib import Path

import structlog

from monitor.store.store import Store

log = structlog.get_logger()

# A fault names its record at once. A plain kill may be anyone's doing, so it must repeat.
KILLS_IN_A_ROW = 3

_SIZE = 8192
_LINE = struct.Struct("q")  # -1 between reads; 0 while decoding
_PLACE = struct.Struct("q4096s")  # generation and path


class Breadcrumb:
    """Written through memory, which costs no system call and outlives the process."""

    def __init__(self, store: Store | None) -> None:
        if store is None:
            self._memory = mmap.mmap(-1, _SIZE)
            return
        file, faults = store.folder / "reading", store.folder / "faults.log"
        if file.is_file() and len(last := file.read_bytes()) == _SIZE:
            _blame(store, last, faulted=faults.is_file() and faults.stat().st_size > 0)
        file.write_bytes(_LINE.pack(-1).ljust(_SIZE, b"\0"))
        with file.open("r+b") as opened:
            self._memory = mmap.mmap(opened.fileno(), _SIZE)
        faulthandler.enable(faults.open("w"))

    def enter(self, path: Path, generation: int) -> None:
        _PLACE.pack_into(self._memory, _LINE.size, generation, os.fsencode(path))
        self.at(0)

    def at(self, line: int) -> None:
        _LINE.pack_into(self._memory, 0, line)

    def leave(self) -> None:
        self.at(-1)


def _blame(store: Store, last: bytes, faulted: bool) -> None:
    (line,) = _LINE.unpack_from(last)
    generation, name = _PLACE.unpack_from(last, _LINE.size)
    path = Path(os.fsdecode(name.rstrip(b"\0")))
    deaths_file, place = store.folder / "deaths", f"{path!a} {generation} {line}"
    earlier = deaths_file.read_text().splitlines() if deaths_file.is_file() else []
    deaths = [*earlier, place] if earlier[-1:] == [place] else [place]
    deaths_file.write_text("\n".join(deaths[-KILLS_IN_A_ROW:]))
    if line >= 0 and (faulted or len(deaths) >= KILLS_IN_A_ROW):
        log.error("this record ended the last sidecar, and is skipped", path=path, line=line)
        with store.transaction():
            store.cursors.mark_fatal(path, generation, line)
