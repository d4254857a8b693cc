"""Which files and runs make up a session."""

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from monitor.core.account.responses import Holder
from monitor.offline.account import FileAccount
from monitor.tail.subagents import SubagentFiles


class UnnamedSubagents:
    """A file that is named stands for its session, so its subagents' files are read with it."""

    def __init__(self, named: Iterable[Path], files: Iterable[Path]) -> None:
        self._named = set(named)
        self._files = list(files)

    def of(self, path: Path, account: FileAccount) -> list[Path]:
        """Gives those of a named file that are not among the files yet, and were not given."""
        found = []
        for format, session in account.sessions if path in self._named else ():
            files = SubagentFiles(path, format, session)
            if any(map(self._is_new, files.candidates())):
                found += (new := list(filter(self._is_new, files.find())))
                self._known.update(map(os.path.realpath, new))
        return found

    @cached_property
    def _known(self) -> set[str]:
        return set(map(os.path.realpath, self._files))

    def _is_new(self, path: Path) -> bool:
        return os.path.realpath(path) not in self._known


def root_sessions(holders: Iterable[Holder]) -> dict[str, str]:
    """Gives for each session the one that started it, through any subagents, or else itself."""
    holders = set(holders)
    parents = {each.session: each.parent for each in holders if each.parent}

    def root(session: str) -> str:
        seen = set()  # the agent writes the parents, so they may go round
        while session in parents and session not in seen:
            seen.add(session)
            session = parents[session]
        return session

    return {each.session: root(each.session) for each in holders}
