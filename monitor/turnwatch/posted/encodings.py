"""Reads and writes OTLP's two encodings, JSON and protobuf. Protobuf loads at its first use."""

import base64
from typing import Any, Protocol

import msgspec

from turnwatch.core.formats.parsing import parse


class Encoding(Protocol):
    def request(self, body: bytes) -> Any:
        """Decode a body to the shape of OTLP's JSON, or raise ValueError."""

    def response(self, rejected: int, why: str) -> bytes: ...

    def failure(self, why: str) -> bytes:
        """Encode a google.rpc.Status."""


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
    """Turn a span's ids from protobuf's base64 to the hex that OTLP's JSON has."""
    for name in span.keys() & {"traceId", "spanId", "parentSpanId"}:
        span[name] = base64.b64decode(span[name]).hex()
