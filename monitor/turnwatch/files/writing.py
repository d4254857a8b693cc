"""Writes files so that an interruption never leaves half of one, and keeps some private."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def write_whole(path: Path, chunks: Iterable[bytes], new_mode: int = 0o666) -> None:
    """Replace a file atomically, keeping its mode and owner. The draft is no more readable."""
    old = path.stat() if path.exists() else None
    mode = stat.S_IMODE(old.st_mode) if old else new_mode
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.unlink(missing_ok=True)  # A link that was left at this name must not be followed.
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            if old:
                with suppress(OSError):  # only root may give a file away
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                os.fchmod(file.fileno(), mode)
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_private(path: Path, chunks: Iterable[bytes]) -> None:
    make_private_folder(path.parent)
    write_whole(path, chunks, new_mode=0o600)


def make_private_folder(folder: Path) -> None:
    """Create a folder and its missing parents for the owner only. Existing ones are unchanged."""
    if not folder.parent.exists():
        make_private_folder(folder.parent)
    folder.mkdir(mode=0o700, exist_ok=True)
