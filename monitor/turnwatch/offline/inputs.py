"""Finds the transcripts behind the paths and run ids that a command was given, and reads each."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

from turnwatch.core.errors import StoreError, UnreadableError, UsageError
from turnwatch.core.formats.registry import named
from turnwatch.offline.parallel import Failure, map_files
from turnwatch.terminal import warn, with_progress
from turnwatch.transcripts.files import find
from turnwatch.transcripts.layout import usual_folders

_ID = re.compile(r"[0-9a-f]{1,16}")
INTERRUPTED = 130

T = TypeVar("T")
Read = Callable[[Sequence[Path]], Iterator[T | Failure]]


class FileResults(Generic[T]):
    """Yields each file's result in order, and keeps the files that cannot be read in `failures`."""

    def __init__(self, read: Read[T], files: Sequence[Path]) -> None:
        self.files = list(files)
        self.failures: list[Failure] = []
        self.unread = len(files)
        self._read = read

    def __iter__(self) -> Iterator[tuple[Path, T]]:
        while self.unread:
            files = self.files[-self.unread :]
            results = with_progress(self._read(files), len(files))
            for path, result in zip(files, results, strict=True):
                self.unread -= 1
                if isinstance(result, Failure):
                    self._failed(result)
                else:
                    yield path, result

    def add(self, files: Sequence[Path]) -> None:
        """Has these files read after the others. It may be called between results."""
        self.files += files
        self.unread += len(files)

    @property
    def unfinished(self) -> str:
        """Says how many files were not read, if the reading was interrupted."""
        share = f"{self.unread:,} of {len(self.files):,} transcripts"
        return f"Interrupted: {share} were not read." if self.unread else ""

    def _failed(self, failure: Failure) -> None:
        self.failures.append(failure)


class EachFile(FileResults[T]):
    """Does a task for each path or id that the user gave, and warns of unreadable files."""

    def __init__(
        self,
        task: Callable[[Path], T],
        paths: Sequence[Path],
        format: str | None,
        jobs: int | None,
        cluster: str | None,
    ) -> None:
        named(format)
        self.named = with_ids_resolved(paths)
        if not (files := find(self.named)):
            raise UnreadableError(f"no transcript was found in {', '.join(map(str, paths))}")
        super().__init__(partial(map_files, task, jobs=jobs, cluster=cluster), files)

    def _failed(self, failure: Failure) -> None:
        warn(f"{failure.path}: {failure.reason}")
        super()._failed(failure)


def with_ids_resolved(paths: Sequence[Path], state: Path | None = None) -> list[Path]:
    """Replaces each run's id, or start of one, with the path of its transcript."""
    runs = runs_named(paths, state)
    return [runs[path][1] if path in runs else path for path in paths]


def named_state(given: Path | None) -> Path | None:
    """Gives the state folder that an option or a variable names, or None for the default one."""
    named = given or os.environ.get("TURNWATCH_STATE")
    return Path(named) if named else None


def runs_named(paths: Iterable[Path], state: Path | None) -> dict[Path, tuple[str, Path]]:
    """Gives the whole id and the transcript for each of these that names a run and no file."""
    starts = [str(path) for path in paths if _ID.fullmatch(str(path)) and not os.path.lexists(path)]
    found = {start: _in_state(start, state) for start in starts}
    if not all(found.values()):
        everything = _in_usual_folders()
        for start in starts:
            found[start] = found[start] or {
                id: path for id, path in everything.items() if id.startswith(start)
            }
    for start, runs in found.items():
        if len(runs) > 1:
            raise UsageError(f"{len(runs)} runs start with {start!r}: give more of the id")
        if not runs:
            warn(f"no run {start!r} is in the state folder or in the agents' usual folders")
    return {Path(start): run for start, runs in found.items() for run in runs.items()}


def existing_usual_folders() -> list[Path]:
    return [folder for folder in usual_folders() if os.path.exists(folder)]  # noqa: PTH110 (never raises)


def _in_state(start: str, state: Path | None) -> dict[str, Path]:
    from turnwatch.store.store import NoStoreError, Store

    try:
        with suppress(NoStoreError), Store(named_state(state), create=False) as store:
            return {each.run.id: Path(each.run.path) for each in store.runs.named(start)}
    except StoreError as error:
        warn(str(error))
    return {}


def _in_usual_folders() -> dict[str, Path]:
    from turnwatch.offline.replay import run_ids

    files = find(existing_usual_folders())
    found: dict[str, Path] = {}
    for path, ids in zip(files, with_progress(map_files(run_ids, files), len(files)), strict=True):
        for id in () if isinstance(ids, Failure) else ids:
            found.setdefault(id, path)
    return found
