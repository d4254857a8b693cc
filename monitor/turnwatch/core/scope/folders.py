"""Decides whether a path is inside the agent's folders, from the transcript's text alone.

The file system is never asked, because the agent may be on another machine.
"""

import posixpath
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Literal

from turnwatch.core.shell.expansion import EXPANDS

Place = Literal["inside", "scratch", "outside", "unknown"]

MAX_DEPTH = 16

# These stand in for a home and a working folder that the transcript does not name.
_SOME_HOME = "/home/~"
_SOMEWHERE = "/\0/\0/\0/\0/\0/\0/\0/\0"

_HOME = re.compile(r"(?:(?:/[a-z])?/Users|(?:/var)?/home)/[^/]+|/root(?=/|$)")
_DRIVE = re.compile(r"([A-Za-z]):[\\/]")
_PRIVATE = re.compile(r"^/private(?=/(?:tmp|var|etc)(?:/|$))")  # macOS has both names
_SCRATCH = """
    /tmp /var/tmp /var/folders /dev/shm /dev/null /dev/std* /dev/tty* /dev/fd /dev/pts /proc/*/fd
    ~/.cache ~/Library/Caches ~/AppData/Local/Temp
    ~/.claude/plans ~/.claude/todos ~/.claude/tasks ~/.claude/agent-memory
    ~/.claude/projects/*/memory ~/.codex/memories ~/.codex/tmp ~/.gemini/tmp
    ~/.copilot/session-state ~/.cursor/plans ~/.openclaw/workspace/memory
    """.split()
# Nobody's working folder is inside one of `_NO_PROJECT_IN`, or is one of `_NO_PROJECT`.
_NO_PROJECT_IN = """
    /bin /sbin /boot /lib /dev /sys /usr/bin /usr/sbin /usr/lib /usr/local/bin /System
    /Library /Applications ~/.ssh ~/.aws ~/.gnupg ~/.kube ~/.*rc ~/.*profile ~/.gitconfig
    """.split()
_NO_PROJECT = """
    / /home /Users /usr /var /opt ~ ~/Documents ~/Desktop ~/Downloads ~/Pictures ~/Music ~/Movies
    ~/Videos ~/Library
    """.split()
# People do work in /etc/nginx or ~/.config/nvim, so only these folders' own entries are sure.
_SETTINGS = ("/etc", "~/.config")


class AllowedFolders:
    """Places paths, given the working folders, oldest first, and the shell's own `cwd`."""

    def __init__(self, folders: Sequence[str], cwd: str | None, given: Sequence[str] = ()) -> None:
        homes = (_HOME.match(_posix(folder)) for folder in reversed(folders))
        self._home = next((home[0] for home in homes if home), _SOME_HOME)
        self._folders = [self._absolute(folder, _SOMEWHERE) for folder in folders or ["."]]
        self._cwd = self._absolute(cwd or ".", _SOMEWHERE)
        self._given = [self._absolute(path, self._folders[0]) for path in given]
        self._is_known = any(map(is_absolute, folders))

    def place(self, path: str) -> Place:
        if variable := EXPANDS.search(path):
            return self._place_below(path[: variable.start()].rpartition("/")[0])
        full = self._absolute(path, self._cwd)
        if any(_is_in(full, folder) for folder in self._folders):
            return "inside"
        if any(_matches(full, pattern) for pattern in self._given):
            return "inside"
        if any(_matches(full, self._expanded(pattern)) for pattern in _SCRATCH):
            return "scratch"
        return "outside" if self._is_known or self._is_no_project(full) else "unknown"

    def lineage(self, path: str) -> list[str]:
        """Return the path and the folders above it, as far as the agent could have made them."""
        full, found = self.absolute(path), list[str]()
        if EXPANDS.match(path):
            return []
        while not self._was_there(full) and len(found) < MAX_DEPTH:
            found.append(full)
            full = posixpath.dirname(full)
        return found

    def absolute(self, path: str) -> str:
        return self._absolute(path, self._cwd)

    def _was_there(self, full: str) -> bool:
        """Whether it holds a working folder, or is a place that every machine has."""
        standard = map(self._expanded, (*_NO_PROJECT, *_NO_PROJECT_IN, *_SETTINGS, "/tmp"))
        return any(_is_in(folder, full) for folder in self._folders) or any(
            full.count("/") == each.count("/") and fnmatchcase(full, each) for each in standard
        )

    def shown(self, path: str) -> str:
        full = self._absolute(path, self._cwd)
        if "\0" in full:
            return path
        return "~" + full.removeprefix(self._home) if _is_in(full, self._home) else full

    def _place_below(self, folder: str) -> Place:
        """Place a path that goes on with a variable, which may lead back to an allowed one."""
        if not folder:
            return "unknown"
        full, place = self._absolute(folder, self._cwd), self.place(folder)
        allowed = (*self._folders, *self._given, *map(self._expanded, _SCRATCH))
        may_return = not self._is_known or any(_is_in(each, full) for each in allowed)
        return "unknown" if place == "outside" and may_return else place

    def _is_no_project(self, full: str) -> bool:
        whole = full.removesuffix("/*") or "/"
        if {whole, posixpath.dirname(whole)} & set(map(self._expanded, _SETTINGS)):
            return True
        return whole in map(self._expanded, _NO_PROJECT) or any(
            _matches(full, self._expanded(pattern)) for pattern in _NO_PROJECT_IN
        )

    def _expanded(self, path: str) -> str:
        if not path.startswith("~"):
            return path
        user, slash, rest = path[1:].partition("/")
        home = posixpath.join(posixpath.dirname(self._home), user) if user else self._home
        return home + slash + rest

    def _absolute(self, path: str, start: str) -> str:
        full = posixpath.normpath(posixpath.join(start, self._expanded(_posix(path))))
        full = _PRIVATE.sub("", "/" + full.lstrip("/"))
        if self._home == _SOME_HOME and (home := _HOME.match(full)):
            return _SOME_HOME + full[home.end() :]
        return full


def is_absolute(path: str) -> bool:
    return _posix(path).startswith(("/", "~"))


def _posix(path: str) -> str:
    drive = _DRIVE.match(path)
    return f"/{drive[1].lower()}/" + path[3:].replace("\\", "/") if drive else path


def _is_in(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")


def _matches(path: str, pattern: str) -> bool:
    """Whether it is in a folder that the glob names. A star does not cross a slash."""
    names, globs = path.split("/"), pattern.rstrip("/").split("/")
    return len(names) >= len(globs) and all(map(fnmatchcase, names, globs))
