"""Hard caps: the user's own orders, outside any false-positive budget."""

import re
import time

import anyio
from msgspec import Struct

from monitor.core.errors import UsageError
from monitor.core.findings import digest
from monitor.processes.system import Process
from monitor.sidecar.app import Sidecar
from monitor.sidecar.tracked import Tracked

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


async def hold_to(caps: Caps, sidecar: Sidecar, child: Process, reasons: list[str]) -> None:
    """Wait until a cap is passed, then stop the child, adding why to `reasons`."""
    started = time.monotonic()
    while not (passed := _passed(caps, sidecar, time.monotonic() - started)):  # noqa: ASYNC110
        await anyio.sleep(0.05)
    rule, reason = passed
    context = sidecar.context
    tracked = latest_root(sidecar)
    enforce = context.settings.enforce
    name = tracked.run.id if tracked else digest(child.pid, child.started)[:16]
    sidecar.recorder.capped(name, tracked, rule, reason)
    while not context.journal.commit():  # noqa: ASYNC110 (recorded, then done)
        await anyio.sleep(1)
    if enforce:
        reasons.append(reason)
        await sidecar.enforcer.stop_capped(name, tracked, child, rule)


def latest_root(sidecar: Sidecar) -> Tracked | None:
    live = [t for t in sidecar.context.runs.values() if t.live_at and not t.run.facts.agent]
    return max(live, key=lambda tracked: tracked.live_at or 0, default=None)


def _passed(caps: Caps, sidecar: Sidecar, seconds: float) -> tuple[str, str] | None:
    if caps.seconds and seconds > caps.seconds:
        return "max_time", f"it ran for longer than --max-time, {caps.seconds:g} s"
    tracked = latest_root(sidecar)
    if tracked is None or tracked.run.over:
        return None
    for name, cap in (("turns", caps.turns), ("tokens", caps.tokens)):
        spent = max((each[name] for each in sidecar.context.spent.values()), default=0)
        if cap and spent > cap:
            return f"max_{name}", f"it used {spent:,} {name}, and --max-{name} is {cap:,}"
    return None
