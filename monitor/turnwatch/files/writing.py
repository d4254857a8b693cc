"""Files and folders that hold text from transcripts, which only their owner may read. Writing a file so that an interruption leaves the old one or the new one, never a part."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def write_whole(path: Path, chunks: Iterable[bytes], new_mode: int = 0o666) -> None:
    """A replaced file keeps its mode and owner, and its draft is never more widely readable."""
    old = path.stat() if path.exists() else None
    mode = stat.S_IMODE(old.st_mode) if old else new_mode
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.unlink(missing_ok=True)  # so that a link left at this name is not followed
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


def make_private_folder(folder: Path) -> None:
    """Also its missing parents, which `mkdir` would leave open. Existing ones stay as they are."""
    if not folder.parent.exists():
        make_private_folder(folder.parent)
    folder.mkdir(mode=0o700, exist_ok=True)


def write_private(path: Path, chunks: Iterable[bytes]) -> None:
    make_private_folder(path.parent)
    write_whole(path, chunks, new_mode=0o600)
