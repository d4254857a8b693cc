"""Judges by names and first bytes what on disk could be a transcript."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from turnwatch.core.formats.readers import openhands
from turnwatch.core.formats.registry import FORMATS
from turnwatch.transcripts.opencode_store import is_data_folder, is_store

_SUFFIXES = (".jsonl", ".json", ".traj", ".ndjson", ".log")
_EVENT_FILE = re.compile(r"(\d{1,12})\.json|event-(\d{1,12})-[\w-]+\.json")
_NEVER_SEARCHED = {".git", "node_modules", "__pycache__", "site-packages"}
# Every one-document transcript has one of these keys near its top. Other JSON is not parsed.
HINT = re.compile(
    rb'"(?:role|messages|trajectory|trajectory_format|model_stats|mini_version|exit_status|steps'
    rb"|schema_version|sessionId|session_id|action|observation|tools|turnwatch|system|kind"
    rb'|resourceSpans)"\s*:'
)


def usual_folders() -> list[Path]:
    folders: list[Path] = []
    for folder in (each for format in FORMATS.values() for each in format.folders):
        parts = [os.environ.get(p[1:], "") if p[0] == "$" else p for p in folder.split("/")]
        if all(parts):
            path = Path(*parts).expanduser()
            folders += sorted(path.parent.glob(path.name)) if "*" in folder else [path]
    return list(dict.fromkeys(folders))


def could_be_transcript(head: bytes) -> bool:
    return bool(HINT.search(head)) or b'"type"' in head or b"\0" in head[:4]


def has_transcript_suffix(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def is_searched(folder_name: str) -> bool:
    return folder_name not in _NEVER_SEARCHED


def event_number(name: str) -> int | None:
    found = _EVENT_FILE.fullmatch(name)
    return int(found[1] or found[2]) if found else None


def event_files(folder: str | os.PathLike[str]) -> list[str]:
    """Return the names of the folder's event files, in order."""
    numbered = ((event_number(name), name) for name in os.listdir(folder))
    return [name for _, name in sorted(pair for pair in numbered if pair[0] is not None)]


def state_beside(events: Path) -> Path:
    return Path(os.path.abspath(events)).parent / openhands.FILE


def is_event_folder(folder: str, names: Iterable[str]) -> bool:
    """Whether a folder holds events. Files with only a number count if it is named `events`."""
    numbered = os.path.basename(os.path.abspath(folder)) == "events"
    return any(
        (numbered or name.startswith("event-")) and _EVENT_FILE.fullmatch(name) for name in names
    )


def walk(
    root: str, wanted: Callable[[str], bool], seen: set[tuple[int, int]]
) -> Iterator[tuple[str, os.stat_result | OSError]]:
    """Yield the wanted files, stores and event folders below `root`, with a status or an error.

    Links are followed, and `seen` keeps any folder from being searched twice.
    """
    folders, linked = [root], list[str]()
    while folders or linked:
        # Links come last, so that a file is found under its real name.
        folder = (folders or linked).pop()
        try:
            status = os.stat(folder)
            if (status.st_dev, status.st_ino) in seen:
                continue
            seen.add((status.st_dev, status.st_ino))
            with os.scandir(folder) as listing:
                entries = list(listing)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            yield folder, error
            continue
        if is_event_folder(folder, (entry.name for entry in entries)):
            yield folder, status
            continue
        if is_data_folder(folder):
            entries = [entry for entry in entries if is_store(entry.path)]
        inner: list[str] = []
        for entry in entries:
            try:
                if entry.is_dir():
                    if is_searched(entry.name):
                        (linked if entry.is_symlink() else inner).append(entry.path)
                elif (wanted(entry.name) or is_store(entry.path)) and (
                    entry.is_file() or _is_broken(entry)
                ):
                    # `entry.stat()` would keep the result in memory.
                    yield entry.path, os.stat(entry.path)
            except OSError as error:
                if wanted(entry.name):
                    yield entry.path, error
        folders += sorted(inner, reverse=True)
        linked.sort(reverse=True)


def _is_broken(entry: os.DirEntry[str]) -> bool:
    return entry.is_symlink() and not os.path.exists(entry.path)
