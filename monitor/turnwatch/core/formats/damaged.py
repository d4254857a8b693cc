"""Works out what can still be learned from a record that could not be read."""

import re
from itertools import islice

from turnwatch.core.formats.base import Record

# At most this many quotes and braces are read, so that a huge bad line takes bounded time.
_MAX_MARKS = 500_000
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
    """Return where the object that ends the line begins, or 0.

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
