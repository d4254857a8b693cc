"""Queues the transcripts that have something to read and are not open yet."""

from itertools import islice
from pathlib import Path
from typing import NamedTuple

from turnwatch.transcripts.stamps import Stamp

# So many transcripts may be open beyond those that are in use. A short one takes 70 KB.
ROOM = 256
AT_WORK_NS = 10**9  # A file that is copied into place has stopped growing by then.


class Written(NamedTuple):
    """Describes a file that has changed since the sidecar started."""

    first: Stamp
    latest: Stamp
    noticed_at: float  # by the monotonic clock
    history: Stamp | None  # the stamp found at the start, if that content is still unread

    @property
    def is_at_work(self) -> bool:
        """Tell whether the file keeps growing. If so, it is opened without waiting for room."""
        first, latest = self.first, self.latest
        return latest.size != first.size and latest.mtime_ns - first.mtime_ns >= AT_WORK_NS


class Backlog:
    def __init__(self) -> None:
        self.found: dict[Path, Stamp] = {}  # These were there at the start. The last opens first.
        self.written: dict[Path, Written] = {}  # The first opens first.
        self.in_use = 0.0  # So many open transcripts cannot be evicted, and take up no room.

    def __bool__(self) -> bool:
        return bool(self.found or self.written)

    @property
    def size(self) -> int:
        """Return the number of bytes that wait."""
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
        """Return the changed files that there is room for, beside the `opened` transcripts."""
        return list(islice(self.written, int(max(0, min(most, self._room(opened))))))

    def may_open_found(self, opened: int) -> bool:
        """Tell whether an old file may be opened. Some room is always left for live ones."""
        return bool(self.found) and self._room(opened) > ROOM // 4

    def _room(self, opened: int) -> float:
        return ROOM + self.in_use - opened


def most_resting() -> int:
    """Return how many transcripts may stay open only because their session could go on."""
    return ROOM // 2
