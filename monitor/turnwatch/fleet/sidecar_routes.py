"""The routes for sidecars. Their token opens nothing else. Gathers the syncs that arrive together, since one transaction costs as much as many syncs."""

from dataclasses import dataclass, field
from hashlib import sha256
from typing import TypeVar

import anyio
import msgspec
import structlog
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from turnwatch.core import fleet
from turnwatch.core.errors import StoreError
from turnwatch.core.fleet import Sync, Synced
from turnwatch.core.text import one_line
from turnwatch.fleet.database import FleetDatabase
from turnwatch.fleet.ingest import ingest
from turnwatch.fleet.policies import grant
from turnwatch.web.bodies import as_json, read_body
from turnwatch.web.guard import has_token

log = structlog.get_logger()

GATHER_SECONDS = 0.05
MAX_ITEMS = 150  # in a batch of several syncs: in SQLite, a grant waits for it
MAX_WAITING_BYTES = 128 * 2**20


@dataclass
class _QueuedSync:
    sidecar: str
    sync: Sync
    size: int
    done: anyio.Event = field(default_factory=anyio.Event)
    answer: Synced | None = None
    failure: str = ""


class Batches:
    def __init__(self, database: FleetDatabase) -> None:
        self._database = database
        self._waiting: list[_QueuedSync] = []
        self._bytes = 0
        self._arrived = anyio.Event()

    async def store(self, sidecar: str, sync: Sync, size: int) -> Synced:
        """Returns once it is committed. Raises StoreError."""
        if self._bytes + size > MAX_WAITING_BYTES:
            raise StoreError("the collector is behind, and takes this later")
        self._waiting.append(waiting := _QueuedSync(sidecar, sync, size))
        self._bytes += size
        self._arrived.set()
        await waiting.done.wait()
        if waiting.answer is None:
            raise StoreError(waiting.failure)
        return waiting.answer

    async def run(self) -> None:
        is_behind = False
        while True:
            if not self._waiting:
                self._arrived = anyio.Event()
                await self._arrived.wait()
            if not is_behind:
                await anyio.sleep(GATHER_SECONDS)
            batch = self._next()
            is_behind = bool(self._waiting)
            await self._commit(batch)

    def _next(self) -> list[_QueuedSync]:
        """No sidecar is in it twice."""
        batch: dict[str, _QueuedSync] = {}
        left, items = [], 0
        for each in self._waiting:
            if items >= MAX_ITEMS or each.sidecar in batch:
                left.append(each)
            else:
                batch[each.sidecar] = each
                sync = each.sync
                items += (
                    1 + len(sync.entries) + len(sync.runs) + len(sync.looks) + len(sync.responses)
                )
        self._waiting = left
        return list(batch.values())

    async def _commit(self, batch: list[_QueuedSync]) -> None:
        syncs = {each.sidecar: each.sync for each in batch}
        answers, failure = {}, "the collector cannot store this sync; its log says why"
        try:
            answers = await self._database.write(lambda connection: ingest(connection, syncs))
        except StoreError as error:
            failure = str(error)
        except Exception:
            if len(batch) > 1:  # only the one that causes it is to fail
                for each in batch:
                    await self._commit([each])
                return
            log.exception("internal error", pod=batch[0].sync.identity.get("pod"))
        for each in batch:
            each.answer, each.failure = answers.get(each.sidecar), failure
            self._bytes -= each.size
            each.done.set()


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
