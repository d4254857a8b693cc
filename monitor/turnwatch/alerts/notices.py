"""Words each alert: where the run is, what it did, and what to do about it."""

import os
import shlex
import socket
from pathlib import Path
from typing import Any

from turnwatch.alerts.alert import Alert, iso
from turnwatch.clock import Clock
from turnwatch.core.account import caps
from turnwatch.core.account.bill import in_dollars
from turnwatch.core.lifecycle.effects import Resolve
from turnwatch.core.lifecycle.state import State
from turnwatch.core.records import Decision, Record, Stop
from turnwatch.core.run import Run

IDENTITY_VARIABLES = {
    name: f"TURNWATCH_{name.upper()}" for name in ("pod", "namespace", "job", "task")
}
_CONSEQUENCES = {
    "escalate": "needs a look",
    "dry-run": "would have been stopped",
    "stop": "is to be stopped",
}


def identity() -> dict[str, str]:
    """Return the host, pod, namespace, job and task in which this sidecar runs."""
    named = {name: os.environ.get(variable, "") for name, variable in IDENTITY_VARIABLES.items()}
    return {"host": socket.gethostname()} | {name: value for name, value in named.items() if value}


class Notices:
    def __init__(self, state: Path | None, url: str, clock: Clock) -> None:
        self._state = state
        self._clock = clock
        self._identity = identity()
        self._url = os.environ.get("TURNWATCH_PUBLIC_URL", url).rstrip("/")

    def general(
        self, id: str, type: str, tier: int, subject: str, summary: str, data: dict[str, Any]
    ) -> Alert:
        return Alert(id, type, self._clock.now(), tier, subject, summary, self._identity | data)

    def of(self, record: Record, state: State) -> Alert | None:
        """Return the alert that goes with a record of the lifecycle, if it has one."""
        match record:
            case Decision() if record.action in _CONSEQUENCES:
                type = "run.condemned" if record.tier == 3 else "run.escalated"
                when = f" at turn {record.turn}" if record.turn else ""
                says = f"{_CONSEQUENCES[record.action]}{when}: {record.reason}"
                return self._about(state, record.key, type, record.tier, says, record.members())
            case Stop(result="withheld", reason=why):
                data = {"action": "withheld", "held": why, "rule": "stop_withheld", "reason": why}
                says = f"is past Tier 3, but is not stopped: {why}"
                return self._about(state, record.key, "run.stop_withheld", 2, says, data)
            case Stop(result="failed", reason=why):
                data = {"rule": "stop_failed", "reason": why}
                says = f"could not be stopped: {why}"
                return self._about(state, record.key, "run.stop_failed", 3, says, data)
        return None

    def resolved(self, resolve: Resolve, run: Run) -> Alert:
        data = {"run": run.id, "path": run.path}
        summary = f"Run {run.id} {resolve.how}."
        return Alert(resolve.id, "run.resolved", self._clock.now(), 2, run.id, summary, data, True)

    def _about(
        self, state: State, id: str, type: str, tier: int, says: str, data: dict[str, Any]
    ) -> Alert:
        run = state.run
        is_about_cap = data["rule"] in (*caps.RULES, *caps.WARNINGS.values())
        capped = is_about_cap or (
            state.stop.order and state.stop.order.cap
        )  # Sparing lifts no cap.
        where = {
            "path": run.path or None,
            "run": run.id,
            "turn": run.turns,
            "cost": run.cost,
            "task": run.task or None,
            "format": run.format or None,
            "folder": run.cwd,
            "policy": run.policy,
            "deadline": state.stop.deadline and iso(state.stop.deadline),
            "spare": None if capped else self._spare_command(run.id),
            "url": f"{self._url}/#{run.id}",
        }
        summary = f"Run {run.id} {says}."
        if run.cost is not None:
            summary += f" It has cost {in_dollars(run.cost)}."
        return self.general(id, type, tier, run.id, summary, where | data | {"tier": tier})

    def _spare_command(self, run: str) -> str:
        words = ["turnwatch", "spare", run]
        if self._state:
            words += ["--state", str(self._state.absolute())]
        if pod := self._identity.get("pod"):
            namespace = self._identity.get("namespace", "default")
            words = ["kubectl", "exec", "-n", namespace, pod, "-c", "turnwatch", "--", *words]
        return shlex.join(words)
