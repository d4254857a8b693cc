"""Bytes to JSON values, however the file was saved."""

import codecs
import json
import re
from itertools import islice
from typing import Any

import msgspec

from turnwatch.core.errors import TooLargeError

MAX_VALUES = 5_000_000  # in memory, one can take thirty times its bytes

_VALUE = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[,\[{]')
_SURROGATE = re.compile("[\ud800-\udfff]")
_decode = msgspec.json.Decoder().decode
_lenient = json.JSONDecoder(strict=False)

_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),  # before UTF-16, whose mark it starts with
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


class TooManyValuesError(TooLargeError, ValueError):
    """Like any other bad JSON, it costs a line only that line."""


def parse(data: bytes | bytearray) -> Any:
    """One JSON value, free of lone surrogates. Raises ValueError with the cause."""
    if len(data) > MAX_VALUES and any(islice(_VALUE.finditer(data), MAX_VALUES, None)):
        raise TooManyValuesError(f"JSON of over {MAX_VALUES:,} values is too large to read")
    try:
        return _decode(data)
    except (ValueError, RecursionError):
        value, rest = parse_first(data)
    if rest.strip(" \t\r\n\0\x1a"):
        raise ValueError("not valid JSON: text follows the value")
    return value


def parse_first(data: bytes | bytearray) -> tuple[Any, str]:
    """The first value and the text after it. Slower, and forgives NaN and bad characters."""
    text = data.decode(errors="replace").lstrip(" \t\r\n\0\ufeff")
    try:
        value, end = _lenient.raw_decode(text)
        if "\\ud" in text or "\\uD" in text:
            value = _lenient.decode(scrub(json.dumps(value, ensure_ascii=False)))
    except RecursionError:
        raise ValueError("nested too deeply") from None
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if error.lineno > 1 else ""
        cause = f"{error.msg.removesuffix(' at')} at {line}column {error.colno}"
        raise ValueError(f"not valid JSON: {cause[0].lower()}{cause[1:]}") from None
    return value, text[end:]


def scrub(text: str) -> str:
    """Replace lone surrogates, which can be neither encoded nor stored."""
    return _SURROGATE.sub("\ufffd", text)


def encoding_of(head: bytes) -> tuple[str, int]:
    """The encoding that a file's first four bytes show, and the length of its byte-order mark."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding, len(mark)
    match [byte == 0 for byte in head[:4]]:
        case [False, True, False, True]:
            return "utf-16-le", 0
        case [True, False, True, False]:
            return "utf-16-be", 0
    return "utf-8", 0


class Transcoder:
    """Turns a stream in any Unicode encoding into UTF-8 without a byte-order mark."""

    def __init__(self) -> None:
        self._head: bytes | None = b""
        self._wide: codecs.IncrementalDecoder | None = None

    def feed(self, data: bytes, final: bool = False) -> bytes:
        if self._head is not None:
            data = self._head + data
            if len(data) < 4 and not final:
                self._head = data
                return b""
            self._head = None
            encoding, mark = encoding_of(data)
            data = data[mark:]
            if encoding != "utf-8":
                self._wide = codecs.getincrementaldecoder(encoding)("replace")
        return self._wide.decode(data, final).encode() if self._wide else data
