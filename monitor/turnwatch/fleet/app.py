"""Puts a collector together from its routes and its periodic chores."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

import anyio
import structlog
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from turnwatch.core.errors import StoreError
from turnwatch.fleet.batches import Batches
from turnwatch.fleet.budget import CHECK_SECONDS, check_budgets
from turnwatch.fleet.commands import command_routes
from turnwatch.fleet.database import FleetDatabase, now
from turnwatch.fleet.metrics import FleetMetrics
from turnwatch.fleet.retention import prune
from turnwatch.fleet.sidecar_routes import sidecar_routes
from turnwatch.fleet.source import FleetSource
from turnwatch.web.routes import page_app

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

    routes = [
        *sidecar_routes(database, batches, sidecar_token),
        *command_routes(database, token),
        Route("/healthz", health),
        Route("/metrics", FleetMetrics(database).serve),
    ]
    # Every replica does each chore, and then waits for so many seconds.
    chores: list[tuple[float, Chore]] = [
        (min(60, keep), lambda: prune(database, keep)),
        (CHECK_SECONDS, partial(check_budgets, database, {})),
    ]
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(batches.run)
        for seconds, chore in chores:
            tasks.start_soon(_repeat, seconds, chore)
        yield page_app(FleetSource(database), token, routes)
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
