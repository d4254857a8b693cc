"""Pods vanish: at shutdown, the signed ledger and the runs' signals go to a folder or a URL. Putting an export's files at a URL, within the time that a shutdown has."""

import os
import re
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import IO
from urllib.parse import parse_qs, urlsplit, urlunsplit

import structlog

from turnwatch import network
from turnwatch.alerts.notices import identity
from turnwatch.alerts.receivers.http import retry_after
from turnwatch.calibration import exports
from turnwatch.core.errors import TurnwatchError, UsageError
from turnwatch.files.writing import make_private_folder, write_private
from turnwatch.ledger import checkpoints
from turnwatch.store.store import Store

RETRY_SECONDS = 20  # for all files; a pod's grace period is 90
TIMEOUT_SECONDS = 5
# In the query of a URL that S3 or Google Cloud Storage signed for one object.
_PRESIGNED = {"x-amz-signature", "x-goog-signature", "awsaccesskeyid", "googleaccessid"}


class Bucket:
    def __init__(self, url: str) -> None:
        self._url = url
        # A pause that one file is asked for holds for the next.
        self._quiet_until = time.monotonic()
        self._deadline = self._quiet_until + RETRY_SECONDS
        self._cause = ""
        query = parse_qs(urlsplit(url).query.lower())
        self.takes_one_file = not _PRESIGNED.isdisjoint(query) or query.get("sr") == ["b"]
        # Azure requires this one. Any other would spoil a signature that was made without it.
        self._headers = {"x-ms-blob-type": "BlockBlob"} if "sig" in query else {}
        if not self.takes_one_file:
            self._headers["content-type"] = "application/jsonl"
            if token := os.environ.get("TURNWATCH_EXPORT_TOKEN"):
                self._headers["authorization"] = f"Bearer {token}"

    def put(self, name: str, content: Iterable[bytes]) -> None:
        parts = urlsplit(self._url)
        below = urlunsplit(parts._replace(path=f"{parts.path.rstrip('/')}/{name}"))
        # Through a file, since object stores want the length first.
        with tempfile.TemporaryFile() as body:
            body.writelines(content)
            self._send(self._url if self.takes_one_file else below, body)

    def _send(self, url: str, body: IO[bytes]) -> None:
        for attempt in count():
            if self._quiet_until > self._deadline:
                break
            time.sleep(max(self._quiet_until - time.monotonic(), 0))
            body.seek(0)
            pause = 0.5 * 2**attempt
            try:
                with network.client(url, timeout=TIMEOUT_SECONDS) as http:
                    reply = http.put(url, content=body, headers=self._headers)
            except network.FAILURES as error:
                # Its text may hold the URL, which may be a secret.
                self._cause = type(error).__name__
            else:
                if reply.is_success:
                    return
                self._cause = f"the server answered {reply.status_code}"
                if not (reply.is_server_error or reply.status_code in (408, 429)):
                    break
                pause = max(pause, retry_after(reply.headers.get("retry-after", "")))
            self._quiet_until = time.monotonic() + pause
        raise OSError(self._cause)


log = structlog.get_logger()

_WEB = ("http://", "https://")

Lines = Callable[[], Iterable[bytes]]


def check_destination(destination: str) -> None:
    """At shutdown it is too late to learn that the folder cannot be written."""
    if destination.startswith(_WEB):
        from turnwatch import network

        network.client(destination).close()  # it refuses a URL or a proxy that cannot be used
        return
    if "://" in destination:
        raise UsageError("--export takes a folder, or an http or https URL")
    try:
        make_private_folder(Path(destination).expanduser())
        tempfile.TemporaryFile(dir=Path(destination).expanduser()).close()
    except OSError as error:
        raise UsageError(f"--export {destination}: {error.strerror}") from None


def export(store: Store, destination: str) -> bool:
    """Whether all of it arrived."""
    where = identity()
    name = re.sub(r"[^\w.-]", "_", where.get("pod", where["host"]))
    stem = f"{name}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.getpid()}"

    def signals() -> Iterable[bytes]:
        runs = store.runs
        return exports.export_lines(runs.traces(), where, runs.outcomes(), runs.times())

    files: dict[str, Lines] = {
        f"{stem}.ledger.jsonl": lambda: checkpoints.export_lines(store),
        f"{stem}{exports.SUFFIX}": signals,
    }
    send: Callable[[str, Iterable[bytes]], None] = partial(_save, destination)
    if destination.startswith(_WEB):
        bucket = Bucket(destination)
        send = bucket.put
        if bucket.takes_one_file:
            files = {f"{stem}.tar": partial(_archive, files)}
    is_whole = True
    for file, lines in files.items():
        try:
            send(file, lines())
        except (OSError, TurnwatchError) as error:
            log.error("export failed; the state folder still holds it", file=file, cause=error)
            is_whole = False
        else:
            log.info("exported", file=file)
    return is_whole


def _save(folder: str, name: str, lines: Iterable[bytes]) -> None:
    write_private(Path(folder, name).expanduser(), lines)


def _archive(files: dict[str, Lines]) -> Iterator[bytes]:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as packed:
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for name, lines in files.items():
                _save(folder, name, lines())
                archive.add(Path(folder, name), name)
        packed.seek(0)
        yield from packed
