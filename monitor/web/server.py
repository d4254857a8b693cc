"""Serving HTTP beside the watch."""

import os
import secrets
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import NamedTuple

import anyio
import uvicorn

from monitor.core.errors import UsageError
from monitor.sidecar.app import Sidecar
from monitor.sidecar.presence import Presence, announced
from monitor.web.routes import build_app

_EVERYWHERE = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Site(NamedTuple):
    url: str
    link: str  # to the page, with the token unless the user supplied that


def listen_on(address: str) -> socket.socket:
    host, _, port = address.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise UsageError(f"--listen takes HOST:PORT, not {address!r}")
    host = host.strip("[]") or "127.0.0.1"
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, int(port)), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise UsageError(f"cannot listen on {address}: {cause}; choose another --listen") from None


@asynccontextmanager
async def serving(sidecar: Sidecar, listener: socket.socket) -> AsyncIterator[Site]:
    """Serve for as long as the block lasts."""
    host, port = listener.getsockname()[:2]
    host = _EVERYWHERE.get(host, host)
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    supplied = os.environ.get("TURNWATCH_TOKEN")
    token = supplied or secrets.token_urlsafe(24)
    context = sidecar.context
    context.alerts.url = os.environ.get("TURNWATCH_PUBLIC_URL", url).rstrip("/")
    presence = Presence(
        role=context.settings.role, pid=os.getpid(), url=url, token=None if supplied else token
    )
    config = uvicorn.Config(
        build_app(sidecar, token),
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=2,
    )
    server = _Server(config)
    with announced(context.store.folder, presence):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(server.serve, [listener])
            try:
                yield Site(url, f"{url}/" if supplied else f"{url}/?token={token}")
            finally:
                server.should_exit = True


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they belong to the command
