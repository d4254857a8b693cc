"""Reads a growing transcript in batches, whether it grows by lines, rewrites, files or rows.

No file stays open between reads, so a thousand transcripts cost no descriptors.
"""

import hashlib
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from turnwatch.core.errors import TooLargeError, UnreadableError
from turnwatch.core.events import Event, Origin, Skipped
from turnwatch.core.formats.base import Format, Record
from turnwatch.core.formats.decoder import MAX_LINE, LineDecoder
from turnwatch.core.formats.detector import Detector, Document, NotATranscriptError, owner_of
from turnwatch.core.formats.fields import settled
from turnwatch.core.formats.parsing import Transcoder, parse
from turnwatch.core.formats.readers import openhands
from turnwatch.core.formats.translator import Translator, digest
from turnwatch.transcripts import opencode_store
from turnwatch.transcripts.consumed import Consumed, RewrittenError
from turnwatch.transcripts.layout import could_be_transcript, event_files, state_beside
from turnwatch.transcripts.opencode_log import SessionLog, rows_before
from turnwatch.transcripts.opencode_store import is_session, is_store
from turnwatch.transcripts.stamps import Stamp, stamp_of

# One read is small enough that a backlog never holds up a live run for long.
BATCH_BYTES = 64 * 1024
BATCH_RECORDS = 100
_LARGEST_READ = 4 * 2**20  # This limits one read of a document.
# Every read compares this many bytes at the start and before the cursor, to notice a rewrite.
_CHECKED_BYTES = 256


class Source(Protocol):
    """Reads one growing transcript. `position` and `end` count bytes, records or files."""

    @property
    def translator(self) -> Translator | None: ...
    @property
    def position(self) -> int: ...
    @property
    def unknown_records(self) -> int: ...

    def refresh(self, stamp: Stamp) -> int:
        """Return where the transcript ends now, or raise RewrittenError."""

    def read(self, end: int) -> list[Event]:
        """Return the next batch of events from before `end`."""

    def verify(self) -> bool:
        """Whether all that was read is unchanged. It is slow, and safe to call from a thread."""


class Lines:
    def __init__(self, path: Path, format: Format, stamp: Stamp) -> None:
        self._path = path
        self._inode = stamp[:2]
        self._transcoder = Transcoder()
        self._decoder = LineDecoder(format, path.absolute().parts)
        self._head = self._tail = b""
        self.consumed = Consumed(_bytes_before, path)
        self.translator = self._decoder.translator

    @property
    def position(self) -> int:
        return self.consumed.position

    @property
    def unknown_records(self) -> int:
        return self._decoder.unknown_records

    def refresh(self, stamp: Stamp) -> int:
        if stamp.size < self.position or (stamp[:2] != self._inode and not self.verify()):
            raise RewrittenError
        self._inode = stamp[:2]
        return stamp.size

    def read(self, end: int) -> list[Event]:
        return self._read(self._path, end)

    def drain_rotated(self, stamp: Stamp | None) -> list[Event]:
        """Return the next unread events of a file that was renamed within its folder."""
        if stamp and stamp[:2] == self._inode:
            return []
        events: list[Event] = []
        with suppress(OSError, RewrittenError), os.scandir(self._path.parent) as entries:
            for entry in entries:
                if entry.inode() == self._inode[1] and entry.is_file(follow_symlinks=False):
                    size, before = entry.stat().st_size, -1
                    while not events and before < self.position < size:
                        before = self.position
                        events += self._read(Path(entry.path), size)
        return events

    def verify(self) -> bool:
        return self.consumed.is_unchanged()

    def _read(self, path: Path, end: int) -> list[Event]:
        tail = self._tail
        with _opened(path) as file:
            head = os.pread(file.fileno(), _CHECKED_BYTES, 0)
            file.seek(self.position - len(tail))
            data = file.read(len(tail) + min(BATCH_BYTES, end - self.position))
        if not (data.startswith(tail) and head.startswith(self._head)):
            raise RewrittenError
        new = data[len(tail) :]
        self.consumed.add([new], self.position + len(new))
        self._tail, self._head = data[-_CHECKED_BYTES:], head[: self.position]
        events = self._decoder.feed(self._transcoder.feed(new))
        # Flush only at the end, so that a backlog of spans is sorted once.
        return events + self.translator.flush() if self.position >= end else events


class SavedDocument:
    """Reads the new records of a JSON document that the agent saves anew at every step."""

    def __init__(self, path: Path, document: Document, stamp: Stamp, wanted: Format | None) -> None:
        self._wanted = wanted
        self._path = path
        self._stamp = stamp
        self._known = hashlib.sha256()
        self._strays = list[Event](document.strays)
        self._unread: Sequence[Record] = document.records
        self.translator = Translator(document.format, path.absolute().parts)
        self.position = 0
        self.unknown_records = 0

    def refresh(self, stamp: Stamp) -> int:
        if stamp != self._stamp:
            try:
                self._take(detect(self._path, self._wanted))
            except (NotATranscriptError, TooLargeError):
                raise RewrittenError from None
            except UnreadableError:  # It is half-written, so it is read again when it changes.
                self.unknown_records += stamp.size > self._stamp.size
            self._stamp = stamp
        return self.position + len(self._unread)

    def read(self, end: int) -> list[Event]:
        count = min(BATCH_RECORDS, end - self.position)
        records, self._unread = self._unread[:count], self._unread[count:]
        events = self.translator.translate_all(records, self.position + 1)
        for record in records:
            self._known.update(digest(settled(record)).encode())
        self.position += len(records)
        strays, self._strays = self._strays, []
        return strays + events

    def verify(self) -> bool:
        return True  # Every refresh already compares all records.

    def _take(self, found: Format | Document) -> None:
        if (
            not isinstance(found, Document)
            or found.format.reader is not self.translator.format.reader
        ):
            raise RewrittenError
        start = "".join(digest(settled(record)) for record in found.records[: self.position])
        if hashlib.sha256(start.encode()).digest() != self._known.digest():
            raise RewrittenError
        self._unread, self.unknown_records = found.records[self.position :], 0


class Rows(SessionLog):
    def refresh(self, stamp: Stamp) -> int:
        if stamp.size < self.position:
            raise RewrittenError
        return stamp.size


class EventFolder:
    """Reads a folder that has one file for each event. A file's position is its events' `line`."""

    def __init__(self, path: Path, wanted: Format | None) -> None:
        self.path = path
        self.translator = Translator(wanted) if wanted else None
        self.count = 0  # This counts the files that were read.
        self.size = 0  # This counts their bytes.
        self.unknown_records = 0
        # This is the time and size of the state file when it was last read.
        self._state: tuple[int, int] | None = None

    @property
    def format(self) -> Format | None:
        return self.translator.format if self.translator else None

    def read_files(self, names: list[str], budget: int, *, final: bool) -> list[Event]:
        """Read these files. Unless `final`, a broken last one is left, as it may be unfinished."""
        events: list[Event] = []
        limit = self.size + budget
        self._read_state(events)
        for name in names:
            data = b""
            try:
                data = _file_content(self.path / name)
                record = parse(Transcoder().feed(data, final=True))
            except (ValueError, OSError) as error:
                if not final and isinstance(error, OSError):
                    if events:
                        break  # Deliver these events first; the next read raises.
                    raise
                if not final and name == names[-1]:
                    break
                cause = error.strerror if isinstance(error, OSError) else error
                events.append(Skipped(Origin(self.count + 1), f"{name}: {cause}"))
                known = False
            else:
                known = self._translate(record, events)
            self.consumed(name, data)
            self.unknown_records = 0 if known else self.unknown_records + 1
            if self.size >= limit:
                break
        return events

    def consumed(self, name: str, data: bytes) -> None:
        self.count += 1
        self.size += len(data)

    def _read_state(self, events: list[Event]) -> None:
        if not self.translator or self.format is not openhands.SDK:
            return
        file = state_beside(self.path)
        with suppress(OSError, ValueError):  # A missing or half-written file is read again later.
            status = file.stat()
            if (version := (status.st_mtime_ns, status.st_size)) != self._state:
                record = {openhands.KEY: parse(_file_content(file))}
                self._state = version
                self.translator.translate(record, max(self.count, 1), events)

    def _translate(self, record: Any, events: list[Event]) -> bool:
        if not self.translator and (format := owner_of(record)):
            self.translator = Translator(format)
            self._read_state(events)
        if not self.translator:
            return False
        return self.translator.translate(record, self.count + 1, events)


class EventFiles(EventFolder):
    def __init__(self, path: Path, wanted: Format | None) -> None:
        super().__init__(path, wanted)
        self._names: list[str] = []
        self._digests: list[bytes] = []

    @property
    def position(self) -> int:
        return self.count

    def refresh(self, stamp: Stamp) -> int:
        names = event_files(self.path)
        if names[: self.count] != self._names[: self.count]:
            raise RewrittenError
        self._names = names
        return len(names)

    def read(self, end: int) -> list[Event]:
        names = self._names[self.count : end]
        return self.read_files(names, BATCH_BYTES, final=end < len(self._names))

    def consumed(self, name: str, data: bytes) -> None:
        super().consumed(name, data)
        self._digests.append(hashlib.sha256(data).digest())

    def verify(self) -> bool:
        for name, expected in zip(self._names, self._digests, strict=False):
            with suppress(ValueError):  # This file was skipped when it was first read, too.
                if hashlib.sha256(_file_content(self.path / name)).digest() != expected:
                    return False
        return True


def open_source(path: Path, wanted: Format | None) -> Source:
    """Return the source that fits the path, or raise UnreadableError if its format is unknown."""
    if (stamp := stamp_of(path)) is None:
        raise UnreadableError("it is gone")
    if is_session(path):
        return Rows(path)
    if is_store(path):
        opencode_store.marks(path)  # If the store is unreadable, this raises the cause.
        raise UnreadableError("it is a store of many sessions")
    if path.is_dir():
        return EventFiles(path, wanted)
    found = detect(path, wanted)
    if isinstance(found, Document):
        return SavedDocument(path, found, stamp, wanted)
    return Lines(path, found, stamp)


def detect(path: Path, wanted: Format | None) -> Format | Document:
    """Return the format of a JSON Lines file, or else the whole document."""
    detector, transcoder = Detector(wanted), Transcoder()
    with _opened(path) as file:
        while not detector.lines and (
            data := file.read(min(max(16_384, len(detector.held)), _LARGEST_READ))
        ):
            detector.feed(transcoder.feed(data))
            if BATCH_BYTES <= len(detector.held) < 2 * BATCH_BYTES and not (
                detector.lines or could_be_transcript(bytes(detector.held))
            ):
                raise NotATranscriptError("nothing at its start belongs to a known format")
    found = detector.lines or detector.finish() or detector.lines
    assert found
    return found


def consumed_of(path: Path, position: int) -> Consumed:
    """Hash a transcript of lines or of rows as if it had been read up to `position`."""
    return Consumed(rows_before if is_session(path) else _bytes_before, path, position)


def _file_content(path: Path) -> bytes:
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:  # a FIFO must not block
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            raise ValueError("not a regular file")
        if status.st_size > MAX_LINE:
            raise ValueError(f"larger than {MAX_LINE // 2**20} MB")
        return file.read()


def _bytes_before(path: Path, end: int) -> Iterator[bytes]:
    with _opened(path) as file:
        while end and (data := file.read(min(end, 2**20))):
            yield data
            end -= len(data)


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:  # a FIFO must not block
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise OSError("it is not a regular file")
        yield file
