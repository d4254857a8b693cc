"""Exports the signed ledger and the runs' signals to a folder or a URL at shutdown."""

import os
import re
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import structlog

from turnwatch import network
from turnwatch.alerts.notices import identity
from turnwatch.calibration import exports
from turnwatch.clock import Clock
from turnwatch.core.errors import TurnwatchError, UsageError
from turnwatch.files.writing import make_private_folder, write_private
from turnwatch.ledger import checkpoints
from turnwatch.store.store import Store
from turnwatch.upkeep.bucket import Bucket

log = structlog.get_logger()

_WEB = ("http://", "https://")

Lines = Callable[[], Iterable[bytes]]


def check_destination(destination: str) -> None:
    """Refuse an unusable destination at the start, since at shutdown it is too late."""
    if destination.startswith(_WEB):
        network.client(destination).close()  # This refuses a URL or a proxy that cannot be used.
        return
    if "://" in destination:
        raise UsageError("--export takes a folder, or an http or https URL")
    try:
        make_private_folder(Path(destination).expanduser())
        tempfile.TemporaryFile(dir=Path(destination).expanduser()).close()
    except OSError as error:
        raise UsageError(f"--export {destination}: {error.strerror}") from None


def export(store: Store, destination: str, clock: Clock) -> bool:
    """Write or upload the export, and return whether all of it arrived."""
    where = identity()
    name = re.sub(r"[^\w.-]", "_", where.get("pod", where["host"]))
    stem = f"{name}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(clock.now()))}-{os.getpid()}"

    def signals() -> Iterable[bytes]:
        runs = store.runs
        return exports.export_lines(runs.traces(), where, runs.outcomes(), runs.times())

    files: dict[str, Lines] = {
        f"{stem}.ledger.jsonl": lambda: checkpoints.export_lines(store),
        f"{stem}{exports.SUFFIX}": signals,
    }
    send: Callable[[str, Iterable[bytes]], None] = partial(_save, destination)
    if destination.startswith(_WEB):
        bucket = Bucket(destination, clock)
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
