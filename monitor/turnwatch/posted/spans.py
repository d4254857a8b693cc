"""Takes a request's spans in: one file for each trace in which an agent is at work. OTLP's two encodings. Protobuf is loaded at its first use."""

import base64
import secrets
import threading
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import msgspec

from turnwatch.core.formats import otlp
from turnwatch.core.formats.parsing import parse
from turnwatch.posted.files import (
    ENTRY_BYTES,
    LOOK_BYTES,
    RUN_BYTES,
    FullError,
    PostedFiles,
    recorded_bytes,
)
from turnwatch.posted.span_lines import Line, without_content


class Encoding(Protocol):
    def request(self, body: bytes) -> Any:
        """In the shape of OTLP's JSON. Raises ValueError."""

    def response(self, rejected: int, why: str) -> bytes: ...

    def failure(self, why: str) -> bytes:
        """A google.rpc.Status."""


class Json:
    def request(self, body: bytes) -> Any:
        return parse(body) if body else {}

    def response(self, rejected: int, why: str) -> bytes:
        partial = {"partialSuccess": {"rejectedSpans": str(rejected), "errorMessage": why}}
        return msgspec.json.encode(partial if rejected else {})

    def failure(self, why: str) -> bytes:
        return msgspec.json.encode({"message": why})


class Protobuf:
    def request(self, body: bytes) -> Any:
        from google.protobuf.json_format import MessageToDict
        from google.protobuf.message import DecodeError
        from opentelemetry.proto.collector.trace.v1 import trace_service_pb2

        try:
            message = trace_service_pb2.ExportTraceServiceRequest.FromString(body)
        except DecodeError:
            raise ValueError("not an ExportTraceServiceRequest") from None
        request = MessageToDict(message, use_integers_for_enums=True)
        for resource in request.get("resourceSpans", ()):
            for scope in resource.get("scopeSpans", ()):
                for span in scope.get("spans", ()):
                    for each in (span, *span.get("links", ())):
                        _ids_to_hex(each)
        return request

    def response(self, rejected: int, why: str) -> bytes:
        from opentelemetry.proto.collector.trace.v1 import trace_service_pb2

        response = trace_service_pb2.ExportTraceServiceResponse()
        if rejected:
            response.partial_success.rejected_spans = rejected
            response.partial_success.error_message = why
        return bytes(response.SerializeToString())

    def failure(self, why: str) -> bytes:
        from google.rpc.status_pb2 import Status

        return bytes(Status(message=why).SerializeToString())


ENCODINGS: dict[str, Encoding] = {"application/json": Json(), "application/x-protobuf": Protobuf()}


def _ids_to_hex(span: dict[str, Any]) -> None:
    """Here alone OTLP's JSON differs from protobuf's own, which has base64."""
    for name in span.keys() & {"traceId", "spanId", "parentSpanId"}:
        span[name] = base64.b64decode(span[name]).hex()


FOLDER = "spans"
MAX_SPANS = 10_000  # in a request
MAX_HELD_BYTES = 4 * 2**20


class TakenSpans(NamedTuple):
    paths: list[Path]
    rejected: int
    why: str


class TooManySpansError(Exception):
    pass


class Inbox:
    def __init__(self, state: Path, role: str) -> None:
        # `run` can stop its child for these spans, so only that child may send them.
        self.key = secrets.token_urlsafe(18) if role == "run" else ""
        self.lost: str | None = None  # why spans were refused that will not be sent again
        self.files = PostedFiles(state, f"{FOLDER}/{role}")
        # Spans of traces that show no agent yet. Most never will, and are not kept.
        self._held: dict[str, bytes] = {}
        self._held_bytes = 0
        self._lock = threading.Lock()

    def take(self, lines: Iterable[Line | None]) -> TakenSpans:
        """It may be slow. Raises StoreError if the whole folder is at its limit."""
        traces: defaultdict[str, list[Line]] = defaultdict(list)
        rejected, why, size = 0, "", 0
        for number, line in enumerate(lines, 1):
            size += len(line.data) if line else 0  # each line repeats the resource
            if number > MAX_SPANS or size > self.files.MAX_FILE_BYTES:
                raise TooManySpansError(f"a request may have {MAX_SPANS:,} spans, of 100 MB in all")
            if line:
                traces[line.trace].append(line)
            else:
                rejected, why = (
                    rejected + 1,
                    "a span needs its ids in hex, and its times in nanoseconds",
                )
        paths = []
        with self._lock:
            for trace, spans in traces.items():
                try:
                    paths += self._keep(trace, spans)
                except FullError as error:
                    rejected, why = rejected + len(spans), str(error)
        return TakenSpans(paths, rejected, why)

    def _keep(self, trace: str, spans: list[Line]) -> list[Path]:
        path, held = self.files.folder / f"{trace}.jsonl", self._held.pop(trace, b"")
        self._held_bytes -= len(held)
        data = held + b"".join(span.data for span in spans)
        if any(span.is_an_agents for span in spans) or path.exists():
            limit = self.files.MAX_FILE_BYTES
            try:
                self._append(path, data, limit)
            except FullError:  # its tokens must still count
                self._append(path, b"".join(map(without_content, data.splitlines())), 2 * limit)
            return [path]
        self._held[trace] = data
        self._held_bytes += len(data)
        while self._held_bytes > MAX_HELD_BYTES:
            self._held_bytes -= len(self._held.pop(next(iter(self._held))))
        return []

    def _append(self, path: Path, data: bytes, limit: int) -> None:
        # A span may tell more once its parent has come, so each has a least charge.
        least = len(data) + data.count(b"\n") * (ENTRY_BYTES + LOOK_BYTES)
        recorded = max(least, recorded_bytes(otlp.FORMAT, data, run_bytes=0).total())
        # Read alone, every batch would seem to start a run.
        self.files.append(path, data, recorded + RUN_BYTES * (not path.exists()), limit)
