"""The link to the page. It holds the operator's token, so no log that is kept may have it."""

import shlex
import sys
from pathlib import Path
from typing import TextIO

from monitor.cli.logs import may_show_secrets
from monitor.cli.options import State, new_app
from monitor.cli.output import warn
from monitor.core.errors import TurnwatchError
from monitor.store.sidecars import running
from monitor.store.store import state_folder

app = new_app()


@app.command()
def link(state: State = None) -> None:
    """Print the link to the page of each running sidecar, with its token."""
    folder = state_folder(state)
    if not (sidecars := running(folder)):
        raise TurnwatchError(f"no sidecar is running on the state folder {folder}")
    for each in sidecars:
        print(page_link(each.url, each.token))
        if not each.token:
            warn(f"the page at {each.url} asks for the TURNWATCH_TOKEN that you gave its sidecar")


def page_link(url: str, token: str | None) -> str:
    return f"{url}/?token={token}" if token else f"{url}/"


def link_fields(
    url: str, token: str | None, source: str, stream: TextIO | None = None
) -> dict[str, str]:
    """What a log line says of the page: the whole link, or else the `source` of its token."""
    if token and not may_show_secrets(stream or sys.stderr):
        return {"link": page_link(url, None), "token_from": source}
    return {"link": page_link(url, token)}


def link_command(folder: Path) -> str:
    return shlex.join(["turnwatch", "link", "--state", str(folder)])
