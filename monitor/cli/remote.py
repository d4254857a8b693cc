"""Giving an order to the sidecars that are running."""

import getpass
import os
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import httpx
import typer

from monitor.core.errors import TurnwatchError, UsageError
from monitor.store.sidecars import running
from monitor.store.store import state_folder

RunName = Annotated[str, typer.Argument(metavar="RUN", help="Its id, or the start of it.")]
Url = Annotated[
    str | None,
    typer.Option(
        "--url",
        envvar="TURNWATCH_URL",
        help="A sidecar's address, used with TURNWATCH_TOKEN. Default: those of the state folder.",
    ),
]
By = Annotated[str | None, typer.Option("--by", help="Who asks, for the ledger. Default: you.")]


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
    """Every sidecar that follows the run hears it: `watch` and `run` can both do so."""
    folder = state_folder(state)
    tokens = {each.url: each.token for each in running(folder)}
    if url:
        tokens = {url.rstrip("/"): tokens.get(url.rstrip("/"))}
    if not tokens:
        raise NotHeardError(f"no sidecar is running on the state folder {folder}")
    path = f"/api/runs/{quote(run, safe='')}/{order}"
    replies = [_post(address, path, token, body) for address, token in tokens.items()]
    status, answer = min(replies, key=lambda reply: (reply[0] == 404, reply[0]))
    if status != 200:
        raise (NotHeardError if status == 404 else TurnwatchError)(answer["error"])
    return answer


def _post(
    address: str, path: str, token: str | None, body: dict[str, object]
) -> tuple[int, dict[str, Any]]:
    if not (token := token or os.environ.get("TURNWATCH_TOKEN")):
        raise UsageError(f"set TURNWATCH_TOKEN to the token of the sidecar at {address}")
    headers = {"authorization": f"Bearer {token}"}
    try:
        reply = httpx.post(address + path, json=body, headers=headers, timeout=30, trust_env=False)
        return reply.status_code, {"error": f"{address} refused it"} | reply.json()
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, TypeError) as error:
        return 599, {"error": f"no sidecar answers at {address}: {error}"}
