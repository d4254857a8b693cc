"""Reading users' files as editors, spreadsheets and Windows shells save them."""

import codecs
import io
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from turnwatch.core.errors import TooLargeError, UsageError

MB = 2**20
MAX_SETTINGS_BYTES = MB  # of a policy
MAX_TEXT_BYTES = 64 * MB  # of any other file that is read whole, and of one line of an export

_ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


def read_lines(file: Path, what: str) -> Iterator[bytes]:
    """The lines of `numbered_lines`. A file that cannot be read is a UsageError."""
    try:
        yield from (line for _, line in numbered_lines(file))
    except OSError as error:
        raise UsageError(f"cannot read {what} {file}: {error.strerror}") from error
    except TooLargeError as error:
        raise TooLargeError(f"cannot read {what} {file}: {error}") from None


def numbered_lines(file: Path) -> Iterator[tuple[int, bytes]]:
    """The lines that are not blank, in UTF-8, without space around them. `-` is standard input."""
    with _opened(file) as stream:
        encoding = _ENCODINGS.get(stream.peek(2)[:2], "utf-8-sig")
        # A byte that is not text becomes U+FFFD, so that its entry fails its hash.
        text = io.TextIOWrapper(stream, encoding, errors="replace")
        for number, line in enumerate(iter(lambda: text.readline(MAX_TEXT_BYTES + 1), ""), 1):
            if len(line) > MAX_TEXT_BYTES:
                raise TooLargeError(f"line {number} is longer than {MAX_TEXT_BYTES // MB} MB")
            if content := line.encode().strip():
                yield number, content


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """All of a file of at most `limit` bytes. `-` is standard input."""
    data = bytearray()
    try:
        with _opened(path) as stream:
            size = os.fstat(stream.fileno()).st_size  # 0 for a pipe or a device
            while size <= limit and (chunk := stream.read(MB)):
                data += chunk
                size = len(data)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    if size > limit:
        raise UsageError(f"{path}: larger than {limit // MB:,} MB; is it the right file?")
    return _as_text(data)


def _opened(file: Path) -> io.BufferedReader:
    source = sys.stdin.fileno() if str(file) == "-" else file.expanduser()
    return open(source, "rb", closefd=isinstance(source, Path))


def _as_text(data: bytearray) -> str:
    wide = data.startswith(tuple(_ENCODINGS))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")
