"""Parses bytes into JSON values, however the file was saved."""

import codecs
import json
import re
from itertools import islice
from typing import Any

import msgspec

from turnwatch.core.errors import TooLargeError

MAX_VALUES = 5_000_000  # In memory, a value can take thirty times its size in the file.

_VALUE = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[,\[{]')
_SURROGATE = re.compile("[\ud800-\udfff]")
_decode = msgspec.json.Decoder().decode
_lenient = json.JSONDecoder(strict=False)


class TooManyValuesError(TooLargeError, ValueError):
    """The JSON is too large to parse. It is a ValueError, so only its own line is skipped."""


def parse(data: bytes | bytearray) -> Any:
    """Return one JSON value without lone surrogates, or raise ValueError with the cause."""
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
    """Return the first value and the text after it, accepting NaN and invalid characters."""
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


def encoding_of(data: bytes | bytearray) -> str:
    """Return the Unicode encoding that a file's first four bytes show."""
    head = bytes(data[:4])
    # A log that was truncated under its writer starts with a run of zeros, which is not UTF-32.
    return json.detect_encoding(head if any(head) else b"")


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
            if (encoding := encoding_of(data)).startswith("utf-8"):
                data = data.removeprefix(codecs.BOM_UTF8)
            else:
                self._wide = codecs.getincrementaldecoder(encoding)("replace")
        return self._wide.decode(data, final).encode() if self._wide else data
