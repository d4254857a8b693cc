"""Hard caps: the user's own orders, outside any false-positive budget."""

import re
import time
from functools import partial

import anyio
from msgspec import Struct

from monitor.core.errors import UsageError
from monitor.core.lifecycle.inputs import CapPassed, TimePassed
from monitor.core.lifecycle.state import State
from monitor.core.run import Run
from monitor.core.text import digest
from monitor.sidecar.launch.child import Child
from monitor.sidecar.reader import Reader
from monitor.sidecar.registry import Lineage, Registry

RETRY_SECONDS = 30

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}


class Caps(Struct, frozen=True):
    turns: int | None = None
    tokens: int | None = None
    seconds: float | None = None

    def __bool__(self) -> bool:
        return self != Caps()


def parse_duration(text: str) -> float:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhd]?)", text.strip().lower())
    if not found or not float(found[1]):
        raise UsageError(
            f"--max-time takes seconds, or a time such as 90s, 30m or 2h, not {text!r}"
        )
    return float(found[1]) * _SECONDS[found[2]]


class CapKeeper:
    def __init__(self, caps: Caps, registry: Registry, reader: Reader, child: Child) -> None:
        self._hold = partial(hold_to, caps, registry, reader, child)

    async def run(self) -> None:
        await self._hold()

    async def finish(self) -> None:
        pass


async def hold_to(caps: Caps, registry: Registry, reader: Reader, child: Child) -> None:
    """Wait until a cap is passed, and tell the lifecycle; again, if the child outlives that."""
    started = time.monotonic()
    while True:
        state = latest_root(registry)
        if (cap := _passed(caps, state, reader, time.monotonic() - started)) is None:
            await anyio.sleep(0.05)
            continue
        run = state.run.id if state else digest(child.pid, started)[:16]
        if state is None:  # an agent may pass a cap without having written a turn
            registry.meet(Lineage(run), Run(id=run, number=0, path="", format=""), None)
        registry.apply(run, cap)
        registry.apply(run, TimePassed())
        if not registry.states[run].terms.enforce:
            return
        await anyio.sleep(RETRY_SECONDS)


def latest_root(registry: Registry) -> State | None:
    live = [s for s in registry.states.values() if s.heard_at and not s.run.subagent]
    return max(live, key=lambda state: (not state.run.closed, state.heard_at), default=None)


def _passed(caps: Caps, state: State | None, reader: Reader, seconds: float) -> CapPassed | None:
    if caps.seconds and seconds > caps.seconds:
        return CapPassed("max_time", f"it ran for longer than --max-time, {caps.seconds:g} s")
    if state is None or state.run.over:
        return None
    for name, cap in (("turns", caps.turns), ("tokens", caps.tokens)):
        spent = max((each[name] for each in reader.spent.values()), default=0)
        if cap and spent > cap:
            return CapPassed(
                f"max_{name}", f"it used {spent:,} {name}, and --max-{name} is {cap:,}"
            )
    return None
