"""Listens on an address and serves HTTP while a sidecar or a collector runs."""

import ipaddress
import os
import secrets
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from urllib.parse import urlsplit

import anyio
import uvicorn
from starlette.applications import Starlette

from turnwatch.core.errors import UsageError
from turnwatch.sidecar.service import Service
from turnwatch.store.sidecars import Address, announced
from turnwatch.web.guard import POST_VARIABLE
from turnwatch.web.routes import build_app

_EVERYWHERE = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Site:
    """Where a sidecar listens, with the operator's token and the one that agents may hold."""

    def __init__(self, listener: socket.socket) -> None:
        self.listener = listener
        self.url = url_of(listener)
        supplied = os.environ.get("TURNWATCH_TOKEN", "").strip()
        self.token = supplied or secrets.token_urlsafe(24)
        self.shown_token = (
            None if supplied else self.token
        )  # a supplied one is never saved or logged
        self.post_token = os.environ.get(POST_VARIABLE, "").strip() or secrets.token_urlsafe(24)
        if self.post_token == self.token:
            raise UsageError(
                f"TURNWATCH_TOKEN and {POST_VARIABLE} must differ, or any agent could give orders"
            )

    def post_variables(self) -> dict[str, str]:
        """Gives the variables that a child's hooks and tasks need in order to post to `url`."""
        if ipaddress.ip_address(urlsplit(self.url).hostname or "").is_loopback:
            return {}
        return {POST_VARIABLE: self.post_token}


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = _EVERYWHERE.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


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
async def serving(service: Service, site: Site) -> AsyncIterator[None]:
    """Serve for as long as the block lasts."""
    address = Address(role=service.owner, pid=os.getpid(), url=site.url, token=site.shown_token)
    with announced(service.folder, address):
        async with served(build_app(service, site.token, site.post_token), site.listener):
            yield


@asynccontextmanager
async def served(
    app: Starlette, listener: socket.socket, idle_seconds: int = 5
) -> AsyncIterator[None]:
    config = uvicorn.Config(
        app,
        timeout_keep_alive=idle_seconds,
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
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(server.serve, [listener])
        try:
            yield
        finally:
            server.should_exit = True


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the command handles signals, so uvicorn must not
