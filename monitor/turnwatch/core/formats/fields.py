"""Reads the fields that many formats share, such as text, counts, times and content blocks.

A field of the wrong type raises, so that its record counts as skipped.
"""

import re
from datetime import UTC, datetime
from typing import Any, Generic, TypeVar

from turnwatch.core.formats.base import Record

_MAX_TOKENS = 2**36
_MAX_DOLLARS = 1e6
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")

T = TypeVar("T")

# A document's running totals are put on the latest step's record, under this key.
TOTALS = "running totals"


def string(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    raise _wrong(value, "text")


def integer(value: object) -> int | None:
    if value is None or (type(value) is int and abs(value) < 2**63):
        return value
    if type(value) is float and value.is_integer() and abs(value) < 2**63:
        return int(value)
    raise _wrong(value, "a whole number")


def table(value: object) -> Record:
    if value is None or isinstance(value, dict):
        return value or {}
    raise _wrong(value, "an object")


def tables(value: object) -> list[Record]:
    if value is None or isinstance(value, list):
        return [table(item) for item in value or ()]
    raise _wrong(value, "a list")


def counts(value: object) -> Record:
    """Return a table of token counts. It never raises, so a bad one does not cost the record."""
    return value if isinstance(value, dict) else {}


def count(usage: object, *keys: str) -> int:
    """Return the sum of some token counts. One that is missing or impossible is 0."""
    given, total = counts(usage), 0
    for key in keys:
        if value := given.get(key):
            total += int(_positive(value, _MAX_TOKENS))
    return total


def amount(usage: object, key: str, units_a_dollar: float = 1) -> float:
    """Return a figure in dollars, or 0 if it is missing or impossible."""
    return _positive(counts(usage).get(key), _MAX_DOLLARS * units_a_dollar) / units_a_dollar


def label(value: object) -> str:
    """Return a name, such as a model's, or "" if the value is not text."""
    return value if isinstance(value, str) else ""


def texts(content: object) -> list[str]:
    """Return the texts in a string, a block or a list of blocks. Images give none."""
    blocks = content if isinstance(content, list) else [content]
    found = (string(block.get("text") if isinstance(block, dict) else block) for block in blocks)
    return [text for text in found if text]


def joined(content: object) -> str:
    return "\n".join(texts(content))


def unique(id: object) -> str:
    """Return the id if it is a UUID, or else "", since other ids recur in other transcripts."""
    return id if isinstance(id, str) and _UUID.fullmatch(id) else ""


def seconds(stamp: object) -> float | None:
    """Return Unix seconds from seconds, milliseconds or ISO 8601 text, which defaults to UTC."""
    if isinstance(stamp, str):
        try:
            moment = datetime.fromisoformat(stamp)
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        except (ValueError, OverflowError):
            return None
    if isinstance(stamp, int | float) and not isinstance(stamp, bool) and 0 <= stamp < 1e14:
        return stamp / 1000 if stamp > 1e11 else float(stamp)
    return None


def text_of(content: Any) -> str:
    """Return the text of a message's content, which is a string, a list of blocks, or None."""
    if isinstance(content, str):
        return content
    if content is None:
        return ""
    if not isinstance(content, list):
        raise TypeError("its content is neither text nor blocks")
    texts = (block if isinstance(block, str) else block.get("text") for block in content)
    return "\n".join(text for text in texts if text)


def between(text: str, tag: str) -> str | None:
    """Return the content of the first <tag>…</tag>."""
    _, opened, rest = text.partition(f"<{tag}>")
    inside, closed, _ = rest.partition(f"</{tag}>")
    return inside if opened and closed else None


class Recent(dict[str, T], Generic[T]):
    """Forgets its oldest key when full, so that calls which never end cannot fill memory."""

    LIMIT = 4096

    def put(self, key: str, value: T) -> None:
        self[key] = value
        if len(self) > self.LIMIT:
            del self[next(iter(self))]


def settled(record: Any) -> Any:
    """Return the part of a record that stays the same while its document grows."""
    if isinstance(record, dict) and TOTALS in record:
        return {key: value for key, value in record.items() if key != TOTALS}
    return record


def _wrong(value: object, wanted: str) -> TypeError:
    return TypeError(f"expected {wanted}, found {type(value).__name__}")


def _positive(value: object, limit: float) -> float:
    if type(value) is str:
        try:
            value = float(value)
        except ValueError:
            return 0
    if type(value) is int or type(value) is float:
        return value if 0 < value < limit else 0
    return 0
