"""Detects the format of some text, and whether it is JSON Lines or one document."""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from msgspec import Struct

from turnwatch.core.errors import TooLargeError, UnreadableError
from turnwatch.core.events import Origin, Skipped
from turnwatch.core.formats.base import Format, Record
from turnwatch.core.formats.parsing import parse, parse_first
from turnwatch.core.formats.registry import FORMATS

MAX_DOCUMENT = 256 * 2**20
MAX_RECORDS = 200_000  # This limits a document, whose events are all made at once.
MAX_UNKNOWN_LINES = 1000  # The search is given up after this many JSON lines of no known format.
MAX_PREAMBLE = 2**20  # This many bytes may come before the first JSON.
_MAX_OPENERS = 8

# These match a line that could be a whole record, and one that could open a document.
_WHOLE_LINE = re.compile(
    rb"^[ \t\0]*(?:\xef\xbb\xbf)?(?:\{[ \t]*\"|\[[ \t]*\{|(?P<empty>\{ *\}|\[ *\])\r?$)", re.M
)
_OPENER = re.compile(rb"^[ \t]*(?:\{\s*[\"}]|\[\s*[{\]]|[{\[]\s*\Z)", re.M)
_CONTENT = re.compile(rb"[^ \t\r\n\0\x1a]")
_BINARY = re.compile(rb"[\x01-\x06\x0e-\x19]")

T = TypeVar("T")


class Document(Struct, frozen=True):
    format: Format
    records: Sequence[Record]
    strays: tuple[Skipped, ...] = ()  # These report any text before or after the document.


class NotATranscriptError(UnreadableError):
    """The file is intact but holds something else, unlike a damaged or half-written transcript."""


class Detector:
    """Holds UTF-8 text until its format is known. How the text is cut makes no difference."""

    def __init__(self, wanted: Format | None = None) -> None:
        self.held = bytearray()
        self.lines: Format | None = None  # This is set once the text is known to be JSON Lines.
        self._wanted = wanted
        # Formats with one reader differ only in name, so asking for one accepts the others.
        self._formats = [f for f in FORMATS.values() if not wanted or f.reader is wanted.reader]
        self._searched = 0
        self._unknown_lines = self._empty_lines = 0
        self._document: Document | None = None
        self._document_end = 0
        self._opened = False
        if wanted and not wanted.split_document:
            self.lines = wanted

    def feed(self, text: bytes) -> None:
        """Add text, and raise UnreadableError once it can no longer be a transcript."""
        self.held += text
        if not self.lines:
            self._search(self.held.rfind(b"\n", len(self.held) - len(text)) + 1)
        if not self.lines:
            self._check(len(self.held))

    def finish(self) -> Document | None:
        """Return the text as one document, or None for JSON Lines, or raise UnreadableError."""
        if not self.lines:
            self._search(len(self.held))
        if self.lines:
            return None
        try:
            return self._whole()
        except UnreadableError:
            if not (self._wanted and self._wanted.owns_record and self._unknown_lines):
                raise
        self.lines = self._wanted
        return None

    def _check(self, size: int) -> None:
        if size > MAX_DOCUMENT:
            raise TooLargeError(f"it is one document of over {MAX_DOCUMENT // 2**20} MB")
        if not self._opened and size > MAX_PREAMBLE:
            self._opened = bool(_OPENER.search(self.held, 0, MAX_PREAMBLE))
            if not self._opened:
                raise self._not_json()

    def _search(self, end: int) -> None:
        """Try each new line that could be a record, or a document, by itself."""
        held = self.held
        while not self._document and (found := _WHOLE_LINE.search(held, self._searched, end)):
            start, stop = found.start(), held.find(b"\n", found.end(), end) + 1 or end
            self._searched = stop
            self._check(start)
            if found["empty"]:
                self._count_empty(start)
            elif bytes(held[max(0, start - 80) : start]).rstrip()[-1:] not in (
                b",",
                b"[",
                b":",
            ) or (
                not _OPENER.search(held, 0, min(start, MAX_PREAMBLE))
            ):  # otherwise it is a part of a document
                self._try_line(start, stop)
                if self.lines:
                    return
        self._searched = max(self._searched, end)

    def _try_line(self, start: int, stop: int) -> None:
        try:
            value = parse(self.held[start:stop])
        except TooLargeError:
            raise
        except ValueError:
            self._count_unknown()
            return
        document = self._split(value, start)
        if document and not (document.format.is_unordered and isinstance(value, dict)):
            self._check(stop)
            self._document, self._document_end = document, stop
        elif owner := owner_of(value, self._formats):
            self.lines = self._wanted or owner
        else:
            self._count_unknown()

    def _count_empty(self, start: int) -> None:
        self._empty_lines += self.held[start] in b"{["  # one that is indented is part of a document
        if self._empty_lines > MAX_UNKNOWN_LINES:
            raise TooLargeError(
                f"it holds over {MAX_UNKNOWN_LINES:,} empty records, and no known one"
            )

    def _count_unknown(self) -> None:
        self._unknown_lines += 1
        if self._unknown_lines > MAX_UNKNOWN_LINES:
            raise self._unknown()

    def _whole(self) -> Document:
        held = self.held
        if self._document:
            return _followed_by(self._document, bool(_CONTENT.search(held, self._document_end)))
        if not held or held.isspace():
            raise UnreadableError("it is empty")
        fault: UnreadableError | None = None
        for _, opener in zip(range(_MAX_OPENERS), _OPENER.finditer(held), strict=False):
            start = opener.start()
            if fault and held[start] in b" \t":
                break  # This opener is inside the document that has just failed.
            text = held[start:] if start else held
            try:
                value, rest = _first_value(text)
            except TooLargeError:
                raise
            except ValueError as error:
                fault = fault or UnreadableError(f"it is cut short or damaged ({error})")
                continue
            if document := self._split(value, start):
                return _followed_by(document, bool(rest.strip(" \t\r\n\0\x1a")))
            fault = fault or self._unknown()
        raise fault or self._not_json()

    def _split(self, value: Any, start: int) -> Document | None:
        splits = ((format, _attempt(format.split_document, value)) for format in self._formats)
        format, records = next((pair for pair in splits if pair[1] is not None), (None, None))
        # It may be JSON Lines that were saved as one array.
        if format is None and isinstance(value, list):
            owners = (owner_of(record, self._formats) for record in value[:MAX_UNKNOWN_LINES])
            format, records = next(filter(None, owners), None), value
        if format is None or records is None:
            return None
        if len(records) > MAX_RECORDS:
            raise TooLargeError(f"it is one document of over {MAX_RECORDS:,} records")
        before = Skipped(Origin(1), "text before the document")
        strays = (before,) if self.held[:start].strip() else ()
        return Document(self._wanted or format, records, strays)

    def _unknown(self) -> UnreadableError:
        if self._wanted:
            return NotATranscriptError(f"it is JSON, but not in the {self._wanted.name} format")
        return NotATranscriptError("it is JSON, but in no known transcript format")

    def _not_json(self) -> UnreadableError:
        if self.held.startswith(b"\x1f\x8b"):
            return UnreadableError("it is compressed, so it can be read but not followed")
        kind = "binary data" if _BINARY.search(self.held, 0, 1024) else "text"
        return UnreadableError(f"it is {kind}, not JSON")


def owner_of(record: Any, formats: Sequence[Format] = ()) -> Format | None:
    if isinstance(record, dict):
        for format in formats or FORMATS.values():
            if _attempt(format.owns_record, record):
                return format
    return None


def _attempt(test: Callable[[Any], T] | None, value: Any) -> T | None:
    try:
        return test(value) if test else None
    except Exception:  # a value of a shape that the format did not expect is not in that format
        return None


def _first_value(text: bytearray) -> tuple[Any, str]:
    try:
        return parse(text), ""
    except TooLargeError:
        raise
    except ValueError:
        return parse_first(text)


def _followed_by(document: Document, text_follows: bool) -> Document:
    if not text_follows:
        return document
    after = Skipped(Origin(len(document.records) + 1), "text after the document")
    return Document(document.format, document.records, (*document.strays, after))
