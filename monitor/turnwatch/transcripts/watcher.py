"""Notices transcripts that appear, change or disappear.

Regular scans find every change. File events and polling only make that faster.
"""

import heapq
import os
import sys
import time
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import anyio
import structlog
import watchfiles

from turnwatch.core.quantities import HOUR
from turnwatch.transcripts import layout, opencode_store
from turnwatch.transcripts.opencode_store import file_of, is_data_folder, is_session, is_store
from turnwatch.transcripts.stamps import Stamp, stamp_of

NEWEST = 100
RECENT_SECONDS = 12 * HOUR  # A session may wait this long for its next prompt, with its file open.

log = structlog.get_logger()

SCAN_SECONDS = 1.0
SLOWEST_SCAN_SECONDS = 30.0
# Scans may take this share of a core, and more if file events do not work.
SCAN_SHARE = 0.004
SCAN_SHARE_WITHOUT_EVENTS = 0.1
# macOS reports no write to a file that is held open, so the active files are polled as well.
# These are the shortest pause in seconds, and the largest share of a core.
POLLING_WITHOUT_EVENTS = (0.2, 0.05)
POLLING = POLLING_WITHOUT_EVENTS if sys.platform == "darwin" else (1.0, 0.001)
# A file event waits at most two steps. Each step wakes a thread, even when all is idle.
STEP_MILLISECONDS = 20

T = TypeVar("T")
OnChange = Callable[[Path, Stamp | None], object]
# This maps a real path to the path as the user gave it, and its inode.
Folders = dict[str, tuple[str, int]]


class Watcher:
    def __init__(self, roots: Sequence[Path], on_problem: Callable[[], object]) -> None:
        self._roots = [str(root) for root in dict.fromkeys(roots)]
        self._on_problem = on_problem
        self._stamps: dict[str, Stamp] = {}
        self._active = ActiveFiles()
        self._problems: dict[str, str] = {}
        self._store_changes: dict[str, opencode_store.ChangedSessions] = {}
        self._events_work = True
        self._scan_soon = anyio.Event()

    def scan(self) -> dict[Path, Stamp | None]:
        """Return the stamps that changed since the last report, with None for a deleted file."""
        return self._changes(*self._list())

    def paths_with(self, text: str) -> list[Path]:
        """Return the known files with this text in their names. Safe to call from any thread."""
        return [Path(path) for path in list(self._stamps) if text in os.path.basename(path)]

    async def run(self, on_change: OnChange, held: Container[Path]) -> None:
        """Report changes until cancelled. The files in `held` are polled however old they are."""
        folders: tuple[Folders, Folders] | None = None
        events = anyio.CancelScope()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._poll, on_change, held)
            while True:
                if (now := self._folders()) != folders:
                    events.cancel()
                    folders, events = now, anyio.CancelScope()
                    tasks.start_soon(self._watch_events, folders, events, on_change)
                    # The scan then finds what was written before the watch began.
                    await anyio.sleep(0.05)
                self._scan_soon = anyio.Event()
                listing, cost = await _timed(self._list)
                for path, stamp in self._changes(*listing).items():
                    on_change(path, stamp)
                share = SCAN_SHARE if self._events_work else SCAN_SHARE_WITHOUT_EVENTS
                pause = min(max(SCAN_SECONDS, cost / share), SLOWEST_SCAN_SECONDS)
                await anyio.sleep(min(max(0.05, 10 * cost), pause))
                with anyio.move_on_after(pause):
                    await self._scan_soon.wait()

    async def _poll(self, on_change: OnChange, held: Container[Path]) -> None:
        while True:
            cost = 0.0
            if active := self._active.now(held):
                changed, cost = await _timed(partial(self._changed_among, active))
                for path in changed:
                    self._check(path, on_change)
            pause, share = POLLING if self._events_work else POLLING_WITHOUT_EVENTS
            await anyio.sleep(min(max(pause, cost / share), SLOWEST_SCAN_SECONDS))

    def _changed_among(self, paths: list[str]) -> list[str]:
        changed = []
        for path in paths:
            with suppress(OSError):  # the next scan reports it
                if stamp_of(path) != self._stamps.get(path):
                    changed.append(path)
        return changed

    async def _watch_events(
        self, folders: tuple[Folders, Folders], scope: anyio.CancelScope, on_change: OnChange
    ) -> None:
        with scope:
            async with anyio.create_task_group() as tasks:
                for watched, deep in zip(folders, (True, False), strict=True):
                    if watched:
                        tasks.start_soon(self._watch_events_in, watched, deep, on_change)

    async def _watch_events_in(self, folders: Folders, deep: bool, on_change: OnChange) -> None:
        # When it is set, watchfiles hides every fault, and not only a refused folder.
        lenient = False
        while True:
            try:
                async for changes in watchfiles.awatch(
                    *folders,
                    watch_filter=None,
                    debounce=1,
                    step=STEP_MILLISECONDS,
                    rust_timeout=250,
                    recursive=deep,
                    force_polling=False,
                    ignore_permission_denied=lenient,
                ):
                    self._events_work = True
                    for path in {_as_given(path, folders) for _, path in changes}:
                        self._on_event(path, deep, on_change)
            except PermissionError:
                await anyio.sleep(lenient)
                lenient = True
            except Exception as error:  # There may be too few inotify watches, or an odd file name.
                self._on_problem()
                if self._events_work:
                    cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
                    log.warning("no file events, so changes are found by scanning", cause=cause)
                self._events_work = False
                self._scan_soon.set()
                await anyio.sleep(5)

    def _on_event(self, path: str, deep: bool, on_change: OnChange) -> None:
        if is_store(store := path.removesuffix("-wal")):
            self._on_store_event(store, on_change)
            return
        folder, name = os.path.split(path)
        known = next((each for each in (path, folder) if each in self._stamps), None)
        if known or (path in self._roots and os.path.isfile(path)):
            self._check(known or path, on_change)
        elif not deep:
            if any(f"{root}/".startswith(f"{path}/") for root in self._roots):
                self._scan_soon.set()
        elif layout.event_number(name) is not None or os.path.isdir(path):
            self._scan_soon.set()
        elif layout.has_transcript_suffix(name) and self._is_plainly_in_root(path):
            self._check(path, on_change)

    def _on_store_event(self, store: str, on_change: OnChange) -> None:
        if changes := self._store_changes.get(store):
            with suppress(OSError):  # the next scan reports it
                for path in changes.sessions():
                    self._check(path, on_change)
        elif any(f"{store}/".startswith(f"{root}/") or store in root for root in self._roots):
            self._scan_soon.set()

    def _is_plainly_in_root(self, path: str) -> bool:
        """Whether the path is in a root and passes no link. Links are left to the scan."""
        if any(map(is_data_folder, Path(path).parents)):
            return False
        for root in self._roots:
            if path.startswith(f"{root}/"):
                inner = path.removeprefix(root)
                searched = all(map(layout.is_searched, inner.split("/")))
                return searched and os.path.realpath(path) == os.path.realpath(root) + inner
        return False

    def _check(self, path: str, on_change: OnChange) -> None:
        with suppress(OSError):  # the next scan reports it
            stamp = stamp_of(path)
            if stamp != self._stamps.get(path):
                self._report(path, stamp, on_change)

    def _report(self, name: str, stamp: Stamp | None, on_change: OnChange) -> None:
        if stamp:
            self._stamps[name] = stamp
        else:
            del self._stamps[name]
        self._active.note(name, path := Path(name), stamp)
        on_change(path, stamp)

    def _changes(self, found: dict[str, Stamp], faults: dict[str, str]) -> dict[Path, Stamp | None]:
        for path in faults.keys() - self._problems.keys():
            self._on_problem()
            log.warning("cannot be watched", path=path, cause=faults[path])
        self._problems = faults
        changes: dict[Path, Stamp | None] = {}
        if found != self._stamps:
            # Check each again, since a file event may be newer than the listing.
            for path in sorted({path for path, _ in found.items() ^ self._stamps.items()}):
                # New sessions are not checked again, since there may be thousands.
                if path not in self._stamps and is_session(path):
                    self._report(path, found[path], changes.__setitem__)
                else:
                    self._check(path, changes.__setitem__)
        return changes

    def _list(self) -> tuple[dict[str, Stamp], dict[str, str]]:
        found: dict[str, Stamp] = {}
        faults: dict[str, str] = {}
        names: dict[tuple[int, int], str] = {}
        stores: set[tuple[int, ...]] = set()
        known = self._stamps
        for path, status in self._entries():
            try:
                if isinstance(status, OSError):
                    raise status
                if is_store(path):
                    if status[1:3] not in stores:  # These are its inode and device.
                        stores.add(status[1:3])
                        self._list_store(path, found, faults)
                elif (stamp := stamp_of(path, status)) is None:
                    faults[path] = "it is not " + (
                        "there" if is_session(path) else "a regular file"
                    )
                # A file with two names is followed under the one that it had first.
                elif not (other := names.get(stamp[:2])) or (path in known and other not in known):
                    found.pop(other or path, None)
                    names[stamp[:2]] = path
                    before = known.get(path)
                    # Reusing the old stamp saves memory.
                    found[path] = before if before and before == stamp else stamp
            except OSError as error:
                faults[path] = error.strerror or str(error)
        return found, faults

    def _list_store(self, store: str, found: dict[str, Stamp], faults: dict[str, str]) -> None:
        try:
            self._store_changes[store] = self._store_changes.get(
                store
            ) or opencode_store.ChangedSessions(store)
            found |= {path: Stamp(*mark) for path, mark in opencode_store.marks(store).items()}
        except OSError as error:
            faults[store] = error.strerror or str(error)
            known = self._stamps.copy().items()  # The sessions of an unreadable store are not gone.
            found |= {path: stamp for path, stamp in known if path.startswith(f"{store}/")}
            if stamp := stamp_of(store):
                found[store] = stamp

    def _entries(self) -> Iterable[tuple[str, os.stat_result | OSError]]:
        folders: set[tuple[int, int]] = set()
        for root in self._roots:
            if os.path.isdir(root):
                yield from layout.walk(root, layout.has_transcript_suffix, folders)
                continue
            try:
                yield root, os.stat(file_of(Path(root)))
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:
                yield root, error

    def _folders(self) -> tuple[Folders, Folders]:
        """Return the folders to watch recursively, and those around single or missing roots."""
        deep: Folders = {}
        shallow: Folders = {}
        for root in map(Path, self._roots):
            with suppress(OSError):
                nearest = next(each for each in (root, *root.parents) if each.is_dir())
                place = (str(nearest), nearest.stat().st_ino)
                (deep if nearest == root else shallow)[os.path.realpath(nearest)] = place
        return deep, shallow


class ActiveFiles:
    def __init__(self) -> None:
        # Each path is kept with the time of its last write.
        self._files: dict[str, tuple[Path, int]] = {}

    def note(self, name: str, path: Path, stamp: Stamp | None) -> None:
        """Record that a file was found or has changed, or, without a stamp, that it is gone."""
        if stamp:
            self._files[name] = path, stamp.mtime_ns
        else:
            self._files.pop(name, None)

    def now(self, held: Container[Path]) -> list[str]:
        """Return the newest files and those in `held`, and forget the rest until they change."""
        since_ns = (time.time() - RECENT_SECONDS) * 1e9
        files = self._files.items()
        recent = [(written, name) for name, (_, written) in files if written > since_ns]
        newest = {name for _, name in heapq.nlargest(NEWEST, recent)}
        self._files = {name: file for name, file in files if name in newest or file[0] in held}
        return list(self._files)


async def _timed(work: Callable[[], T]) -> tuple[T, float]:
    """Run `work` in a thread, and return its result and the CPU seconds that it took."""

    def timed() -> tuple[T, float]:
        started = time.thread_time()
        return work(), time.thread_time() - started

    return await anyio.to_thread.run_sync(timed)


def _as_given(path: str, folders: Folders) -> str:
    for real, (given, _) in folders.items():
        if real != given and f"{path}/".startswith(f"{real}/"):
            return given + path.removeprefix(real)
    return path
