"""Lets commands find the running sidecars, and keeps a second `watch` out of a state folder."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from turnwatch.core.errors import StoreError


class Address(Struct, frozen=True, kw_only=True):
    version: int = 1
    role: Literal["watch", "run"]
    pid: int
    url: str
    token: str | None  # None where the user supplied it, so that it is on no disk


@contextmanager
def sole_watcher(folder: Path) -> Iterator[None]:
    with (folder / "watch.lock").open("a+") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.seek(0)
            raise StoreError(
                f"another `turnwatch watch` (pid {lock.read() or '?'}) is already using the state "
                f"folder {folder}: stop it, or give this one its own --state"
            ) from None
        lock.truncate(0)
        lock.write(str(os.getpid()))
        lock.flush()
        yield


@contextmanager
def announced(folder: Path, address: Address) -> Iterator[None]:
    """Publishes a sidecar's address in a file, whose lock shows that the sidecar is alive."""
    (folder / "sidecars").mkdir(mode=0o700, exist_ok=True)
    path = folder / "sidecars" / f"{address.pid}.json"
    draft = path.with_suffix(".new")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(msgspec.json.encode(address))
        file.flush()
        draft.replace(path)
        running(folder)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def running(folder: Path) -> list[Address]:
    """Returns the sidecars that use this state folder now, and removes the files of dead ones."""
    found = []
    for path in sorted(folder.glob("sidecars/*.json")):
        with suppress(OSError, ValueError), path.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                found.append(msgspec.json.decode(file.read(), type=Address))
            else:
                path.unlink()
    return found
