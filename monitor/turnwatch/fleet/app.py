"""A collector put together: its routes, and what it does from time to time. The collector's two tokens: the operator's, and the one that all sidecars share."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import anyio
import structlog
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from turnwatch.core.errors import StoreError, UsageError
from turnwatch.fleet.budget import CHECK_SECONDS, check_budgets
from turnwatch.fleet.commands import command_routes
from turnwatch.fleet.database import FleetDatabase, now
from turnwatch.fleet.metrics import FleetMetrics
from turnwatch.fleet.retention import prune
from turnwatch.fleet.sidecar_routes import Batches, sidecar_routes
from turnwatch.fleet.source import FleetSource
from turnwatch.store.store import clear_file_errors
from turnwatch.uplink.client import TOKEN_VARIABLE, kept_secret
from turnwatch.web.routes import page_app

OPERATOR_VARIABLE = "TURNWATCH_TOKEN"


class Token(NamedTuple):
    value: str
    file: Path | None  # where one that was made here is kept; the user's own is on no disk or log


def tokens(file: Path | None) -> tuple[Token, Token]:
    """The operator's and the sidecars'. `file` is SQLite's, beside which missing ones are kept."""
    operator = _token(OPERATOR_VARIABLE, file, "operator-token")
    sidecars = _token(TOKEN_VARIABLE, file, "sidecar-token")
    if operator.value == sidecars.value:
        raise UsageError(
            f"{OPERATOR_VARIABLE} and {TOKEN_VARIABLE} must differ, or any pod could give orders"
        )
    return operator, sidecars


def _token(variable: str, file: Path | None, suffix: str) -> Token:
    if given := os.environ.get(variable, "").strip():
        if not (given.isascii() and given.isprintable()):
            raise UsageError(f"{variable} must be printable ASCII, to fit in a header")
        return Token(given, None)
    if file is None:
        raise UsageError(f"with PostgreSQL, set {variable} to the same secret for every replica")
    path = file.with_name(f"{file.name}.{suffix}")
    with clear_file_errors(file.parent):
        if not (kept := kept_secret(path)):
            raise UsageError(f"{path} is empty: remove it, and a new token is made")
    return Token(kept, path)


log = structlog.get_logger()

Chore = Callable[[], Awaitable[object]]


@asynccontextmanager
async def collecting(
    database: FleetDatabase, *, token: str, sidecar_token: str, keep: float
) -> AsyncIterator[Starlette]:
    batches = Batches(database)

    async def health(_: Request) -> Response:
        try:
            await database.read(now)
        except StoreError:  # its text names hosts and users, and this route has no token
            return PlainTextResponse("the database does not answer\n", 503)
        return PlainTextResponse("ok\n")

    source = FleetSource(database)
    # `private(token, path, handler, method)` of web.routes makes one for the operator.
    routes = [
        *sidecar_routes(database, batches, sidecar_token),
        *command_routes(database, token),
        Route("/healthz", health),
        Route("/metrics", FleetMetrics(database).serve),
    ]
    # Each with the seconds between two rounds. Every replica does them all.
    chores: list[tuple[float, Chore]] = [
        (min(60, keep), lambda: prune(database, keep)),
        (CHECK_SECONDS, partial(check_budgets, database, {})),
    ]
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(batches.run)
        for seconds, chore in chores:
            tasks.start_soon(_repeat, seconds, chore)
        yield page_app(source, token, routes)
        tasks.cancel_scope.cancel()


async def _repeat(seconds: float, chore: Chore) -> None:
    while True:
        try:
            await chore()
        except StoreError as error:
            log.warning("a chore waits for its next round", cause=error)
        except Exception:
            log.exception("internal error")
        await anyio.sleep(seconds)
