"""Runs a real sidecar in the test's own process, with a clock that the test can advance."""

import faulthandler
from contextlib import asynccontextmanager, contextmanager, nullcontext

import anyio

from turnwatch.clock import Clock
from turnwatch.core.policy.schema import Caps
from turnwatch.launch.child import Child
from turnwatch.launch.spool import Spool
from turnwatch.launch.supervisor import Supervisor
from turnwatch.settings import Settings
from turnwatch.sidecar.app import Sidecar, opened
from turnwatch.sidecar.service import Service

ENFORCING = {"enforce": True, "uncalibrated": True}


class FastClock(Clock):
    """It runs like the system's clock, and can be advanced besides."""

    def __init__(self):
        self._ahead = 0
        self._advanced = anyio.Event()

    def now(self):
        return super().now() + self._ahead

    def monotonic(self):
        return super().monotonic() + self._ahead

    async def sleep(self, seconds):
        end = self.monotonic() + seconds
        await anyio.lowlevel.checkpoint()
        while (left := end - self.monotonic()) > 0:
            with anyio.move_on_after(left):
                await self._advanced.wait()

    async def advance(self, seconds):
        """Skip one second at a time, so that what falls due is done in its usual order."""
        for _ in range(seconds):
            self._ahead += 1
            advanced, self._advanced = self._advanced, anyio.Event()
            advanced.set()
            await anyio.sleep(0.02)


@asynccontextmanager
async def sidecar_inside(monkeypatch, state, *roots, role="watch", **options):
    """Give a running sidecar. The options are fields of `Settings`."""
    with _sidecar(monkeypatch, Settings(role=role, roots=roots, state=state, **options)) as sidecar:
        async with sidecar.running():
            yield sidecar


async def run_inside(monkeypatch, state, command, meanwhile, *roots, caps=None, **options):
    """Do as `turnwatch run`, and await `meanwhile(sidecar, child)` once the child has started.

    Return the exit status and the closing lines.
    """
    # The test's process has other children, which are not this child's orphans.
    monkeypatch.setattr("turnwatch.launch.child.become_subreaper", lambda: None)
    monkeypatch.setattr(Child, "orphans", lambda _: [])
    options |= {"guessing": not roots, "capped": bool(caps)}
    settings = Settings(role="run", roots=roots, state=state, **options)

    async def act():
        await until(lambda: child.pid)
        await anyio.wait_all_tasks_blocked()
        await meanwhile(sidecar, child)

    with nullcontext() if roots else Spool() as spool:
        child = Child(list(map(str, command)), spool)
        with _sidecar(monkeypatch, settings, child) as sidecar:
            supervisor = Supervisor(child, sidecar, caps or Caps(), spool)
            try:
                with anyio.fail_after(60):
                    async with anyio.create_task_group() as tasks:
                        tasks.start_soon(act)
                        code, lines = await supervisor.run(sidecar.running(), {})
            finally:
                await child.end()
    return code, "\n".join(lines)


async def until(condition, seconds=40):
    """Wait until the condition gives a true value, and return that."""
    with anyio.fail_after(seconds):
        while not (result := condition()):  # noqa: ASYNC110
            await anyio.sleep(0.01)
    return result


async def metric(sidecar, name):
    await Service(sidecar).metrics()
    return sidecar.metrics.registry.get_sample_value(f"turnwatch_{name}")


@contextmanager
def _sidecar(monkeypatch, settings, named=None):
    """Give a sidecar that is not running yet. A fault of its own fails the test."""
    # These two would outlast the test.
    monkeypatch.setattr(faulthandler, "enable", lambda file: file.close())
    monkeypatch.setattr("turnwatch.sidecar.app.tune_interpreter", lambda: None)
    monkeypatch.setattr("turnwatch.sidecar.app.DRAIN_SECONDS", 40)  # The machine may be busy.
    with opened(settings, FastClock()) as resources:
        yield Sidecar(resources, "", named)
    faults = resources.metrics.registry.get_sample_value
    assert faults("turnwatch_errors_total", {"kind": "internal"}) == 0
