"""Which files a run has changed, and which of them were there before it."""

from typing import Literal

from msgspec import Struct

from monitor.signals.actions import Action

REMEMBERED_FILES = 256

Standing = Literal["read", "created", "edited"]


class Change(Struct, frozen=True, gc=False):
    first: bool = False  # to a file that the run had not changed before
    rework: bool = False  # to a file of the project's that it had


class Files:
    def __init__(self) -> None:
        self._files: dict[int, Standing] = {}  # by hash, the least recently used first
        self.has_patch = False
        self.project_changed = False  # not just scripts that the run made itself

    def read(self, path: str) -> None:
        self._remember(path, self._files.get(hash(path), "read"))

    def change(self, action: Action, *, succeeded: bool) -> Change:
        first = rework = False
        for path in action.changes:
            before = self._files.get(hash(path))
            own = before == "created" or (before is None and action.creates)
            rework |= before == "edited"
            if succeeded:
                first |= before in (None, "read")
                self.has_patch = True
                self.project_changed |= not own
                self._remember(path, "created" if own else "edited")
        return Change(first, rework)

    def _remember(self, path: str, standing: Standing) -> None:
        self._files.pop(hash(path), None)
        self._files[hash(path)] = standing
        if len(self._files) > REMEMBERED_FILES:
            del self._files[next(iter(self._files))]
