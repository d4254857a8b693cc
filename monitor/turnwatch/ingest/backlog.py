"""Transcripts that have something to read, and are not open yet. Each costs only its stamp."""

from itertools import islice
from pathlib import Path
from typing import NamedTuple

from turnwatch.transcripts.stamps import Stamp

ROOM = 256  # open transcripts, beyond those that are in use; a short one takes 70 KB
AT_WORK_NS = 10**9  # a file that is copied into place has stopped growing by then


class Written(NamedTuple):
    """A file that has changed under our watch."""

    first: Stamp
    latest: Stamp
    noticed_at: float  # by the monotonic clock
    history: Stamp | None  # as it was found at the start, if that is still unread

    @property
    def is_at_work(self) -> bool:
        """It may hold a run that needs guarding, so it does not wait for room."""
        first, latest = self.first, self.latest
        return latest.size != first.size and latest.mtime_ns - first.mtime_ns >= AT_WORK_NS


class Backlog:
    def __init__(self) -> None:
        self.found: dict[Path, Stamp] = {}  # at the start; the last is opened first
        self.written: dict[Path, Written] = {}  # the first is opened first
        self.in_use = 0.0  # open transcripts that cannot be let go, and so take up no room

    def __bool__(self) -> bool:
        return bool(self.found or self.written)

    @property
    def size(self) -> int:
        """In bytes."""
        written = sum(each.latest.size for each in self.written.values())
        return written + sum(stamp.size for stamp in self.found.values())

    def add(self, path: Path, stamp: Stamp, now: float) -> Written:
        history = self.found.pop(path, None)
        known = self.written.get(path) or Written(history or stamp, stamp, now, history)
        self.written[path] = known._replace(latest=stamp, noticed_at=now)
        return self.written[path]

    def drop(self, path: Path) -> None:
        self.found.pop(path, None)
        self.written.pop(path, None)

    def next_written(self, most: int, opened: int) -> list[Path]:
        """Those that there is room for, beside the `opened` transcripts."""
        return list(islice(self.written, int(max(0, min(most, self._room(opened))))))

    def may_open_found(self, opened: int) -> bool:
        """History leaves some room for what is live."""
        return bool(self.found) and self._room(opened) > ROOM // 4

    def _room(self, opened: int) -> float:
        return ROOM + self.in_use - opened


def most_resting() -> int:
    """How many transcripts may stay open only because their session could go on."""
    return ROOM // 2
