"""Files and folders that hold text from transcripts, which only their owner may read."""

from collections.abc import Iterable
from pathlib import Path

from monitor.files.drafts import write_whole


def make_private_folder(folder: Path) -> None:
    """Also its missing parents, which `mkdir` would leave open. Existing ones stay as they are."""
    if not folder.parent.exists():
        make_private_folder(folder.parent)
    folder.mkdir(mode=0o700, exist_ok=True)


def write_private(path: Path, chunks: Iterable[bytes]) -> None:
    make_private_folder(path.parent)
    write_whole(path, chunks, new_mode=0o600)
