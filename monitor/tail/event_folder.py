"""A transcript kept as a folder with one file for each event."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any

from monitor.core.events import Event, Origin, Skipped
from monitor.core.formats import openhands, openhands_state
from monitor.core.formats.base import Format
from monitor.core.formats.decoder import MAX_LINE
from monitor.core.formats.detector import owner_of
from monitor.core.formats.parsing import Transcoder, parse
from monitor.core.formats.translator import Translator
from monitor.tail.layout import state_beside


class EventFolder:
    """Reads each file once, in order. A file's number among them is its events' `line`."""

    def __init__(self, path: Path, wanted: Format | None) -> None:
        self.path = path
        self.translator = Translator(wanted) if wanted else None
        self.count = 0  # files consumed
        self.size = 0  # their bytes
        self.unknown_records = 0
        self._state: tuple[int, int] | None = None  # the time and size of the one last read

    @property
    def format(self) -> Format | None:
        return self.translator.format if self.translator else None

    def read_files(self, names: list[str], budget: int, *, final: bool) -> list[Event]:
        """Writes are not atomic, so unless `final`, a broken last file is left for later."""
        events: list[Event] = []
        limit = self.size + budget
        self._read_state(events)
        for name in names:
            data = b""
            try:
                data = content(self.path / name)
                record = parse(Transcoder().feed(data, final=True))
            except (ValueError, OSError) as error:
                if not final and isinstance(error, OSError):
                    if events:
                        break  # deliver these first; the next read raises
                    raise
                if not final and name == names[-1]:
                    break
                cause = error.strerror if isinstance(error, OSError) else error
                events.append(Skipped(Origin(self.count + 1), f"{name}: {cause}"))
                known = False
            else:
                known = self._translate(record, events)
            self.consumed(name, data)
            self.unknown_records = 0 if known else self.unknown_records + 1
            if self.size >= limit:
                break
        return events

    def consumed(self, name: str, data: bytes) -> None:
        self.count += 1
        self.size += len(data)

    def _read_state(self, events: list[Event]) -> None:
        if not self.translator or self.format is not openhands.SDK:
            return
        file = state_beside(self.path)
        with suppress(OSError, ValueError):  # missing, or half-written and so read again
            status = file.stat()
            if (version := (status.st_mtime_ns, status.st_size)) != self._state:
                record = {openhands_state.KEY: parse(content(file))}
                self._state = version
                self.translator.translate(record, max(self.count, 1), events)

    def _translate(self, record: Any, events: list[Event]) -> bool:
        if not self.translator and (format := owner_of(record)):
            self.translator = Translator(format)
            self._read_state(events)
        if not self.translator:
            return False
        return self.translator.translate(record, self.count + 1, events)


def content(path: Path) -> bytes:
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:  # a FIFO must not block
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            raise ValueError("not a regular file")
        if status.st_size > MAX_LINE:
            raise ValueError(f"larger than {MAX_LINE // 2**20} MB")
        return file.read()
