"""Defines the alert, which is what the sidecar tells people and their systems."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Struct

from turnwatch.core.redact import redact_all

VERSION = 1
DIGEST_TYPE = "alerts.digest"
REPORT_TYPE = "report"
DIGEST_LISTS = 20

# Digests and signatures look like secrets, and are useless once changed.
_INTACT = ("run", "checkpoint")
_LISTED = ("run", "path", "deadline", "spare")


class Alert(Struct, frozen=True):
    id: str  # It is the same whenever the same thing is reported, and has no dots.
    type: str  # such as "run.escalated"
    timestamp: float  # Unix seconds
    tier: int
    subject: str  # the run id, path or policy that it is about
    summary: str  # one sentence
    data: dict[str, Any]
    resolves: bool = False  # It ends the earlier alerts about `subject`, where a receiver can.

    def __post_init__(self) -> None:
        # The id travels in a header, and is signed in a dot-separated string.
        if not self.id or not all("!" <= c <= "~" and c != "." for c in self.id):
            raise ValueError(f"an alert's id is printable ASCII without dots, not {self.id!r}")

    def redacted(self) -> "Alert":
        """Return a copy that may be stored and sent: plain JSON values, and no secrets."""
        subject, summary, data = _plain([self.subject, self.summary, self.data])
        intact = {key: data[key] for key in _INTACT if key in data}
        return msgspec.structs.replace(
            self,
            subject=subject if subject == data.get("run") else redact_all(subject),
            summary=redact_all(summary),
            data=redact_all(data) | intact,
        )

    def payload(self) -> bytes:
        """Return the JSON that webhooks and commands get."""
        return msgspec.json.encode(
            {
                "version": VERSION,
                "id": self.id,
                "type": self.type,
                "timestamp": iso(self.timestamp),
                "summary": self.summary,
                "data": {"tier": self.tier} | self.data,
            }
        )


def digest(alerts: Sequence[Alert]) -> Alert:
    """Make one alert that stands for many: it counts them all and lists the gravest."""
    counts = Counter(alert.type for alert in alerts)
    gravest = sorted(alerts, key=lambda alert: -alert.tier)[:DIGEST_LISTS]
    listed = [
        {"id": alert.id, "type": alert.type, "tier": alert.tier, "summary": alert.summary}
        | {key: alert.data[key] for key in _LISTED if key in alert.data}
        for alert in gravest
    ]
    members = " ".join(sorted(alert.id for alert in alerts))
    return Alert(
        id="digest_" + hashlib.sha256(members.encode()).hexdigest()[:32],
        type=DIGEST_TYPE,
        timestamp=max(alert.timestamp for alert in alerts),
        tier=gravest[0].tier,
        subject="",
        summary=f"{len(alerts)} alerts: "
        + ", ".join(f"{count} {kind}" for kind, count in counts.most_common()),
        data={"count": len(alerts), "types": dict(counts), "alerts": listed},
    )


def iso(timestamp: float) -> str:
    moment = datetime.fromtimestamp(timestamp, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _plain(value: Any) -> Any:
    """Paths become text, and lone surrogates, which JSON and SQLite refuse, become escapes."""
    if isinstance(value, dict):
        return {_plain(str(key)): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if value is None or isinstance(value, int | float):
        return value
    return str(value).encode(errors="backslashreplace").decode()
