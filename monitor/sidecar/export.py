"""Pods vanish: at shutdown, the signed ledger and the runs' signals go to a folder or a URL."""

import os
import re
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from urllib.parse import urlsplit, urlunsplit

import structlog

from monitor.core.errors import TurnwatchError, UsageError
from monitor.files.drafts import write_whole
from monitor.ledger import checkpoints
from monitor.offline.calibration import exports
from monitor.sidecar.notices import identity
from monitor.store.store import Store

log = structlog.get_logger()

ATTEMPTS = 3
TIMEOUT_SECONDS = 5
_WEB = ("http://", "https://")

Lines = Callable[[], Iterable[bytes]]


def check_destination(destination: str) -> None:
    """At shutdown it is too late to learn that the folder cannot be written."""
    if destination.startswith(_WEB):
        return
    if "://" in destination:
        raise UsageError("--export takes a folder, or an http or https URL")
    try:
        Path(destination).expanduser().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=Path(destination).expanduser()).close()
    except OSError as error:
        raise UsageError(f"--export {destination}: {error.strerror}") from None


def export(store: Store, destination: str) -> None:
    where = identity()
    name = re.sub(r"[^\w.-]", "_", where.get("pod", where["host"]))
    stem = f"{name}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.getpid()}"

    def signals() -> Iterable[bytes]:
        return exports.export_lines(store.runs.traces(), where, store.runs.outcomes())

    files: dict[str, Lines] = {
        f"{stem}.ledger.jsonl": lambda: checkpoints.export_lines(store),
        f"{stem}{exports.SUFFIX}": signals,
    }
    send = _upload if destination.startswith(_WEB) else _save
    for file, lines in files.items():
        try:
            send(destination, file, lines)
        except (OSError, TurnwatchError) as error:
            log.error("export failed; the state folder still holds it", file=file, cause=error)
        else:
            log.info("exported", file=file)


def _save(folder: str, name: str, lines: Lines) -> None:
    path = Path(folder, name).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, lines())


def _upload(base: str, name: str, lines: Lines) -> None:
    import httpx

    parts = urlsplit(base)
    url = urlunsplit(parts._replace(path=f"{parts.path.rstrip('/')}/{name}"))
    headers = {"content-type": "application/jsonl"}
    if token := os.environ.get("TURNWATCH_EXPORT_TOKEN"):
        headers["authorization"] = f"Bearer {token}"
    # Through a file, since object stores want the length first.
    with tempfile.TemporaryFile() as body:
        body.writelines(lines())
        for _ in range(ATTEMPTS):
            body.seek(0)
            try:
                reply = httpx.put(url, content=body, headers=headers, timeout=TIMEOUT_SECONDS)
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                cause = type(error).__name__  # its text may hold the URL, which may be a secret
                continue
            if reply.is_success:
                return
            cause = f"the server answered {reply.status_code}"
    raise OSError(cause)
