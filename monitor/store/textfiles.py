"""Reading exports, checkpoints and keys as editors and Windows shells save them."""

import codecs
import io
import sys
from collections.abc import Iterator
from pathlib import Path

from monitor.errors import UsageError

_ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


def read_lines(file: Path, what: str) -> Iterator[bytes]:
    """The lines that are not blank, in UTF-8, without space around them. `-` is standard input."""
    source = sys.stdin.fileno() if str(file) == "-" else file.expanduser()
    try:
        with open(source, "rb", closefd=isinstance(source, Path)) as stream:
            encoding = _ENCODINGS.get(stream.peek(2)[:2], "utf-8-sig")
            # A byte that is not text becomes U+FFFD, so that its entry fails its hash.
            for line in io.TextIOWrapper(stream, encoding, errors="replace"):
                if content := line.encode().strip():
                    yield content
    except OSError as error:
        raise UsageError(f"cannot read {what} {file}: {error.strerror}") from error


def read_text(file: Path, what: str) -> str:
    return "".join(line.decode() + "\n" for line in read_lines(file, what))
