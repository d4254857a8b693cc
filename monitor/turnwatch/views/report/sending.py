"""Sends a report to receivers as one alert, with its totals and its worst few runs."""

import secrets
import socket
import time
from functools import partial

import msgspec

from turnwatch.alerts.alert import REPORT_TYPE, Alert
from turnwatch.alerts.courier import send_once
from turnwatch.alerts.receivers.base import Receiver
from turnwatch.terminal import warn
from turnwatch.views.report import wording
from turnwatch.views.report.records import Report

RUNS_SENT = 5


def deliver(report: Report, receivers: list[Receiver]) -> bool:
    answers = send_once(receivers, partial(_as_alert, report)) if receivers else {}
    for receiver in receivers:
        answer = answers[receiver.name]
        if receiver.caution:
            warn(f"{receiver.name}: {receiver.caution}")
        outcome = "sent" if answer.outcome == "accepted" else "NOT sent"
        warn(f"{outcome} to {receiver.name}: {answer.detail}")
    return all(answer.outcome == "accepted" for answer in answers.values())


def _as_alert(report: Report, tier: int) -> Alert:
    worst = [item for item in report.items if item.concerns][:RUNS_SENT]
    # Every receiver shows `evidence`.
    evidence = [
        f"{wording.label(item)}: {wording.task(item, 60)} ({item.run[:8]}): "
        f"{wording.reason(item, 120)}" + (f" Next: {item.next}" if item.next else "")
        for item in worst
    ]
    if rest := report.totals.need_a_look - len(worst):
        evidence.append(f"And {rest:,} more: `turnwatch report --all` lists them.")
    gaps = [wording.gaps_heading(report)] if report.gaps else []
    runs = [msgspec.structs.replace(item, concerns=item.concerns[:RUNS_SENT]) for item in worst]
    return Alert(
        id=f"report_{secrets.token_hex(12)}",
        type=REPORT_TYPE,
        timestamp=time.time(),
        tier=tier,
        subject="report",
        summary=" ".join([*wording.headline(report.totals), *gaps, wording.verdict(report)]),
        data={"host": socket.gethostname(), "evidence": evidence}
        | msgspec.to_builtins({"totals": report.totals, "runs": runs}),
    ).redacted()
