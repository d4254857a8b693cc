import secrets
import socket
import time

import typer

from turnwatch.alerts.alert import Alert
from turnwatch.alerts.courier import NO_RECEIVER, send_once
from turnwatch.alerts.receivers import configure
from turnwatch.cli.options import (
    Alertmanager,
    Json,
    Notify,
    ReceiversFile,
    Slack,
    Webhooks,
    new_app,
)
from turnwatch.core.errors import UsageError
from turnwatch.terminal import print_json, warn

app = new_app()


@app.command()
def send_test_alert(
    webhooks: Webhooks = None,
    slack: Slack = None,
    alertmanager: Alertmanager = None,
    notify: Notify = None,
    file: ReceiversFile = None,
    json: Json = False,
) -> None:
    """Send one test alert to each receiver and print its answer. Exits 1 if any failed."""
    receivers = configure(webhooks, slack, alertmanager, notify, file)
    if not receivers:
        raise UsageError(NO_RECEIVER)
    answers = send_once(receivers, _sample)
    width = max(len(receiver.name) for receiver in receivers)
    for receiver in receivers:
        name, answer = receiver.name, answers[receiver.name]
        delivered = answer.outcome == "accepted"
        if receiver.caution:
            warn(f"{name}: {receiver.caution}")
        if json:
            about = {"receiver": name, "kind": receiver.kind, "tiers": sorted(receiver.tiers)}
            print_json(about | {"delivered": delivered, "answer": answer.detail})
        else:
            print(f"{name:<{width}}  {'delivered' if delivered else 'FAILED':<9}  {answer.detail}")
    if any(answer.outcome != "accepted" for answer in answers.values()):
        raise typer.Exit(1)


def _sample(tier: int) -> Alert:
    host = socket.gethostname()
    return Alert(
        id=f"test_{secrets.token_hex(12)}",
        type="alert.test",
        timestamp=time.time(),
        tier=tier,
        subject="test",
        summary=f"A test alert from turnwatch on {host}. No run needs attention.",
        data={"host": host, "evidence": ["Somebody ran `turnwatch test-alert`."]},
    ).redacted()
