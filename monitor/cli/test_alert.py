import secrets
import socket
import time
from collections.abc import Sequence

import anyio
import typer

from monitor.alerts.alert import Alert
from monitor.alerts.receivers import configure
from monitor.alerts.receivers.base import Answer, Receiver
from monitor.cli.options import Json, new_app
from monitor.cli.output import print_json, warn
from monitor.cli.receiver_options import Alertmanager, Notify, ReceiversFile, Slack, Webhooks
from monitor.core.errors import UsageError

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
        raise UsageError(
            "no receiver: give --webhook, --slack, --alertmanager, --notify or --receivers"
        )
    answers = anyio.run(_ask, receivers)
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


async def _ask(receivers: Sequence[Receiver]) -> dict[str, Answer]:
    answers = {}

    async def ask(receiver: Receiver) -> None:
        answers[receiver.name] = await receiver.attempt([_sample(min(receiver.tiers))])
        await receiver.close()

    async with anyio.create_task_group() as tasks:
        for receiver in receivers:
            tasks.start_soon(ask, receiver)
    return answers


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
