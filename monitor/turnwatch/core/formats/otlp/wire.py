"""Unpacks OTLP's JSON encoding into spans, and its typed values into plain ones."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from turnwatch.core.formats.base import Record
from turnwatch.core.formats.fields import counts, label, string, table, tables
from turnwatch.core.formats.parsing import parse
from turnwatch.core.text import one_line

# `run` sets this resource attribute, since several of its children may be handed one trace.
LAUNCH = "turnwatch.launch"


class Sender(NamedTuple):
    scope: str = ""  # This is the name of the instrumentation.
    service: str = ""
    launch: str = ""


def spans_in(request: Record) -> Iterator[tuple[Sender, Record]]:
    for source in tables(request.get("resourceSpans")):
        resource = attributes(counts(source.get("resource")).get("attributes"))
        service, launch = (
            one_line(label(resource.get(key)), 60) for key in ("service.name", LAUNCH)
        )
        service = "" if service.startswith("unknown_service") else service  # the SDKs' default
        for group in tables(source.get("scopeSpans")):
            sender = Sender(string(table(group.get("scope")).get("name")), service, launch)
            for span in tables(group.get("spans")):
                yield sender, span


def attributes(pairs: object) -> Record:
    return {string(pair.get("key")): _plain(table(pair.get("value"))) for pair in tables(pairs)}


def whole(number: Any) -> int:
    """Return a 64-bit number, which may be written as text."""
    if not -(2**63) <= (value := int(number or 0)) < 2**64:
        raise ValueError("a number is out of range")
    return value


def structured(value: Any) -> Any:
    """Parse a string that holds JSON, which most SDKs use in place of nested attributes."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return parse(value.encode())
        except ValueError:
            pass  # it is prose, or the SDK has cut it short
    return value


def numbered(flat: Record, prefix: str) -> list[Record]:
    """Rebuild the list that was flattened into `prefix.0.name`, `prefix.1.name` and so on."""
    items: dict[int, Record] = {}
    for key, value in flat.items():
        if key.startswith(prefix):
            number, _, name = key[len(prefix) + 1 :].partition(".")
            if number.isdecimal():
                items.setdefault(int(number), {})[name] = value
    return [items[number] for number in sorted(items)]


def first(flat: Record, *keys: str) -> Any:
    return next((flat[key] for key in keys if flat.get(key) is not None), None)


def _plain(value: Record) -> Any:
    match value:
        case {"arrayValue": array}:
            return [_plain(item) for item in tables(table(array).get("values"))]
        case {"kvlistValue": pairs}:
            return attributes(table(pairs).get("values"))
        case {"intValue": str(digits)} if digits.removeprefix("-").isdecimal():
            return int(digits[:20])
    return first(value, "stringValue", "intValue", "doubleValue", "boolValue")
