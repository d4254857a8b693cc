"""Does one task for each file: in this process, on all cores, or on a Dask cluster."""

import os
import signal
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from turnwatch.core.errors import UnreadableError, UsageError

T = TypeVar("T")

# Below this, starting workers costs more than they save.
POOL_FROM_BYTES = 4_000_000


class Failure(Struct, frozen=True):
    """A file that gave no result. It never ends the job."""

    path: Path
    reason: str


def map_files(
    task: Callable[[Path], T],
    paths: Sequence[Path],
    *,
    jobs: int | None = None,
    cluster: str | None = None,
) -> Iterator[T | Failure]:
    """Yield `task(path)` for each path, in order. The task and its results must pickle."""
    attempt = partial(_attempt, task)
    if any(not path.exists() and str(path) == "-" for path in paths):
        return map(attempt, paths)
    if cluster:
        return _on_cluster(attempt, paths, cluster)
    jobs = min(jobs or _worthwhile_jobs(paths), len(paths))
    return _on_cores(attempt, paths, jobs) if jobs > 1 else map(attempt, paths)


def _attempt(task: Callable[[Path], T], path: Path) -> T | Failure:
    try:
        return task(path)
    except UnreadableError as error:
        return Failure(path, str(error))
    except OSError as error:
        return Failure(path, error.strerror or str(error))
    except MemoryError:
        return Failure(path, "there is not enough memory to read it")


def _worthwhile_jobs(paths: Sequence[Path]) -> int:
    if sum(path.stat().st_size for path in paths if path.is_file()) < POOL_FROM_BYTES:
        return 1
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _on_cores(
    attempt: Callable[[Path], T], paths: Sequence[Path], jobs: int
) -> Iterator[T | Failure]:
    """Works in a pool. If a worker dies, one goes on alone to find the file that is the cause."""
    from concurrent.futures import BrokenExecutor

    done, workers = 0, jobs
    while done < len(paths):
        try:
            for result in _in_pool(attempt, paths[done:], workers):
                done += 1
                yield result
        except BrokenExecutor:
            if workers == 1:
                yield Failure(paths[done], "the process that read it died, perhaps out of memory")
                done += 1
            workers = jobs if workers == 1 else 1


def _in_pool(attempt: Callable[[Path], T], paths: Sequence[Path], jobs: int) -> Iterator[T]:
    from concurrent.futures import ProcessPoolExecutor

    # Ctrl-C reaches the workers too, and only the command is to act on it.
    pool = ProcessPoolExecutor(
        jobs, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN)
    )
    together = max(1, min(16, len(paths) // (4 * jobs))) if jobs > 1 else 1
    try:
        yield from pool.map(attempt, paths, chunksize=together)
    finally:
        pool.shutdown(cancel_futures=True)


def _on_cluster(attempt: Callable[[Path], T], paths: Sequence[Path], address: str) -> Iterator[T]:
    try:
        from distributed import Client
    except ImportError:
        raise UsageError("--cluster needs Dask: install turnwatch's extra, `cluster`") from None
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"no Dask scheduler answers at {address}: {error}") from None
    with client:
        # A worker has a working folder of its own.
        for future in client.map(attempt, [path.absolute() for path in paths], pure=False):
            yield future.result()
