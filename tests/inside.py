"""A real sidecar in the test's own process, so that its tables can be counted."""

import faulthandler
from contextlib import asynccontextmanager

import anyio

from turnwatch.settings import Settings
from turnwatch.sidecar.app import Sidecar, opened


@asynccontextmanager
async def sidecar_inside(monkeypatch, state, *roots, role="watch"):
    # These two would outlast the test.
    monkeypatch.setattr(faulthandler, "enable", lambda file: file.close())
    monkeypatch.setattr("turnwatch.sidecar.app.tune_interpreter", lambda: None)
    monkeypatch.setattr("turnwatch.sidecar.app.DRAIN_SECONDS", 40)  # for a busy machine
    with opened(Settings(role=role, roots=roots, state=state)) as parts:
        sidecar = Sidecar(parts, "", None)
        async with sidecar.running():
            yield sidecar


async def until(condition, seconds=40):
    with anyio.fail_after(seconds):
        while not condition():  # noqa: ASYNC110
            await anyio.sleep(0.01)
