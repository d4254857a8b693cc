"""Receives spans by OTLP over HTTP, and answers as its specification asks."""

import hmac

import anyio
import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from turnwatch.core.errors import StoreError
from turnwatch.core.text import one_line
from turnwatch.posted.encodings import ENCODINGS, Encoding
from turnwatch.posted.spans import TooManySpansError
from turnwatch.sidecar.service import Service
from turnwatch.web.bodies import inflated, read_body
from turnwatch.web.guard import PostGuard, allowed_hosts, check_site

MAX_WAITING = 8  # requests, each of which holds its body in memory
READ_SECONDS = 10
RETRY_SECONDS = 2
NEVER_SENT_AGAIN = (400, 413, 415)


class Traces:
    def __init__(self, service: Service, guard: PostGuard) -> None:
        self._guard = guard
        self._service = service
        self._hosts = allowed_hosts()
        self._waiting = 0
        self._decoding = anyio.CapacityLimiter(1)

    async def export(self, request: Request) -> Response:
        media = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if not (is_known := media in ENCODINGS):
            media = "application/json"
        encoding = ENCODINGS[media]
        try:
            self._admit(request)
            if not is_known:
                raise HTTPException(415, f"send {' or '.join(ENCODINGS)}")
            return Response(await self._take(request, encoding), media_type=media)
        except HTTPException as refusal:
            if refusal.status_code in NEVER_SENT_AGAIN:
                self._service.note_lost_spans(refusal.detail)
            headers = {"retry-after": str(RETRY_SECONDS)} if refusal.status_code == 503 else {}
            body = encoding.failure(one_line(refusal.detail, 500))
            return Response(body, refusal.status_code, headers, media)

    def _admit(self, request: Request) -> None:
        check_site(request, self._hosts)
        key = request.path_params.get("key", "").encode(errors="replace")
        if not hmac.compare_digest(key, self._service.spans_key.encode()):
            raise HTTPException(403, "`turnwatch run` takes spans from its child alone, by --otlp")
        if not key:  # the key is a token already, and only the child of `run` has it
            self._guard.check(request)
        if self._waiting >= MAX_WAITING or self._service.is_overloaded:
            raise HTTPException(503, "the sidecar is busy")

    async def _take(self, request: Request, encoding: Encoding) -> bytes:
        self._waiting += 1
        try:
            with anyio.fail_after(READ_SECONDS):
                body = await read_body(request)
            packing = request.headers.get("content-encoding", "")
            async with self._decoding:
                spans = await anyio.to_thread.run_sync(
                    lambda: encoding.request(inflated(body, packing))
                )
                taken = await self._service.take_spans(spans)
        except TimeoutError:  # exporters retry 503, but not 408
            raise HTTPException(503, f"the body took more than {READ_SECONDS} seconds") from None
        except TooManySpansError as error:
            raise HTTPException(413, str(error)) from None
        except (ValueError, msgspec.ValidationError, RecursionError) as error:
            raise HTTPException(400, f"the body is no OTLP request: {error}") from None
        except (StoreError, OSError) as error:  # it outlasts an exporter's few retries
            self._service.note_lost_spans(str(error))
            raise HTTPException(503, str(error)) from None
        finally:
            self._waiting -= 1
        if taken.rejected:
            self._service.note_lost_spans(taken.why)
        return encoding.response(taken.rejected, taken.why)
