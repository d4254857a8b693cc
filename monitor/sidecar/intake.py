"""Which transcript is read next. Live writes go first, so that no backlog can hold them up."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

import anyio
import structlog

from monitor.sidecar.breadcrumb import Breadcrumb
from monitor.sidecar.context import Context
from monitor.sidecar.followed import LIVE_SECONDS, Followed
from monitor.sidecar.recorder import Recorder
from monitor.tail.stamps import Stamp, stamp_of

log = structlog.get_logger()

SLICE_SECONDS = 0.02  # of reading, between two commits
OPENED_AT_START = 64
CATCHING_UP_AT_ONCE = 2


class Intake:
    def __init__(self, context: Context, recorder: Recorder) -> None:
        self.followed: dict[Path, Followed] = {}
        self.unsettled: set[Followed] = set()
        self._context = context
        self._recorder = recorder
        self._breadcrumb = Breadcrumb(context.store if context.settings.role == "watch" else None)
        self._started_ns = time.time_ns()
        self._fresh: dict[Followed, None] = {}  # just changed, oldest first
        self._behind: deque[Followed] = deque()  # taking turns
        self._cold: dict[Path, Stamp] = {}  # found at the start, and not opened yet
        self._work = anyio.Event()
        self.on_commit: Callable[[], None] = lambda: None

    @property
    def backlog(self) -> int:
        unread = sum(followed.follower.backlog for followed in self._behind)
        return unread + sum(stamp.size for stamp in self._cold.values())

    @property
    def catching_up(self) -> bool:
        return bool(self._cold or self._behind)

    @property
    def has_news(self) -> bool:
        """Whether something that was written under our watch is still unread."""
        return bool(self._fresh) or any(each.changed_at is not None for each in self._behind)

    def found(self, files: dict[Path, Stamp], pending: set[str]) -> None:
        """What is on disk at the start: history. `pending` are paths with an open decision."""
        cursors = self._context.store.cursors
        for path, stamp in sorted(files.items(), key=lambda file: file[1].mtime_ns):
            cursor = cursors.get(path)
            if cursor is None or cursor.stamp != repr(stamp) or str(path) in pending:
                self._cold[path] = stamp
        # History ends where a file is first read, so those likely to grow are opened at once.
        recent_ns = time.time_ns() - LIVE_SECONDS * 10**9
        for rank, path in enumerate(list(reversed(self._cold))):
            if rank >= OPENED_AT_START and self._cold[path].mtime_ns < recent_ns:
                break
            self._open(path, self._cold.pop(path), history=True).follower.mark_history()
            self._behind.append(self.followed[path])

    def changed(self, path: Path, stamp: Stamp | None) -> None:
        followed = self.followed.get(path)
        if stamp is None:
            self._cold.pop(path, None)
        elif followed is None:
            # A file that was written before we started has only been moved here.
            old = (
                self._cold.pop(path, None) is not None or stamp.mtime_ns < self._started_ns - 10**9
            )
            followed = self._open(path, stamp, history=old)
        if followed:
            followed.stamp = stamp or followed.stamp
            followed.changed_at = time.monotonic()
            self.wake(followed)

    def resumed(self, path: Path, before: Stamp) -> None:
        """A file that we were not watching: what it held before is history."""
        self._open(path, before, history=True).follower.mark_history(before.size)

    async def catch_up(self, path: Path) -> None:
        """Read a transcript to its end now, without waiting to be told that it changed."""
        if (stamp := stamp_of(path)) is None:
            return
        followed = self.followed.get(path)
        if followed is None or followed.stamp != stamp:
            self.changed(path, stamp)
        while (followed := self.followed.get(path)) and (followed in self._fresh or followed.more):
            self._work.set()
            await anyio.sleep(0.001)

    def wake(self, followed: Followed) -> None:
        self._fresh[followed] = None
        self._work.set()

    def evict(self, followed: Followed) -> None:
        if followed not in self._fresh and not followed.more:
            followed.abandon()
            followed.release()
            self.unsettled.discard(followed)
            del self.followed[followed.path]

    async def run(self) -> None:
        while True:
            if self._context.journal.full:
                await anyio.sleep(1)
                self._context.journal.commit()
            elif self.step():
                await anyio.sleep(0.001)  # a real pause: a request takes several turns of the loop
            else:
                self._work = anyio.Event()
                await self._work.wait()

    def step(self) -> bool:
        """Read for one slice and commit. Whether there was anything to read."""
        until = time.monotonic() + SLICE_SECONDS
        written: list[int] = []
        busy = False
        for followed in self._next():
            busy = True
            self._read(followed)
            if followed.changed_at is not None and not followed.more:
                written.append(followed.stamp.mtime_ns)
            if time.monotonic() > until:
                break
        if busy and self._context.journal.commit():
            now = time.time_ns()
            for mtime_ns in written:
                self._context.metrics.lag.observe(max(0, now - mtime_ns) / 1e9)
            self.on_commit()
        return busy

    def _next(self) -> Iterator[Followed]:
        while True:
            if self._fresh:
                followed = next(iter(self._fresh))
                del self._fresh[followed]
                yield followed
            elif self._cold and len(self._behind) < CATCHING_UP_AT_ONCE:
                yield self._open(*self._cold.popitem(), history=True)
            elif self._behind:
                yield self._behind.popleft()
            else:
                return

    def _open(self, path: Path, stamp: Stamp, *, history: bool) -> Followed:
        followed = Followed(self._context, self._recorder, path, stamp, history=history)
        self.followed[path] = followed
        return followed

    def _read(self, followed: Followed) -> None:
        if self.followed.get(followed.path) is not followed:
            return
        try:
            followed.read(self._breadcrumb)
            followed.failure = None
        except Exception as error:  # one bad transcript harms no other
            expected = isinstance(error, OSError)
            cause = getattr(error, "strerror", None) or str(error)
            self._context.metrics.errors.labels("read" if expected else "internal").inc()
            if cause != followed.failure:
                log.error("cannot read", path=followed.path, cause=cause, exc_info=not expected)
            followed.failure, followed.more = cause, False
        self.unsettled.add(followed)
        if followed.more and followed not in self._behind:
            self._behind.append(followed)
