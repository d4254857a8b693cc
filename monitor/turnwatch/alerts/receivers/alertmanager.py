"""Sends alerts to Prometheus Alertmanager, through its v2 API."""

from collections.abc import Sequence
from typing import Any

import httpx
import msgspec

from turnwatch.alerts.alert import Alert, iso
from turnwatch.alerts.receivers.base import Answer, shown
from turnwatch.alerts.receivers.http import HttpReceiver
from turnwatch.clock import Clock
from turnwatch.core.text import one_line

# An alert outlives its last sending by several repeats, so that a restart does not end it.
LAPSE_SECONDS = 240.0

_API = "/api/v2/alerts"
_LABELS = ("run", "host", "pod")
_ANNOTATIONS = (
    *("path", "folder", "turn", "rule", "reason", "action", "held"),
    *("policy", "score", "threshold", "deadline", "spare"),
)


class Alertmanager(HttpReceiver):
    kind = "alertmanager"
    repeats = True
    batch = 64
    pace_seconds = 0.1

    def _endpoint(self, url: httpx.URL) -> httpx.URL:
        return url.copy_with(path=url.path.rstrip("/").removesuffix(_API) + _API)

    async def send(self, alerts: Sequence[Alert], clock: Clock) -> Answer:
        now = clock.now()
        return await self._post(
            msgspec.json.encode([_entry(alert, now) for alert in alerts]), clock
        )


def _entry(alert: Alert, now: float) -> dict[str, Any]:
    data = alert.data
    words = alert.type.replace(".", " ").replace("_", " ")
    # Labels are the alert's identity. The id keeps one episode's end from ending the next.
    labels = {
        "alertname": "Turnwatch" + words.title().replace(" ", ""),
        "severity": "critical" if alert.tier >= 3 else "warning",
        "tier": str(alert.tier),
        "alert_id": alert.id,
    } | {key: shown(data, key, 200) for key in _LABELS}
    annotations = {
        "summary": one_line(alert.summary, 1000),
        "description": "\n".join(one_line(str(each), 500) for each in data.get("evidence") or ()),
    } | {key: shown(data, key, 2000) for key in _ANNOTATIONS}
    entry = {
        "labels": _filled(labels),
        "annotations": _filled(annotations),
        "startsAt": iso(min(alert.timestamp, now)),
        "endsAt": iso(now if alert.resolves else now + LAPSE_SECONDS),
    }
    if (url := shown(data, "url", 2000)).startswith(("http://", "https://")):
        entry["generatorURL"] = url
    return entry


def _filled(fields: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in fields.items() if value}
