"""Reads which files a patch in the format of Codex's `apply_patch` changes."""

import re

PATCHERS = frozenset(("apply_patch", "ApplyPatch", "applypatch"))

_HEADING = re.compile(r"^\*\*\* (Add File|Update File|Delete File|Move to): (.+)", re.M)


def patched_files(patch: str) -> tuple[list[str], list[str]]:
    """Return the files that a patch writes and those that it deletes. A move does both."""
    writes: list[str] = []
    deletes: list[str] = []
    for action, path in _HEADING.findall(patch):
        if action == "Move to" and writes:
            deletes.append(writes.pop())
        (deletes if action == "Delete File" else writes).append(path.strip())
    return writes, deletes
