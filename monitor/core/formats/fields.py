"""Typed access to records. A field of the wrong type raises, so its record counts as skipped."""

import re

from monitor.core.formats.base import Record

_MAX_TOKENS = 2**36
_MAX_DOLLARS = 1e6
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def _wrong(value: object, wanted: str) -> TypeError:
    return TypeError(f"expected {wanted}, found {type(value).__name__}")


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
    """A table of token counts. It never raises: they are not worth a record's prose and calls."""
    return value if isinstance(value, dict) else {}


def count(usage: object, *keys: str) -> int:
    """The sum of some token counts. One that is missing or impossible is 0."""
    given, total = counts(usage), 0
    for key in keys:
        if value := given.get(key):
            total += int(_positive(value, _MAX_TOKENS))
    return total


def amount(usage: object, key: str, units_a_dollar: float = 1) -> float:
    """A figure in dollars. One that is missing or impossible is 0, which says nothing."""
    return _positive(counts(usage).get(key), _MAX_DOLLARS * units_a_dollar) / units_a_dollar


def label(value: object) -> str:
    """The name of the model that some tokens belong to. Like them, it never raises."""
    return value if isinstance(value, str) else ""


def _positive(value: object, limit: float) -> float:
    if type(value) is str:
        try:
            value = float(value)
        except ValueError:
            return 0
    if type(value) is int or type(value) is float:
        return value if 0 < value < limit else 0
    return 0


def texts(content: object) -> list[str]:
    """The pieces of a content that is text, a block or a list of blocks. Images give none."""
    blocks = content if isinstance(content, list) else [content]
    found = (string(block.get("text") if isinstance(block, dict) else block) for block in blocks)
    return [text for text in found if text]


def joined(content: object) -> str:
    return "\n".join(texts(content))


def unique(id: object) -> str:
    """An id if it is a UUID. Counters and placeholders recur in other transcripts."""
    return id if isinstance(id, str) and _UUID.fullmatch(id) else ""
