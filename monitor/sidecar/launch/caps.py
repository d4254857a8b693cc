"""Hard caps: the user's own orders, outside any false-positive budget."""

import re
import time
from collections import Counter

import anyio
from msgspec import Struct

from monitor.core.errors import UsageError
from monitor.core.formats.registry import FORMATS
from monitor.core.lifecycle.inputs import CapPassed, TimePassed
from monitor.core.lifecycle.state import State
from monitor.core.run import Run
from monitor.core.text import digest
from monitor.sidecar.launch.child import Child
from monitor.sidecar.reader import Reader
from monitor.sidecar.registry import Lineage, Registry

POLL_SECONDS = 0.05
EXIT_SECONDS = 5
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
    """Caps count all that the child does: every run, and every subagent."""

    def __init__(self, caps: Caps, registry: Registry, reader: Reader, child: Child) -> None:
        self._caps = caps
        self._registry = registry
        self._reader = reader
        self._child = child
        self._started = time.monotonic()

    async def run(self) -> None:
        self._started = time.monotonic()
        while True:
            if (cap := self._passed()) is None:
                await anyio.sleep(POLL_SECONDS)
                continue
            if cap.rule != "max_time":
                await self._let_it_finish()
            if (cap := self._passed()) is None:  # it was a fork's history
                continue
            if not self._report(cap).terms.enforce:
                return
            await anyio.sleep(RETRY_SECONDS)  # if the child outlives that, it is tried again

    async def finish(self) -> None:
        pass

    def _passed(self) -> CapPassed | None:
        caps = self._caps
        if caps.seconds and time.monotonic() - self._started > caps.seconds:
            return CapPassed("max_time", f"it ran for longer than --max-time, {caps.seconds:g} s")
        for name, cap in (("turns", caps.turns), ("tokens", caps.tokens)):
            if cap and (spent := self._spent(name)) > cap:
                reason = f"it used {spent:,} {name}, and --max-{name} is {cap:,}"
                return CapPassed(f"max_{name}", reason)
        return None

    def _spent(self, name: str) -> int:
        """Several agents add up, but one may write the same run in two formats."""
        by_agent: Counter[tuple[str, ...]] = Counter()
        for format, spent in self._reader.spent.items():
            programs = FORMATS[format].programs if format else ()
            by_agent[programs] = max(by_agent[programs], spent[name])
        return max(by_agent.pop((), 0), by_agent.total())

    async def _let_it_finish(self) -> None:
        """A final reply that passes the cap is paid for, and a stop now would only lose it."""
        turns = self._spent("turns")
        with anyio.move_on_after(EXIT_SECONDS):
            while self._spent("turns") == turns:
                live = [state.run for state in self._registry.states.values() if state.heard_at]
                if not all(run.over or run.may_have_replied for run in live):
                    return
                await anyio.sleep(POLL_SECONDS)

    def _report(self, cap: CapPassed) -> State:
        registry, state = self._registry, latest_root(self._registry)
        run = state.run.id if state else digest(self._child.pid, self._started)[:16]
        if state is None:  # an agent may pass a cap without having written a turn
            registry.meet(Lineage(run), Run(id=run, number=0, path="", format=""), None)
        registry.apply(run, cap)
        registry.apply(run, TimePassed())
        return registry.states[run]


def latest_root(registry: Registry) -> State | None:
    live = [s for s in registry.states.values() if s.heard_at and not s.run.subagent]
    return max(live, key=lambda state: (not state.run.closed, state.heard_at), default=None)
