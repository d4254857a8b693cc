"""Follows one path through growth, rewriting, truncation, rotation and deletion."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct

from turnwatch.core.errors import TooLargeError, UnreadableError
from turnwatch.core.events import Event, Session
from turnwatch.core.formats.base import Format
from turnwatch.core.formats.detector import NotATranscriptError
from turnwatch.core.formats.registry import named
from turnwatch.transcripts.consumed import RewrittenError
from turnwatch.transcripts.layout import event_files
from turnwatch.transcripts.sources import (
    BATCH_BYTES,
    Lines,
    Rows,
    SavedDocument,
    Source,
    open_source,
)
from turnwatch.transcripts.stamps import Stamp, stamp_of

Restart = Literal["", "edited", "replaced"]


class Batch(Struct, frozen=True):
    events: Sequence[Event] = ()
    history: bool = False
    more: bool = False
    # This is set when the events start again, for the same transcript or another at its path.
    restarted: Restart = ""
    gone: bool = False


class Bookmark(Struct, frozen=True):
    """Holds all that another follower needs to continue from this point."""

    source: Lines | Rows
    has_id: bool


class _Predecessor(Struct, frozen=True):
    """Describes the transcript that was at the path before it was rewritten."""

    opening: str
    length: int
    has_id: bool


class Follower:
    def __init__(self, path: Path, *, format: str | None = None, history: bool = False) -> None:
        self.path = path
        self.unreadable: UnreadableError | None = None  # This says why no format is known yet.
        self._wanted = named(format)
        self._source: Source | None = None
        self._stamp: Stamp | None = None
        self._end = 0
        self._history = history
        self._history_end: int | None = None
        self._mark: int | None = None
        self._has_id = False
        self._edited: Source | None = None
        self._predecessor: _Predecessor | None = None

    @property
    def format(self) -> Format | None:
        translator = self._source and self._source.translator
        return translator.format if translator else None

    @property
    def is_in_history(self) -> bool:
        return self._history

    @property
    def modified(self) -> float:
        """The time at which the transcript was last written, as of the last poll."""
        return self._stamp.mtime_ns / 1e9 if self._stamp else 0.0

    @property
    def opening(self) -> str:
        """A digest of the first record, which tells one transcript from the next."""
        translator = self._source and self._source.translator
        return translator.opening if translator else ""

    @property
    def unknown_records(self) -> int:
        return self._source.unknown_records if self._source else 0

    @property
    def backlog(self) -> int:
        """The number of unread bytes, which is an estimate if the source is not read by bytes."""
        if self._stamp is None or self._source is None:
            return self._mark or 0
        return self._stamp.size * (self._end - self._source.position) // max(1, self._end)

    @property
    def is_document(self) -> bool:
        return isinstance(self._source, SavedDocument)

    @property
    def bookmark(self) -> Bookmark | None:
        """The point to resume from, or None for a document, a folder or a suspected rewrite."""
        source = self._source
        is_settled = source is not self._edited and not self._predecessor
        return (
            Bookmark(source, self._has_id)
            if is_settled and isinstance(source, Lines | Rows)
            else None
        )

    def resume(self, bookmark: Bookmark) -> bool:
        """Continue from a bookmark, unless another format is wanted. Call it before any poll."""
        if self._wanted not in (None, bookmark.source.translator.format):
            return False
        if self._history and self._mark is None:
            self.mark_history()
        self._source, self._has_id = bookmark.source, bookmark.has_id
        return True

    def mark_history(self, size: int | None = None) -> None:
        """Treat what the transcript holds now, or its first `size` bytes, as history."""
        try:
            if self.path.is_dir():
                self._mark = len(event_files(self.path))
            else:
                self._mark = self.path.stat().st_size if size is None else size
        except OSError:
            return  # The first read reports the error.

    def poll(self) -> Batch:
        """Return the new events. If it raises OSError, a later poll still gets them."""
        stamp = stamp_of(self.path)
        if isinstance(self._source, Lines) and (rest := self._source.drain_rotated(stamp)):
            return Batch(rest, self._history, more=True)
        if stamp is None:
            self._start_over(continuing=False)
            return Batch(gone=True)
        try:
            return self._read(stamp)
        except RewrittenError:
            self._start_over(continuing=True)
            return Batch(more=True)
        except FileNotFoundError:
            return Batch(more=True)

    def verify(self) -> bool:
        """Check that all that was read is unchanged. If it is not, the next poll starts over."""
        source = self._source
        if source is None or source.verify():
            return True
        self._edited = source
        return False

    def read_again(self) -> None:
        """Make the next poll start over, as it would after an edit."""
        self._edited = self._source

    def _read(self, stamp: Stamp) -> Batch:
        source = self._source = self._source or self._open(stamp)
        if source is None:
            if isinstance(self.unreadable, TooLargeError):
                raise OSError(str(self.unreadable))
            return Batch()
        if source is self._edited:
            raise RewrittenError
        self._stamp, self._end = stamp, source.refresh(stamp)
        if self._history_end is None:
            self._history_end = self._end_of_history(source)
        self._history = source.position < self._history_end
        before = source.position
        events = source.read(min(self._history_end, self._end) if self._history else self._end)
        more = before < source.position < self._end
        restarted = self._compare() if self._predecessor and events else ""
        self._has_id |= any(isinstance(event, Session) and bool(event.id) for event in events)
        return Batch(events, self._history, more, restarted)

    def _open(self, stamp: Stamp) -> Source | None:
        last, self._stamp = self._stamp, stamp
        if isinstance(self.unreadable, NotATranscriptError | TooLargeError) and last:
            only_grew = last[:2] == stamp[:2] and BATCH_BYTES <= last.size <= stamp.size
            if only_grew or last == stamp:
                return None
        self.unreadable = None
        if self._history and self._mark is None and not self._predecessor:
            self.mark_history()
        try:
            return open_source(self.path, self._wanted)
        except UnreadableError as error:
            # A traceback would keep the file's text in memory.
            self.unreadable = error.with_traceback(None)
            return None

    def _end_of_history(self, source: Source) -> int:
        if not self._history:
            return 0
        if self._mark is not None and (isinstance(source, Lines | Rows) or self.path.is_dir()):
            return min(self._mark, self._end)
        return self._end

    def _start_over(self, *, continuing: bool) -> None:
        if self._source and self.opening:
            opening = self.opening if continuing else ""
            self._predecessor = _Predecessor(opening, self._source.position, self._has_id)
        self._history = self._predecessor is not None
        self._source = self._edited = self._history_end = self._mark = None
        self._has_id = False

    def _compare(self) -> Restart:
        before, self._predecessor = self._predecessor, None
        assert before
        # Two runs of one task that have no id begin alike, but the second is short at first.
        if before.opening == self.opening and (before.has_id or 2 * self._end > before.length):
            return "edited"
        self._history, self._history_end = False, 0
        return "replaced"
