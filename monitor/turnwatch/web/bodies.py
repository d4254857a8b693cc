"""Reads the bodies of requests within a size limit, and writes JSON responses."""

import zlib
from contextlib import suppress
from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from turnwatch.core.formats.parsing import parse
from turnwatch.web.page import PRIVATE

MAX_BODY = 16 * 2**20
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


async def read_body(request: Request) -> bytes:
    stated = request.headers.get("content-length", "")
    _check_size(int(stated) if stated.isdecimal() else 0)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        _check_size(len(body))
    return bytes(body)


def inflated(body: bytes, content_encoding: str) -> bytes:
    packing = content_encoding.strip().lower()
    if packing in ("", "identity"):
        return body
    if packing not in ("gzip", "deflate"):
        raise HTTPException(415, "the body may be compressed with gzip or deflate only")
    unpacker = zlib.decompressobj(_GZIP_OR_ZLIB)
    with suppress(zlib.error):
        body = unpacker.decompress(body, MAX_BODY + 1)
    _check_size(len(body))
    if not unpacker.eof or unpacker.unused_data:
        raise HTTPException(400, f"the body's {packing} data is damaged")
    return body


def _check_size(size: int) -> None:
    if size > MAX_BODY:
        raise HTTPException(413, f"the body is larger than {MAX_BODY // 2**20} MB")


async def read_json(request: Request) -> Any:
    """Parses the body, and returns None if it is empty."""
    body = await read_body(request)
    try:
        return parse(body) if body else None
    except ValueError as error:
        raise HTTPException(400, f"the body is {error}") from None


def as_json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, PRIVATE, "application/json")
