"""Tracks which files were written, and the latest edit to code, which makes runs stale."""

import posixpath
import re
from collections import deque
from collections.abc import Sequence
from fnmatch import fnmatchcase

from msgspec import Struct

from turnwatch.core.audit.evidence.folders import holds_code, is_by_product
from turnwatch.core.audit.records import CallSource
from turnwatch.core.events import Status
from turnwatch.core.shell import Script, Step, effects
from turnwatch.core.shell.arguments import split_arguments

MAX_FILES = 2000
MAX_FOLDERS = 100

_NOT_CODE = re.compile(
    r"\.(?:md|mdx|rst|txt|adoc|log|out|diff|patch|csv|png|jpe?g|svg|pdf|bak|orig|pyc|tgz|gz|zip)$"
    r"|^(?:[A-Z_]+|\.git\w*)$|(?:report|result|summary|output|coverage|pred).*\.(?:jsonl?|xml|html)$"
)
_CODE_AFTER_ALL = ("requirements", "CMakeLists")
_TEMPORARY = ("/tmp", "/var/tmp", "/private/tmp")
_SCRATCH_NAME = re.compile(r"test|repro|debug|demo|verif|scratch|tmp|check")
_REWRITES_TREE = re.compile(
    r"git (?:apply|am|merge|rebase|cherry-pick|revert|pull)\b(?! --(?:check|stat))|patch "
    r"|git (?:stash(?! list| show| drop)|reset --hard|(?:checkout|switch) (?!-[bBcC] )\S+$)"
)


class Edit(Struct, frozen=True):
    source: CallSource
    path: str
    status: Status
    step: int = 0

    @property
    def place(self) -> tuple[int, int]:
        return self.source.order, self.step


class Edits:
    def __init__(self, not_code: Sequence[str]) -> None:
        self._not_code = not_code
        self._scratch: set[str] = set()  # scripts that the agent made for itself
        self._made: deque[str] = deque(maxlen=MAX_FOLDERS)  # folders that the agent made
        self.written: dict[str, Edit] = {}  # by base name, in lower case
        self.to_code: Edit | None = None

    def wrote(self, edit: Edit, *, whole: bool) -> None:
        """Record a write. `whole` means that the file may not have existed before."""
        name = posixpath.basename(edit.path).lower()
        done = edit.status not in ("failed", "refused")
        earlier = self.written.pop(name, None)
        self.written[name] = edit if done or earlier is None else earlier
        if whole and earlier is None and _looks_like_scratch(edit.path):
            self._scratch.add(name)
        if len(self.written) > MAX_FILES:
            self._scratch.discard(oldest := next(iter(self.written)))
            del self.written[oldest]
        if done and name not in self._scratch and self._is_code(edit.path):
            self.to_code = edit

    def deleted(self, edit: Edit) -> None:
        """Record a deletion. Deleting a file that the agent wrote itself is only tidying up."""
        own = posixpath.basename(edit.path).lower() in self.written or _looks_like_scratch(
            edit.path
        )
        if edit.status == "ok" and not own and self._is_code(edit.path):
            self.to_code = edit

    def take_step(self, source: CallSource, index: int, step: Step, status: Status) -> None:
        touched = effects(Script((step,)))
        for path in filter(_is_file, touched.writes if step.program != "chmod" else ()):
            self.wrote(Edit(source, path, status, index), whole=step.program in ("cat", "tee"))
        if step.program in ("mkdir", "cp") or "clone" in step.args[:1]:
            self._made += (f"{path}/" for path in touched.writes if not _is_file(path))
        for path in touched.deletes:
            if not _is_file(path):
                if status == "ok" and self._takes_code_away(step, path):
                    self.to_code = Edit(source, path, status, index)
            elif not (_is_recursive(step) and is_by_product(path)):
                self.deleted(Edit(source, path, status, index))
        if status == "ok" and _REWRITES_TREE.match(step.text):
            self.to_code = Edit(source, "the working tree", status, index)

    def _takes_code_away(self, step: Step, folder: str) -> bool:
        """Whether a step moves a folder of code, or removes one that the agent did not make."""
        moves = "mv" in (step.program, *step.args[:3])
        removes = _is_recursive(step) and not f"{folder}/".startswith(tuple(self._made))
        is_code = holds_code(folder) and self._is_code(folder) and self._is_code(f"{folder}/")
        return (moves or removes) and is_code

    def _is_code(self, path: str) -> bool:
        if any(fnmatchcase(path, g) or fnmatchcase(path, f"*/{g}") for g in self._not_code):
            return False
        folder, name = posixpath.split(path[-300:])
        is_prose = _NOT_CODE.search(name) and not name.startswith(_CODE_AFTER_ALL)
        return not is_prose and folder not in _TEMPORARY


def _is_file(path: str) -> bool:
    return "." in posixpath.basename(path).lstrip(".")


def _is_recursive(step: Step) -> bool:
    return bool(split_arguments(step.args).first_of("-r -R --recursive"))


def _looks_like_scratch(path: str) -> bool:
    folder, name = posixpath.split(path.lower())
    return bool(_SCRATCH_NAME.search(name)) and posixpath.basename(folder) not in ("test", "tests")
