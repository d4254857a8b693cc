"""Reads users' text files, in any Unicode encoding and with any line ending."""

import io
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from turnwatch.core.errors import TooLargeError, UsageError
from turnwatch.core.formats.parsing import encoding_of

MB = 2**20
MAX_SETTINGS_BYTES = MB  # This limits a policy.
# This limits any other file that is read whole, and one line of an export.
MAX_TEXT_BYTES = 64 * MB


def read_lines(file: Path, what: str) -> Iterator[bytes]:
    """Yield the lines of `numbered_lines`, or raise a UsageError that names the file."""
    try:
        yield from (line for _, line in numbered_lines(file))
    except OSError as error:
        raise UsageError(f"cannot read {what} {file}: {error.strerror}") from error
    except TooLargeError as error:
        raise TooLargeError(f"cannot read {what} {file}: {error}") from None


def numbered_lines(file: Path) -> Iterator[tuple[int, bytes]]:
    """Yield each line that is not blank, stripped and in UTF-8. `-` is standard input."""
    with _opened(file) as stream:
        # A byte that is not text becomes U+FFFD, so that its entry fails its hash.
        text = io.TextIOWrapper(stream, encoding_of(stream.peek(4)), errors="replace")
        for number, line in enumerate(iter(lambda: text.readline(MAX_TEXT_BYTES + 1), ""), 1):
            if len(line) > MAX_TEXT_BYTES:
                raise TooLargeError(f"line {number} is longer than {MAX_TEXT_BYTES // MB} MB")
            if content := line.encode().strip():
                yield number, content


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """Return the text of a file of at most `limit` bytes. `-` is standard input."""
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
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding).count("\n") + 1
        raise UsageError(
            f"{path}: line {line} is not {error.encoding.upper()} text; "
            'save the file as UTF-8 (in Excel, as "CSV UTF-8")'
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _opened(file: Path) -> io.BufferedReader:
    source = sys.stdin.fileno() if str(file) == "-" else file.expanduser()
    return open(source, "rb", closefd=isinstance(source, Path))
