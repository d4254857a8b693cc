"""Runs a format's reader, and lets through only events that the rest can rely on."""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import msgspec
from msgspec.structs import replace

from turnwatch.core.events import (
    Call,
    Event,
    Origin,
    Prompt,
    Prose,
    Result,
    Session,
    Skipped,
    Turn,
    Usage,
)
from turnwatch.core.formats.base import Format, Gatherer
from turnwatch.core.formats.damaged import is_reply
from turnwatch.core.formats.parsing import scrub
from turnwatch.core.text import one_line

MAX_DEPTH = 100  # This limits a call's arguments, the only nested value that an event keeps.
_MAX_NUMBER = 2**40  # This keeps sums within SQLite's integers.
_MAX_TIME = 253_402_300_800  # This is the year 10000.
# Our hooks' messages begin like this, and some agents record them as the user's.
_HAND_BACK = "turnwatch:"

_TEXTS: dict[type, tuple[str, ...]] = {
    Prompt: ("text",),
    Prose: ("text",),
    Result: ("call", "output"),
    Call: ("id", "tool", "verb"),
}

# Given a transcript's opening and a line, this says whether that record may be decoded. The sidecar
# sets it, to learn which record it dies on and to skip that one after a restart.
MAY_DECODE: ContextVar[Callable[[str, int], bool] | None] = ContextVar("may_decode", default=None)
FATAL = "it crashed the sidecar"


class Translator:
    """Turns one transcript's records into events. If the reader raises, the record is Skipped."""

    def __init__(self, format: Format, path: Sequence[str] = ()) -> None:
        self.format = format
        self.opening = ""  # This is a digest of the first record that gave an event.
        self._reader = format.reader()
        self._read = self._reader.read
        self._has_turn = False
        self._parent = format.parent_in_path(path) if format.parent_in_path else None

    def skips(self, line: int, events: list[Event]) -> bool:
        """Append Skipped if this record may not be decoded, and say whether that is so."""
        may_decode = MAY_DECODE.get()
        # Without its first record, a transcript would be taken for another.
        if not (may_decode and self.opening) or may_decode(self.opening, line):
            return False
        events.append(Skipped(Origin(line), FATAL))
        return True

    def translate(self, record: Any, line: int, events: list[Event]) -> bool:
        """Append the record's events, and say whether it gave any that was not Skipped."""
        if self.skips(line, events):
            return False
        if type(record) is not dict:
            events.append(Skipped(Origin(line), "not a JSON object"))
            return False
        known = False
        try:
            for event in self._read(record, line):
                if self._parent and type(event) is Session and event.id and event.at.agent:
                    event = replace(event, parent=self._parent)
                event = _validated(event)
                self._has_turn = self._has_turn or type(event) is Turn
                if not (self._has_turn and _is_hand_back(event)):
                    events.append(event)
                known = known or type(event) is not Skipped
            known = known or (self.format.is_unordered and self.is_bookkeeping(record))
            if known and not self.opening:
                self.opening = digest(record)
        except Exception as error:
            cause = f"no {error} field" if isinstance(error, KeyError) else str(error)
            reason = f"not a valid {self.format.name} record: {cause or type(error).__name__}"
            events.append(Skipped(Origin(line), one_line(reason), is_reply(record)))
        return known

    def flush(self) -> list[Event]:
        """Return the events that an unordered format held back. Call it after the last record."""
        events: list[Event] = []
        if self.format.is_unordered and isinstance(self._reader, Gatherer):
            for event in self._reader.flush():
                try:
                    events.append(_validated(event))
                except (TypeError, ValueError) as error:
                    reason = f"not a valid {self.format.name} record: {error}"
                    events.append(Skipped(event.at, one_line(reason)))
        return events

    def is_bookkeeping(self, record: Any) -> bool:
        test = self.format.is_bookkeeping
        try:
            return bool(test and test(record))
        except Exception:  # The record has a shape that the format did not expect.
            return False

    def translate_all(self, records: Sequence[Any], first: int = 1) -> list[Event]:
        events: list[Event] = []
        for number, record in enumerate(records, first):
            self.translate(record, number, events)
        return events + self.flush()


def digest(value: Any) -> str:
    """Return a digest that is the same for equal JSON values, however they were laid out."""
    try:
        data = msgspec.json.encode(value)
    except (ValueError, TypeError, RecursionError, OverflowError):
        data = b"unencodable"
    return hashlib.sha256(data).hexdigest()[:32]


def _is_hand_back(event: Event) -> bool:
    return type(event) is Prompt and event.text.lstrip().startswith(_HAND_BACK)


def _validated(event: Event) -> Event:
    """Return the event with valid text, or raise if one of its values has the wrong type."""
    at = event.at
    if not (type(at.agent) is str and type(at.record) is str):
        raise TypeError("an id is not text")
    if at.time is not None and not 0 <= at.time < _MAX_TIME:
        event = replace(event, at=replace(at, time=None))
    for name in _TEXTS.get(type(event), ()):
        text = getattr(event, name)
        if type(text) is not str:
            raise TypeError(f"its {name} is not text")
        if not text.isascii() and not _encodable(text):
            event = replace(event, **{name: scrub(text)})
    if type(event) is Call:
        return _validated_call(event)
    if type(event) is Result and event.exit_code is not None:
        _check_number(event.exit_code, -_MAX_NUMBER, "exit code")
    elif type(event) is Usage:
        return _validated_usage(event)
    elif type(event) is Session and not all(
        isinstance(fact, str | None) for fact in (event.id, event.cwd, event.model, event.parent)
    ):
        raise TypeError("its session, folder or model is not text")
    return event


def _validated_usage(usage: Usage) -> Usage:
    """Drop the counts of cached tokens that exceed their total, and keep the total."""
    _check_number(usage.input_tokens, 0, "token count")
    _check_number(usage.output_tokens, 0, "token count")
    if usage.cache_read_tokens + usage.cache_write_tokens > usage.input_tokens:
        usage = replace(usage, cache_read_tokens=0, cache_write_tokens=0)
    if usage.cache_write_1h_tokens > usage.cache_write_tokens:
        usage = replace(usage, cache_write_1h_tokens=usage.cache_write_tokens)
    return usage if usage.model.isascii() else replace(usage, model=scrub(usage.model))


def _validated_call(call: Call) -> Call:
    if _is_clean(call.input, MAX_DEPTH) and _is_clean(
        [call.command, *call.writes, *call.deletes, *call.urls], 1
    ):
        return call
    fields = ("input", "command", "writes", "deletes", "urls")
    return replace(call, **{name: _cleaned(getattr(call, name)) for name in fields})


def _is_clean(value: Any, depth_left: int) -> bool:
    if depth_left == 0:
        raise ValueError(f"arguments are nested more than {MAX_DEPTH} deep")
    clean = True
    for item in value if type(value) is list or type(value) is tuple else [*value, *value.values()]:
        if type(item) is str:
            clean = clean and (item.isascii() or _encodable(item))
        elif isinstance(item, dict | list | tuple):
            clean = _is_clean(item, depth_left - 1) and clean
        elif type(item) is float:
            clean = clean and math.isfinite(item)
    return clean


def _cleaned(value: Any) -> Any:
    if isinstance(value, str):
        return scrub(value)
    if isinstance(value, Mapping):
        return {_cleaned(key): _cleaned(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_cleaned, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _encodable(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def _check_number(value: object, least: int, what: str) -> None:
    if type(value) is not int or not least <= value < _MAX_NUMBER:
        raise ValueError(f"impossible {what}")
