"""Writing a file so that an interruption leaves the old one or the new one, never a part."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path


def write_whole(path: Path, chunks: Iterable[bytes], new_mode: int = 0o666) -> None:
    """A file that is replaced keeps its mode, and its draft is never more widely readable."""
    mode = path.stat().st_mode & 0o777 if path.exists() else new_mode
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
