"""Finds the conversations of a script that uses the OpenHands SDK.

The script chooses the folder, holds no file open and leaves no pid. So a conversation is ours if
one of our processes could be its writer, and no other process could.
"""

import os
import re
import time
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from turnwatch.core.formats.readers import openhands
from turnwatch.processes import signs, system

_USUAL = ("workspace/conversations", ".conversations", "conversations")
_VARIABLE = re.compile(r"PERSIST|CONVERSATION|OPENHANDS")
_LITERAL = re.compile(r"""persistence_dir\w*\s*=\s*(?:Path\()?["']([^"'\n\0]{1,500})["']""", re.I)
# Pure Python leaves no trace in a process, but these compiled dependencies of the SDK do.
_LIBRARY = re.compile(r" (/.*)/(?:fastuuid|tiktoken|tokenizers)/[^/\n]*\.so$", re.M)
_DEPTH = 4  # A conversation lies at most this deep below a searched folder.
_MOST_FOLDERS = 1000  # At most this many folders are searched below each starting point.
_UNSEARCHED = {".git", ".venv", "node_modules", "__pycache__", "site-packages"}
_MOST_BYTES = 2**25


class _Saved(msgspec.Struct):
    persistence_dir: str | None = None


class _SdkScript(msgspec.Struct, frozen=True):
    cwd: Path
    places: tuple[Path, ...]

    def could_write(self, conversation: Path, recorded: str | None) -> bool:
        """Whether it could write there. A copy fails, since its `recorded` folder is another."""
        is_there = not recorded or _real(self.cwd / recorded) == conversation
        return is_there and not set(self.places).isdisjoint(conversation.parents[:_DEPTH])


class Conversations:
    """Finds the conversations that a child writes. Create it before the child starts."""

    def __init__(self) -> None:
        self._since = self._without_sdk_at = time.time()
        # These are our scripts, including those that have ended.
        self._scripts: dict[int, _SdkScript] = {}
        self._judged: set[Path] = set()
        self._found: list[Path] = []

    def find(self, pids: Collection[int]) -> list[Path]:
        """Return the event folders written by these processes or their descendants. It is slow."""
        now, table = time.time(), system.snapshot()
        family = set(system.family(list(pids), table))
        self._scripts |= {pid: script for pid in family if (script := _script(pid))}
        if not (ours := set(self._scripts.values())):
            # Whatever was written before now belongs to another process.
            self._without_sdk_at = now
        places = {place for script in ours for place in script.places}
        found = {each for place in places for each in _below(place)} - self._judged
        if not (written := sorted(filter(self._was_written, found))):
            return self._found.copy()
        others = [script for pid in table.keys() - family if (script := _script(pid))]
        for folder in written:
            # A half-written file is tried again later.
            with suppress(OSError, ValueError, RecursionError):
                saved = msgspec.json.decode(_first_bytes(folder / openhands.FILE), type=_Saved)
                # The verdict is final, since another writer may have ended by the next look.
                self._judged.add(folder)
                where = folder, saved.persistence_dir
                is_shared = any(other.could_write(*where) for other in others)
                if not is_shared and any(script.could_write(*where) for script in ours):
                    self._found.append(folder / "events")
        return self._found.copy()

    def is_resumed(self, events: Path) -> bool:
        with suppress(OSError):
            return any(
                first.stat().st_mtime < self._since for first in events.glob("event-00000-*")
            )
        return False

    def _was_written(self, conversation: Path) -> bool:
        with suppress(OSError):
            return (conversation / "events").stat().st_mtime >= self._without_sdk_at
        return False


def _script(pid: int) -> _SdkScript | None:
    with suppress(OSError, ValueError, psutil.Error):
        if _has_sdk(pid):
            process = psutil.Process(pid)
            cwd = _real(Path(process.cwd()))
            names = _named(cwd, signs.arguments(pid)[1:], process.environ())
            return _SdkScript(cwd, tuple(_real(cwd / name) for name in (".", *_USUAL, *names)))
    return None


def _has_sdk(pid: int) -> bool:
    mapped = Path(f"/proc/{pid}/maps").read_text(errors="replace")
    if "/fastuuid/" not in mapped and "/tiktoken/" not in mapped and "/tokenizers/" not in mapped:
        return False
    return any(any(Path(site).glob("openhands*")) for site in set(_LIBRARY.findall(mapped)))


def _named(cwd: Path, arguments: list[str], environment: dict[str, str]) -> Iterator[str]:
    """Yield possible folders from a process's arguments, variables and script."""
    yield f"{environment.get('HOME', '')}/.openhands/conversations"
    yield from (value for name, value in environment.items() if _VARIABLE.search(name))
    for word in arguments:
        if not word.endswith(".py"):
            yield word.partition("=")[2] if word.startswith("-") else word
            continue
        with suppress(OSError):
            yield from _LITERAL.findall(_first_bytes(cwd / word).decode(errors="replace"))


def _below(place: Path) -> Iterator[Path]:
    """Yield the conversations in a folder, nearest first."""
    folders = deque([(place, 1)])
    for _ in range(_MOST_FOLDERS):
        if not folders:
            return
        folder, depth = folders.popleft()
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.name in _UNSEARCHED or not entry.is_dir(follow_symlinks=False):
                    continue
                if os.access(Path(entry, openhands.FILE), os.R_OK):
                    yield Path(entry)
                elif depth < _DEPTH:
                    folders.append((Path(entry), depth + 1))


def _first_bytes(file: Path) -> bytes:
    with open(os.open(file, os.O_RDONLY | os.O_NONBLOCK), "rb") as stream:  # a FIFO must not block
        return stream.read(_MOST_BYTES) or b""


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
