"""Doing one task for each transcript that a command was given."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

from monitor.cli.output import warn
from monitor.cli.progress import with_progress
from monitor.cli.run_ids import runs_named
from monitor.core.errors import UnreadableError
from monitor.core.formats.registry import named
from monitor.offline.parallel import Failure, map_files
from monitor.tail.files import find

T = TypeVar("T")
Read = Callable[[Sequence[Path]], Iterator[T | Failure]]

INTERRUPTED = 130


def with_ids_resolved(paths: Sequence[Path], state: Path | None = None) -> list[Path]:
    """A run's id, or the start of it, becomes the path of its transcript."""
    runs = runs_named(paths, state)
    return [runs[path][1] if path in runs else path for path in paths]


class Results(Generic[T]):
    """Gives the results in order. A file that cannot be read is kept apart, and ends nothing."""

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
        """What totals must add if the reading was interrupted."""
        share = f"{self.unread:,} of {len(self.files):,} transcripts"
        return f"Interrupted: {share} were not read." if self.unread else ""

    def _failed(self, failure: Failure) -> None:
        self.failures.append(failure)


class EachFile(Results[T]):
    """For paths and ids as the user gave them. It warns of each file that cannot be read."""

    def __init__(
        self,
        task: Callable[[Path], T],
        paths: Sequence[Path],
        format: str | None,
        jobs: int | None,
        cluster: str | None,
        state: Path | None = None,
    ) -> None:
        named(format)
        self.named = with_ids_resolved(paths, state)
        if not (files := find(self.named)):
            raise UnreadableError(f"no transcript was found in {', '.join(map(str, paths))}")
        super().__init__(partial(map_files, task, jobs=jobs, cluster=cluster), files)

    def _failed(self, failure: Failure) -> None:
        warn(f"{failure.path}: {failure.reason}")
        super()._failed(failure)
