"""Serves the routes for sidecars, which are all that their token opens."""

from hashlib import sha256
from typing import TypeVar

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from turnwatch.core import fleet
from turnwatch.core.text import one_line
from turnwatch.fleet.batches import Batches
from turnwatch.fleet.database import FleetDatabase
from turnwatch.fleet.grants import grant
from turnwatch.web.bodies import as_json, read_body
from turnwatch.web.guard import has_token

T = TypeVar("T")

SECRET_LENGTHS = range(16, 201)


def sidecar_routes(database: FleetDatabase, batches: Batches, token: str) -> list[Route]:
    async def sync(request: Request) -> Response:
        sidecar, body = _sidecar(request, token), await read_body(request)
        return as_json(await batches.store(sidecar, _decode(body, fleet.Sync), len(body)))

    async def ask(request: Request) -> Response:
        sidecar = _sidecar(request, token)
        asked = _decode(await read_body(request), fleet.GrantRequest)
        return as_json(await database.write(lambda connection: grant(connection, sidecar, asked)))

    return [
        Route(fleet.SYNC_PATH, sync, methods=["POST"]),
        Route(fleet.GRANT_PATH, ask, methods=["POST"]),
    ]


def _sidecar(request: Request, token: str) -> str:
    """Checks the request's token, and returns the id of the sidecar that sent it."""
    if not has_token(request, token):
        raise HTTPException(401, "send the collector's TURNWATCH_COLLECTOR_TOKEN, as a bearer")
    secret = request.headers.get(fleet.SECRET_HEADER, "")
    if len(secret) not in SECRET_LENGTHS:
        raise HTTPException(400, f"{fleet.SECRET_HEADER} needs a secret of 16 to 200 characters")
    return sha256(secret.encode()).hexdigest()


def _decode(body: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=kind)
    except (ValueError, RecursionError) as error:
        why = f"the body is no {kind.__name__} of version {fleet.VERSION}: {one_line(str(error))}"
        raise HTTPException(400, why) from None
