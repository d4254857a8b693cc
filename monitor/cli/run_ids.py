"""A run's id in place of its transcript's path."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from monitor.cli.output import warn
from monitor.cli.progress import with_progress
from monitor.core.errors import StoreError, UsageError
from monitor.offline.parallel import Failure, map_files
from monitor.tail.files import find
from monitor.tail.layout import usual_folders

_ID = re.compile(r"[0-9a-f]{1,16}")


def named_state(given: Path | None) -> Path | None:
    """None stands for the user's state folder."""
    named = given or os.environ.get("TURNWATCH_STATE")
    return Path(named) if named else None


def runs_named(paths: Iterable[Path], state: Path | None) -> dict[Path, tuple[str, Path]]:
    """The whole id and the transcript, for each of these that is no file but a run."""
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
    from monitor.store.store import NoStoreError, Store

    try:
        with suppress(NoStoreError), Store(named_state(state), create=False) as store:
            return {each.run.id: Path(each.run.path) for each in store.runs.named(start)}
    except StoreError as error:
        warn(str(error))
    return {}


def _in_usual_folders() -> dict[str, Path]:
    from monitor.offline.replay import run_ids

    files = find(existing_usual_folders())
    found: dict[str, Path] = {}
    for path, ids in zip(files, with_progress(map_files(run_ids, files), len(files)), strict=True):
        for id in () if isinstance(ids, Failure) else ids:
            found.setdefault(id, path)
    return found
