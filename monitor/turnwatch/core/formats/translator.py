"""Runs a format's reader, and lets through only events that the rest can rely on. What can still be told from a record that could not be read."""

import hashlib
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from itertools import islice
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
from turnwatch.core.formats.base import Format, Gatherer, Record
from turnwatch.core.formats.parsing import scrub
from turnwatch.core.text import one_line

_MAX_MARKS = 500_000  # quotes and braces, so that a huge bad line costs a bounded time
_MARK_BACKWARDS = re.compile(rb'"\\?|[{}]')

_SPEAKER_KEYS = ("type", "role", "source")
_SPEAKERS = ("assistant", "assistant.message", "agent", "agent_message", "gemini", "turn")
_WRAPPERS = ("payload", "item")
_HEAD = 4096
_SPEAKER = re.compile(
    rf'"(?:{"|".join(_SPEAKER_KEYS)})"\s*:\s*"(?:{"|".join(map(re.escape, _SPEAKERS))})"'.encode()
)
_WORDS = re.compile(rb'"(?:text|content|message)"\s*:\s*"')


def last_object_start(line: bytes) -> int:
    """Where the object that ends the line begins, or 0.

    It reads backwards, since a cut record may leave a string or a brace open.
    """
    line = line.rstrip(b" \t\r\0")
    if not line.endswith(b"}"):
        return 0
    depth, in_text = 0, False
    for found in islice(_MARK_BACKWARDS.finditer(line[::-1]), _MAX_MARKS):
        mark = found[0]
        if in_text:
            in_text = mark != b'"'  # an opening quote never follows a backslash
        elif mark in b"{}":
            depth += 1 if mark == b"}" else -1
            if depth == 0:
                return len(line) - found.end()
        else:
            in_text = True
    return 0


def is_reply(record: Record) -> bool:
    parts = [record, *(record.get(key) for key in _WRAPPERS)]
    return any(
        part.get(key) in _SPEAKERS for part in parts if type(part) is dict for key in _SPEAKER_KEYS
    )


def opens_reply(line: bytes) -> bool:
    """Whether a line that is not JSON shows that it held the agent's words."""
    return bool(_SPEAKER.search(line, 0, _HEAD) and _WORDS.search(line, 0, _HEAD))


MAX_DEPTH = 100  # of a call's arguments, the only nested value that an event keeps
_MAX_NUMBER = 2**40  # so that sums stay within SQLite's integers
_MAX_TIME = 253_402_300_800  # the year 10000
_HAND_BACK = "turnwatch:"  # how a hook's words begin, which some agents record as the user's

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
    """One transcript's records to events. Whatever a reader raises, that record is Skipped."""

    def __init__(self, format: Format, path: Sequence[str] = ()) -> None:
        self.format = format
        self.opening = ""  # a digest of the first record that gave an event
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
                event = _sound(event)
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
        """What an unordered format has held back. Call it once all that is there has been read."""
        events: list[Event] = []
        if self.format.is_unordered and isinstance(self._reader, Gatherer):
            for event in self._reader.flush():
                try:
                    events.append(_sound(event))
                except (TypeError, ValueError) as error:
                    reason = f"not a valid {self.format.name} record: {error}"
                    events.append(Skipped(event.at, one_line(reason)))
        return events

    def is_bookkeeping(self, record: Any) -> bool:
        test = self.format.is_bookkeeping
        try:
            return bool(test and test(record))
        except Exception:  # a shape that the format did not expect
            return False

    def translate_all(self, records: Sequence[Any], first: int = 1) -> list[Event]:
        events: list[Event] = []
        for number, record in enumerate(records, first):
            self.translate(record, number, events)
        return events + self.flush()


def digest(value: Any) -> str:
    """The same for the same JSON value, however it was laid out or encoded."""
    try:
        data = msgspec.json.encode(value)
    except (ValueError, TypeError, RecursionError, OverflowError):
        data = b"unencodable"
    return hashlib.sha256(data).hexdigest()[:32]


def _is_hand_back(event: Event) -> bool:
    return type(event) is Prompt and event.text.lstrip().startswith(_HAND_BACK)


def _sound(event: Event) -> Event:
    """The event with clean text. Raises if a record put a value of the wrong type into it."""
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
        return _sound_call(event)
    if type(event) is Result and event.exit_code is not None:
        _check_number(event.exit_code, -_MAX_NUMBER, "exit code")
    elif type(event) is Usage:
        return _sound_usage(event)
    elif type(event) is Session and not all(
        isinstance(fact, str | None) for fact in (event.id, event.cwd, event.model, event.parent)
    ):
        raise TypeError("its session, folder or model is not text")
    return event


def _sound_usage(usage: Usage) -> Usage:
    """Kinds that do not fit into their total are dropped, and the total is kept."""
    _check_number(usage.input_tokens, 0, "token count")
    _check_number(usage.output_tokens, 0, "token count")
    if usage.cache_read_tokens + usage.cache_write_tokens > usage.input_tokens:
        usage = replace(usage, cache_read_tokens=0, cache_write_tokens=0)
    if usage.cache_write_1h_tokens > usage.cache_write_tokens:
        usage = replace(usage, cache_write_1h_tokens=usage.cache_write_tokens)
    return usage if usage.model.isascii() else replace(usage, model=scrub(usage.model))


def _sound_call(call: Call) -> Call:
    if _clean(call.input, MAX_DEPTH) and _clean(
        [call.command, *call.writes, *call.deletes, *call.urls], 1
    ):
        return call
    fields = ("input", "command", "writes", "deletes", "urls")
    return replace(call, **{name: _cleaned(getattr(call, name)) for name in fields})


def _clean(value: Any, room: int) -> bool:
    if room == 0:
        raise ValueError(f"arguments are nested more than {MAX_DEPTH} deep")
    clean = True
    for item in value if type(value) is list or type(value) is tuple else [*value, *value.values()]:
        if type(item) is str:
            clean = clean and (item.isascii() or _encodable(item))
        elif isinstance(item, dict | list | tuple):
            clean = _clean(item, room - 1) and clean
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
