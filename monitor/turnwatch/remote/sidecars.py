"""Asks running sidecars about their runs, and gives them orders."""

import getpass
import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from turnwatch import network
from turnwatch.core.errors import TurnwatchError, UsageError
from turnwatch.store.sidecars import running
from turnwatch.store.store import state_folder

WAIT_SECONDS = 30


class NotHeardError(TurnwatchError):
    """No running sidecar knows the run."""


def who(given: str | None) -> str:
    try:
        return given or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid {os.getuid()}"


def give(
    order: str, run: str, state: Path | None, url: str | None, **body: object
) -> dict[str, Any]:
    """Gives an order to every sidecar, since both `watch` and `run` may follow the same run."""
    folder = state_folder(state)
    tokens = {each.url: each.token for each in running(folder)}
    if not (addresses := [url.rstrip("/")] if url else list(tokens)):
        raise NotHeardError(f"no sidecar is running on the state folder {folder}")
    path = f"/api/runs/{quote(run, safe='')}/{order}"
    replies = [_send(address, path, tokens, body, WAIT_SECONDS) for address in addresses]
    status, answer = min(replies, key=lambda reply: (reply[0] == 404, reply[0]))
    if status != 200:
        raise (NotHeardError if status == 404 else TurnwatchError)(answer["error"])
    return dict(answer)


def ask(url: str, path: str, state: Path | None, seconds: float = WAIT_SECONDS) -> Any:
    address = url.rstrip("/")
    tokens = {each.url: each.token for each in running(state_folder(state))}
    status, answer = _send(address, path, tokens, None, seconds)
    if status != 200:
        raise TurnwatchError(answer["error"])
    return answer


def _send(
    address: str,
    path: str,
    tokens: dict[str, str | None],
    body: dict[str, object] | None,
    seconds: float,
) -> tuple[int, Any]:
    """Sends one request. `tokens` has those of the state folder's own sidecars, by address."""
    if not (token := tokens.get(address) or os.environ.get("TURNWATCH_TOKEN")):
        raise UsageError(f"TURNWATCH_TOKEN must hold the token for {address}")
    method, headers = "GET" if body is None else "POST", {"authorization": f"Bearer {token}"}
    try:
        with network.client(address, direct=address in tokens, timeout=seconds) as http:
            reply = http.request(method, address + path, json=body, headers=headers)
        if reply.status_code == 401:
            whose = f"the sidecar or collector at {address}"
            return 401, {"error": f"TURNWATCH_TOKEN is not the token of {whose}"}
        if reply.status_code == 200:
            return 200, reply.json()
        return reply.status_code, {"error": f"{address} refused it"} | reply.json()
    except (*network.FAILURES, ValueError, TypeError) as error:
        return 599, {"error": f"no sidecar answers at {address}, nor a collector: {error}"}
