"""Sends alerts to a Slack webhook. An agent's text goes only into plain-text blocks, escaped."""

import html
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from turnwatch.alerts.alert import DIGEST_TYPE, REPORT_TYPE, Alert
from turnwatch.alerts.receivers.base import Answer, shown
from turnwatch.alerts.receivers.http import HttpReceiver
from turnwatch.clock import Clock
from turnwatch.core.text import one_line

HEADER_LIMIT = 150
SECTION_LIMIT = 3000
DIGEST_LIMIT = 2500  # The whole message must stay within the 4,000 that Slack advises.

_FACTS = {
    "Action": "action",
    "Not stopped because": "held",
    "Deadline": "deadline",
    "Rule": "rule",
    "Score": "score",
    "Threshold": "threshold",
    "Turn": "turn",
    "Policy": "policy",
    "Run": "run",
    "Host": "host",
    "Pod": "pod",
    "Folder": "folder",
    "Transcript": "path",
}
_LINK = re.compile(r"https?://[^\s<>|]{1,500}")


class Slack(HttpReceiver):
    kind = "slack"
    digests = True
    pace_seconds = 1.0

    async def send(self, alerts: Sequence[Alert], clock: Clock) -> Answer:
        (alert,) = alerts
        return await self._post(msgspec.json.encode(message(alert)), clock)


def message(alert: Alert) -> dict[str, Any]:
    is_report = alert.type == REPORT_TYPE
    title = "turnwatch report" if is_report else f"turnwatch tier {alert.tier}: {alert.type}"
    summary = one_line(alert.summary, 1000)
    parts = _digest(alert.data) if alert.type == DIGEST_TYPE else _details(alert.data)
    blocks = [{"type": "header", "text": _plain(title, HEADER_LIMIT)}]
    blocks += [{"type": "section", "text": _plain(part)} for part in (summary, *parts) if part]
    if _LINK.fullmatch(url := str(alert.data.get("url"))):
        link = {"type": "mrkdwn", "text": f"<{_escape(url)}|Open the run>", "verbatim": True}
        blocks.append({"type": "section", "text": link})
    return {
        "text": _escape(f"{title}: {summary}"),  # A notification shows this.
        "blocks": blocks,
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
    }


def _details(data: dict[str, Any]) -> Iterator[str]:
    sentences = [data.get("reason"), *(data.get("evidence") or ())]
    yield "\n".join(f"• {one_line(str(each), 500)}" for each in dict.fromkeys(sentences) if each)
    facts = {label: shown(data, key) for label, key in _FACTS.items()}
    yield "\n".join(f"{label}: {value}" for label, value in facts.items() if value)
    if spare := shown(data, "spare", 2000):
        yield f"To spare it: {spare}"


def _digest(data: dict[str, Any]) -> Iterator[str]:
    room, rest = DIGEST_LIMIT, data["count"]
    for listed in data["alerts"]:
        lines = [f"{shown(listed, 'type')}: {shown(listed, 'summary', 300)}"]
        for label, key in (("Deadline", "deadline"), ("To spare it", "spare")):
            if value := shown(listed, key):
                lines.append(f"{label}: {value}")
        text = "\n".join(lines)
        if (room := room - len(_escape(text))) < 0:
            break
        rest -= 1
        yield text
    if rest:
        yield f"And {rest} more: `turnwatch status` lists the runs."


def _plain(text: str, limit: int = SECTION_LIMIT) -> dict[str, Any]:
    return {"type": "plain_text", "text": _escape(text, limit), "emoji": False}


def _escape(text: str, limit: int = SECTION_LIMIT) -> str:
    """Escape text so that it forges no mention or link, and cut it outside any entity."""
    # It is counted in UTF-16 units, the stricter way to read the limit.
    units = html.escape(text, quote=False).encode("utf-16-le")
    if len(units) <= 2 * limit:
        return units.decode("utf-16-le")
    kept = units[: 2 * (limit - 1)].decode("utf-16-le", errors="ignore")
    return re.sub(r"&[a-z]*$", "", kept) + "…"
