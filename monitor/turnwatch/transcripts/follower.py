"""Following one path through growth, rewriting, truncation, rotation and deletion."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct

from turnwatch.core.errors import TooLargeError, UnreadableError
from turnwatch.core.events import Event, Session
from turnwatch.core.formats.base import Format
from turnwatch.core.formats.detector import NotATranscriptError
from turnwatch.core.formats.registry import named
from turnwatch.transcripts.layout import event_files
from turnwatch.transcripts.sources import BATCH_BYTES, Lines, Rewritten, Rows, Source, open_source
from turnwatch.transcripts.stamps import RewrittenError, Stamp, stamp_of

Restart = Literal["", "edited", "replaced"]


class Batch(Struct, frozen=True):
    events: Sequence[Event] = ()
    history: bool = False
    more: bool = False
    # The events begin at the start again: of the same transcript, or of another at its path.
    restarted: Restart = ""
    gone: bool = False


class Bookmark(Struct, frozen=True):
    """All that another follower needs to go on from here."""

    source: Lines | Rows
    has_id: bool


class _Predecessor(Struct, frozen=True):
    """What was at the path before it was rewritten."""

    opening: str
    length: int
    has_id: bool


class Follower:
    def __init__(self, path: Path, *, format: str | None = None, history: bool = False) -> None:
        self.path = path
        self.unreadable: UnreadableError | None = None  # why no format shows yet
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
        """When the transcript was last written, as of the last poll."""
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
        """Bytes not yet read; a share of the size, where the source counts in another unit."""
        if self._stamp is None or self._source is None:
            return self._mark or 0
        return self._stamp.size * (self._end - self._source.position) // max(1, self._end)

    @property
    def is_document(self) -> bool:
        return isinstance(self._source, Rewritten)

    @property
    def bookmark(self) -> Bookmark | None:
        """None for a document or a folder of events, and while a rewrite is looked into."""
        source = self._source
        is_settled = source is not self._edited and not self._predecessor
        return (
            Bookmark(source, self._has_id)
            if is_settled and isinstance(source, Lines | Rows)
            else None
        )

    def resume(self, bookmark: Bookmark) -> bool:
        """Before the first poll. It cannot if another format is asked for."""
        if self._wanted not in (None, bookmark.source.translator.format):
            return False
        if self._history and self._mark is None:
            self.mark_history()
        self._source, self._has_id = bookmark.source, bookmark.has_id
        return True

    def mark_history(self, size: int | None = None) -> None:
        """History ends here, or where a file had this size, although the reading starts later."""
        try:
            if self.path.is_dir():
                self._mark = len(event_files(self.path))
            else:
                self._mark = self.path.stat().st_size if size is None else size
        except OSError:
            return  # the first read reports it

    def poll(self) -> Batch:
        """What is new. Raises OSError, and then loses nothing."""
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
        """Whether all that was read is unchanged; if not, the next poll starts over."""
        source = self._source
        if source is None or source.verify():
            return True
        self._edited = source
        return False

    def read_again(self) -> None:
        """The next poll starts over, as after an edit."""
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
            self.unreadable = error.with_traceback(None)  # which would keep the text alive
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
        # Without an id, two runs of one task open alike; but the second starts out short.
        if before.opening == self.opening and (before.has_id or 2 * self._end > before.length):
            return "edited"
        self._history, self._history_end = False, 0
        return "replaced"
