"""What an alert says: where the run is, what it did, and what to do about it."""

import os
import shlex
import socket
import time
from typing import Any

from monitor.alerts.alert import Alert, iso
from monitor.sidecar.settings import Settings
from monitor.sidecar.tracked import Tracked

IDENTITY_VARIABLES = {
    name: f"TURNWATCH_{name.upper()}" for name in ("pod", "namespace", "job", "task")
}


def identity() -> dict[str, str]:
    """Where this sidecar runs."""
    named = {name: os.environ.get(variable, "") for name, variable in IDENTITY_VARIABLES.items()}
    return {"host": socket.gethostname()} | {name: value for name, value in named.items() if value}


class Alerts:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._identity = identity()
        self.url: str | None = None  # of the page, without its token

    def general(
        self, id: str, type: str, tier: int, subject: str, summary: str, data: dict[str, Any]
    ) -> Alert:
        return Alert(id, type, time.time(), tier, subject, summary, self._identity | data)

    def about(
        self, tracked: Tracked, id: str, type: str, tier: int, summary: str, data: dict[str, Any]
    ) -> Alert:
        run = tracked.run
        where = {
            "path": tracked.shown_path,
            "run": run.id,
            "turn": run.turn,
            "format": run.facts.format,
            "folder": run.facts.cwd,
            "policy": run.policy.name,
            "deadline": run.ladder.deadline and iso(run.ladder.deadline),
            "spare": self._spare_command(run.id),
            "url": self.url and f"{self.url}/#{run.id}",
        }
        return self.general(id, type, tier, run.id, summary, where | data | {"tier": tier})

    def resolved(self, tracked: Tracked, id: str, why: str) -> Alert:
        run = tracked.run.id
        data = {"run": run, "path": tracked.shown_path}
        return Alert(id, "run.resolved", time.time(), 2, run, f"Run {run} {why}.", data, True)

    def _spare_command(self, run: str) -> str:
        words = ["turnwatch", "spare", run]
        if self._settings.state:
            words += ["--state", str(self._settings.state.absolute())]
        if pod := self._identity.get("pod"):
            namespace = self._identity.get("namespace", "default")
            words = ["kubectl", "exec", "-n", namespace, pod, "-c", "turnwatch", "--", *words]
        return shlex.join(words)
