"""Reads what a git working tree holds, whether or not it is committed."""

import os
import shutil
import subprocess
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct

from turnwatch.core.errors import UsageError
from turnwatch.processes.environment import environment_without_secrets

# No hook or monitor of the repository is run, and no part of an index is written into it.
_SETTINGS = ("core.fsmonitor=false", f"core.hooksPath={os.devnull}", "core.splitIndex=false")
_SUBMODULE = b"160000"


class Contents(Struct, frozen=True):
    """Lists every file that `git add --all` would commit, and those of nested repositories."""

    files: dict[bytes, bytes]  # for each path, its mode and git's hash of it
    untracked: frozenset[bytes]

    def digest(self) -> str:
        """Identifies the files. Staging or committing them does not change it."""
        return sha256(
            b"".join(b"%b\0%b\0" % file for file in sorted(self.files.items()))
        ).hexdigest()

    def differs_only_by_output(self, earlier: "Contents") -> bool:
        """Whether no file has gone since then, and no tracked file has changed."""
        return all(
            path in self.files and (self.files[path] == was or path in earlier.untracked)
            for path, was in earlier.files.items()
        )


def contents(root: Path, ignoring: Path) -> Contents:
    """Read the working tree at `root`, except the folder `ignoring`, and change nothing."""
    with TemporaryDirectory(prefix="turnwatch-index-") as folder:
        index = _IndexCopy(root, Path(folder, "index"))
        paths = all_paths_but(root, ignoring)
        untracked = set(index.run("ls-files", "--others", "--exclude-standard", "--", *paths))
        nested = {path[:-1] for path in untracked if path.endswith(b"/")}
        index.update(path for path in untracked if not path.endswith(b"/"))
        listed = (line.split(b"\t", 1) for line in index.run("ls-files", "--stage", "--", *paths))
        files = {path: facts for facts, path in listed}
    nested.update(path for path, facts in files.items() if facts.startswith(_SUBMODULE))
    for path in nested:
        inner_root = root / os.fsdecode(path)
        if (inner_root / ".git").exists():
            inner = contents(inner_root, ignoring)
            files.pop(path, None)
            files |= {b"%b/%b" % (path, name): facts for name, facts in inner.files.items()}
            untracked |= {b"%b/%b" % (path, name) for name in inner.untracked}
    return Contents(files, frozenset(untracked))


def all_paths_but(root: Path, folder: Path) -> list[str]:
    """Return git's pathspecs for the whole repository without that folder."""
    folder = folder.resolve()
    if root not in folder.parents:
        return [":/"]
    return [":/", f":(top,exclude,literal){folder.relative_to(root)}"]


def git(*arguments: str, root: Path | None = None) -> str | None:
    """Return what git printed, or None if there is no git, no repository or no such commit."""
    try:
        done = _run(arguments, root)
    except FileNotFoundError:
        return None
    if done.returncode == 0:
        return os.fsdecode(done.stdout).removesuffix("\n")
    if done.returncode == 1 or b"not a git repository (or any" in done.stderr:
        return None
    raise UsageError(f"git cannot tell the commit: {os.fsdecode(done.stderr)}")


class _IndexCopy:
    """Works on a copy of git's index, whose sizes and times spare reading unchanged files."""

    def __init__(self, root: Path, file: Path) -> None:
        self._root, self._file = root, file
        original = git("rev-parse", "--git-path", "index", root=root)
        try:
            # The copy keeps its time, by which git knows which records are too recent to trust.
            shutil.copy2(root / str(original), file)
        except FileNotFoundError:
            pass  # a new repository has none
        except OSError as error:
            raise UsageError(f"git's index cannot be copied to {file}: {error.strerror}") from None

    def update(self, new: Iterable[bytes]) -> None:
        """Bring the tracked files up to date, and add the new ones. No object is stored."""
        self._update("--index-info", given=self._overlooked())
        words = self.run("diff-files", "--name-status", "--ignore-submodules=dirty")
        changes = list(zip(words[::2], words[1::2], strict=True))
        self._update("--force-remove", "--stdin", given=[p for how, p in changes if how == b"D"])
        changed = [*(path for how, path in changes if how != b"D"), *new]
        self._update("--add", "--remove", "--replace", "--info-only", "--stdin", given=changed)

    def run(self, command: str, *arguments: str, given: Iterable[bytes] = ()) -> list[bytes]:
        stdin = b"".join(line + b"\0" for line in given)
        done = _run((command, "-z", *arguments), self._root, stdin, GIT_INDEX_FILE=str(self._file))
        if done.returncode:
            raise UsageError(f"git cannot read the working tree: {os.fsdecode(done.stderr)}")
        return done.stdout.split(b"\0")[:-1]

    def _update(self, *arguments: str, given: list[bytes]) -> None:
        if given:
            self.run("update-index", *arguments, given=given)

    def _overlooked(self) -> list[bytes]:
        """Return the entries that git was told to skip, unless a sparse checkout omits them."""
        return [
            line[2:]
            for line in self.run("ls-files", "-v", "--stage")
            if line.startswith(b"h")
            or (
                line.startswith((b"S", b"s"))
                and os.path.lexists(self._root / os.fsdecode(line.split(b"\t", 1)[1]))
            )
        ]


def _run(
    arguments: Iterable[str], root: Path | None, stdin: bytes = b"", **variables: str
) -> subprocess.CompletedProcess[bytes]:
    settings = (word for setting in _SETTINGS for word in ("-c", setting))
    return subprocess.run(
        ["git", "--no-optional-locks", *settings, *arguments],
        cwd=root,
        input=stdin,
        capture_output=True,
        env=environment_without_secrets() | {"LC_ALL": "C", **variables},
    )
