"""JSON in and out."""

from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from monitor.core.formats.parsing import parse
from monitor.web.page import PRIVATE

MAX_BODY = 16 * 2**20


async def read_json(request: Request) -> Any:
    """None for an empty body."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY:
            raise HTTPException(413, f"the body is larger than {MAX_BODY // 2**20} MB")
    try:
        return parse(body) if body else None
    except ValueError as error:
        raise HTTPException(400, f"the body is {error}") from None


def as_json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, PRIVATE, "application/json")
