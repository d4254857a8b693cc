"""Writes a result to the file that the user named."""

from collections.abc import Iterable
from pathlib import Path

from turnwatch.core.errors import UsageError
from turnwatch.files.writing import write_whole


def check_writable(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuses a path that cannot or must not be written, before any work is done."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder; name a file")
    if not path.parent.is_dir():
        raise UsageError(f"cannot write {path}: there is no folder {path.parent}")
    if path.exists() and any(other.exists() and path.samefile(other) for other in inputs):
        raise UsageError(f"{path} is an input, and would be overwritten")


def save(path: Path, text: str) -> None:
    data = text.encode(errors="replace")
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
            path.write_bytes(data)
        else:
            write_whole(path.resolve(), [data])
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
