"""Reads one OpenCode session from the numbered log of updates in its store."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from turnwatch.core.errors import UnreadableError
from turnwatch.core.events import Event, Origin, Skipped
from turnwatch.core.formats.decoder import MAX_LINE
from turnwatch.core.formats.parsing import parse
from turnwatch.core.formats.readers import opencode
from turnwatch.core.formats.translator import Translator
from turnwatch.transcripts.consumed import Consumed
from turnwatch.transcripts.opencode_store import mark_of, query

_BATCH_ROWS = 100
_MAX_UNKNOWN_ROWS = 20  # This many unknown rows in a row are reported.

_LOG = f"""
    SELECT seq, type, CASE WHEN length(data) <= {MAX_LINE} THEN CAST(data AS BLOB) END FROM event
    WHERE aggregate_id = ? AND seq >= ? AND seq < ? ORDER BY seq LIMIT {_BATCH_ROWS}
"""
# A session from before there was a log has only the rows that OpenCode updates in place.
_HEADER = """
    SELECT json_object('info', json_object(
        'id', id, 'parentID', parent_id, 'directory', directory,
        'time', json_object('created', time_created)
    )) FROM session
    WHERE id = ?1 AND NOT EXISTS (SELECT seq FROM event WHERE aggregate_id = ?1 AND type = ?2)
"""
_UNLOGGED_MESSAGES = """
    SELECT id, json_object('info', json_set(data, '$.id', id)) FROM message
    WHERE session_id = ?1 AND id NOT IN (
        SELECT json_extract(data, '$.info.id') FROM event WHERE aggregate_id = ?1 AND type = ?2
    ) ORDER BY time_created, id
"""
_PARTS = """
    SELECT json_object(
        'part', json_set(data, '$.id', id, '$.messageID', message_id), 'time', time_created
    ) FROM part WHERE message_id = ? ORDER BY id
"""


class SessionLog:
    """Reads a session in batches. Position 0 is what it held before its log began."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines = 0
        self.consumed = Consumed(rows_before, path)
        self.translator = Translator(opencode.STORE)
        self.unknown_records = 0

    @property
    def position(self) -> int:
        return self.consumed.position

    def read(self, end: int) -> list[Event]:
        if self.position >= end:
            return []
        earlier = [] if self.position else list(self._before_the_log())
        rows, position = _batch(self._path, self.position, end)
        self.consumed.add((data or b"" for _, data in rows), position)
        events: list[Event] = []
        for kind, data in (*earlier, *rows):
            self._translate(kind, data, events)
        return events

    def verify(self) -> bool:
        return self.consumed.is_unchanged()

    def _before_the_log(self) -> Iterator[tuple[str, bytes]]:
        store, id = self._path.parent, self._path.name
        for (header,) in query(store, _HEADER, id, opencode.CREATED):
            yield opencode.CREATED, header.encode()
            for message, info in query(store, _UNLOGGED_MESSAGES, id, opencode.MESSAGE):
                yield opencode.MESSAGE, info.encode()
                for (part,) in query(store, _PARTS, message):
                    yield opencode.PART, part.encode()

    def _translate(self, kind: str, data: bytes | None, events: list[Event]) -> None:
        self._lines += 1
        try:
            if data is None:
                raise ValueError(f"longer than {MAX_LINE // 2**20} MB")
            record = {"type": kind, "data": parse(data)}
        except ValueError as error:
            events.append(Skipped(Origin(self._lines), str(error)))
            self.unknown_records += 1
            return
        if self.translator.translate(record, self._lines, events):
            self.unknown_records = 0
        elif not self.translator.is_bookkeeping(record):
            self.unknown_records += 1
            if self.unknown_records == _MAX_UNKNOWN_ROWS:
                events.append(Skipped(Origin(self._lines), "updates of kinds that we do not know"))


def read_session(path: Path) -> Iterator[Event]:
    """Return a session's events, or raise if it cannot be opened. Later faults are Skipped."""
    log, end = SessionLog(path), _end_of(path)
    first = log.read(end)

    def events() -> Iterator[Event]:
        yield from first
        try:
            while log.position < end:
                yield from log.read(end)
        except OSError as error:
            yield Skipped(Origin(log.position), f"the rest is lost: {error}")

    return events()


def digest_of(path: Path) -> str:
    content = Consumed(rows_before, path, _end_of(path))
    return hashlib.sha256(path.name.encode() + content.digest).hexdigest()


def _end_of(path: Path) -> int:
    if (mark := mark_of(path)) is None:
        raise UnreadableError("its store holds no such session")
    return mark[2]


def _batch(path: Path, position: int, end: int) -> tuple[list[Any], int]:
    """Return the kind and data of the next rows, and the position after them."""
    rows = query(path.parent, _LOG, path.name, position - 1, end - 1)
    return [row[1:] for row in rows], int(rows[-1][0]) + 2 if len(rows) == _BATCH_ROWS else end


def rows_before(path: Path, end: int) -> Iterator[bytes]:
    position = 0
    while position < end:
        rows, position = _batch(path, position, end)
        yield from (data or b"" for _, data in rows)
