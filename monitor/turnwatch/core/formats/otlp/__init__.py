"""Reads OpenTelemetry spans, as a collector's file exporter writes them."""

from typing import Any

from turnwatch.core.formats.base import Format, Record
from turnwatch.core.formats.otlp.reader import SpanReader

_SIGNALS = ("resourceSpans", "resourceMetrics", "resourceLogs")  # one file may get all three


def _is_request(record: Record) -> bool:
    return isinstance(record.get("resourceSpans"), list)


def _split(document: Any) -> list[Record] | None:
    return [document] if isinstance(document, dict) and _is_request(document) else None


FORMAT = Format(
    name="otlp",
    reader=SpanReader,
    owns_record=_is_request,
    split_document=_split,
    is_bookkeeping=lambda record: any(signal in record for signal in _SIGNALS),
    is_unordered=True,
)
