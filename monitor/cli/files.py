"""Doing one task for each transcript that a command was given."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from monitor.cli.output import warn
from monitor.core.errors import UnreadableError
from monitor.core.formats.registry import named
from monitor.offline.parallel import Failure, map_files
from monitor.tail.files import find

T = TypeVar("T")


class EachFile(Generic[T]):
    """Gives the results in order. A file that cannot be read is reported, and ends nothing."""

    def __init__(
        self,
        task: Callable[[Path], T],
        paths: Sequence[Path],
        format: str | None,
        jobs: int | None,
        cluster: str | None,
    ) -> None:
        named(format)
        self.files = find(paths)
        if not self.files:
            raise UnreadableError(f"no transcript was found in {', '.join(map(str, paths))}")
        self.failures: list[Failure] = []
        self._results = map_files(task, self.files, jobs=jobs, cluster=cluster)

    def __iter__(self) -> Iterator[tuple[Path, T]]:
        for path, result in zip(self.files, self._results, strict=True):
            if isinstance(result, Failure):
                warn(f"{path}: {result.reason}")
                self.failures.append(result)
            else:
                yield path, result
