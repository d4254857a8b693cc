"""Turns an OTLP request into redacted lines of one span each, as a collector would write them."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from turnwatch.core.formats.fields import tables
from turnwatch.core.formats.otlp.spans import ACCOUNTING_KEYS, NOT_A_SPAN, span_of
from turnwatch.core.formats.otlp.wire import LAUNCH, spans_in
from turnwatch.core.redact import MASK, is_secret, masker, redact


class _ScopeSpans(Struct):
    scope: dict[str, Any] | None = None
    spans: list[Any] | None = None


class _ResourceSpans(Struct, rename="camel"):
    resource: dict[str, Any] | None = None
    scope_spans: list[_ScopeSpans] | None = None


class _Request(Struct, rename="camel"):
    resource_spans: list[_ResourceSpans] | None = None


class Line(NamedTuple):
    trace: str
    data: bytes
    is_from_an_agent: bool


def lines_of(request: Any, launch: str = "") -> Iterator[Line | None]:
    """Yield each span's line, or None if it is unreadable. A bad request raises ValidationError."""
    for source in msgspec.convert(request, _Request).resource_spans or ():
        resource = _marked(_redacted(source.resource or {}), launch)
        for group in source.scope_spans or ():
            scope = _redacted(group.scope or {})
            for span in group.spans or ():
                yield _line(resource, scope, _redacted(span)) if _has_ids(span) else None


def without_content(line: bytes) -> bytes:
    """Cut a line down to what is needed to count its span."""
    request = json.loads(line)
    ((group,),) = (source["scopeSpans"] for source in request["resourceSpans"])
    (span,) = group["spans"]
    pairs = tables(span.get("attributes"))
    kept = [pair for pair in pairs if str(pair.get("key")).startswith(ACCOUNTING_KEYS)]
    group["scope"] = {"name": "turnwatch"}
    group["spans"] = [span | {"attributes": kept, "events": [], "links": []}]
    return _encoded(request)


def _encoded(request: dict[str, Any]) -> bytes:
    return json.dumps(request, separators=(",", ":")).encode() + b"\n"


def _marked(resource: dict[str, Any], launch: str) -> dict[str, Any]:
    """Mark a resource with the id of this launch, and drop any such mark that the sender made."""
    given = resource.get("attributes")
    pairs = given if isinstance(given, list) else []
    pairs = [each for each in pairs if isinstance(each, dict) and each.get("key") != LAUNCH]
    mark = [{"key": LAUNCH, "value": {"stringValue": launch}}] if launch else []
    return resource | {"attributes": pairs + mark}


def _line(resource: dict[str, Any], scope: dict[str, Any], raw: Any) -> Line | None:
    scoped = [{"scope": scope, "spans": [raw]}]
    request = {"resourceSpans": [{"resource": resource, "scopeSpans": scoped}]}
    try:
        ((sender, _),) = spans_in(request)
        span = span_of(raw, sender, line=0)
    except NOT_A_SPAN:
        return None
    return Line(span.trace, _encoded(request), span.kind != "other")


def _has_ids(span: Any) -> bool:
    return isinstance(span, dict) and all(
        isinstance(id := span.get(name), str) and re.fullmatch(f"(?!0+$)[0-9a-fA-F]{{{size}}}", id)
        for name, size in (("traceId", 32), ("spanId", 16))
    )


def _redacted(value: Any) -> Any:
    """Redact a value that has OTLP's own shape, and keep that shape."""
    match value:
        case {"values": list(values)} if values and all(map(_is_string, values)):
            words = _redacted_json([each["stringValue"] for each in values])
            return {"values": [{"stringValue": word} for word in words]}
        case list():
            return [_redacted(item) for item in value]
        case {"bytesValue": _}:  # Nothing can tell what it holds.
            return {"stringValue": MASK}
        case {"key": str(key), "value": dict()} if is_secret(key, ""):
            return {"key": redact(key), "value": {"stringValue": MASK}}
        case dict():
            return {name: _redacted(item) for name, item in value.items()}
    return _redacted_json(value)


def _is_string(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("stringValue"), str)


def _redacted_json(value: Any) -> Any:
    match value:
        case str():
            return _redacted_text(value)
        case list() if all(
            isinstance(item, str) for item in value
        ):  # These may be a command's words.
            words = list(map(_redacted_text, value))
            return list(map(masker(" ".join(words)), words))
        case list():
            return [_redacted_json(item) for item in value]
        case dict():
            return {
                redact(name): MASK if is_secret(name, item) else _redacted_json(item)
                for name, item in value.items()
            }
    return value


def _redacted_text(text: str) -> str:
    """Redact a string. JSON in it is decoded first, since escapes would hide a secret."""
    if text.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value = json.loads(text)
            safe = _redacted_json(value)
            return text if safe == value else json.dumps(safe, ensure_ascii=False)
    return redact(text)
