import base64
import json
import sys
import time
from functools import partial

import anyio
import pytest
import yaml
from prometheus_client import CollectorRegistry
from standardwebhooks import Webhook

from tests.alertmanager import free_port, running_alertmanager
from tests.live import eventually, policy_file
from tests.receiver import RecordingReceiver, Reply
from tests.transcripts import Own, append, looping
from turnwatch.alerts import route
from turnwatch.alerts.alert import Alert, digest
from turnwatch.alerts.courier import Courier
from turnwatch.alerts.receivers import configure
from turnwatch.alerts.receivers.slack import message
from turnwatch.clock import Clock
from turnwatch.core.errors import UsageError
from turnwatch.store.database import Database

SECRET = "whsec_" + base64.b64encode(b"k" * 32).decode()


def alert(number=0, tier=2, summary="A run needs a look.", **data):
    return Alert(f"a{number}", "run.escalated", time.time(), tier, f"run{number}", summary, data)


@pytest.fixture
def deliver(state, monkeypatch):
    """Queue alerts, and run a courier until the condition holds."""
    monkeypatch.setattr(route, "FIRST_RETRY_SECONDS", 0.05)

    async def run(receivers, alerts, until):
        with Database(state) as database:
            courier = Courier(database, receivers, CollectorRegistry(), Clock())
            await database.write(lambda store: [courier.enqueue(store, each) for each in alerts])
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(courier.run)
                await anyio.to_thread.run_sync(until)
                tasks.cancel_scope.cancel()
            return await courier.backlog()

    return run


async def test_a_webhook_is_signed_and_keeps_its_id_through_retries(deliver, monkeypatch):
    monkeypatch.setenv("TURNWATCH_WEBHOOK_SECRET", SECRET)
    moved = Reply(302, headers={"location": "/elsewhere"})
    with RecordingReceiver(Reply(500), moved, Reply(429, headers={"retry-after": "1"})) as receiver:
        sent = [alert(evidence=["ran `PASSWORD=hunter2222 make`"])]
        left = await deliver(configure([receiver.url]), sent, lambda: receiver.wait_for(4))
    assert left == {"webhook": 0}
    for request in receiver.requests:
        assert Webhook(SECRET).verify(request.body, request.headers)["type"] == "run.escalated"
        assert (request.path, request.headers["webhook-id"]) == ("/hook", "a0")
        assert b"hunter2222" not in request.body
    assert receiver.requests[3].time - receiver.requests[2].time >= 1


async def test_each_receiver_has_its_tiers_and_a_slow_one_delays_no_other(
    deliver, receiver, tmp_path
):
    with RecordingReceiver(reply=Reply(delay=600)) as slow:
        table = '[[receiver]]\nname = "{}"\nkind = "webhook"\nurl = "{}"\ntiers = {}\n'
        text = (
            "version = 1\n"
            + table.format("slow", slow.url, [2, 3])
            + table.format("pager", receiver.url, [3])
        )
        receivers = configure(file=append(tmp_path / "receivers.toml", text))
        left = await deliver(receivers, [alert(0), alert(1, tier=3)], lambda: receiver.wait_for(1))
    assert [body["id"] for body in receiver.bodies] == ["a1"]
    assert left == {"slow": 2, "pager": 0}


async def test_slack_gets_escaped_text_within_its_limits(deliver, receiver):
    sent = [
        alert(
            summary="<!channel> & <http://a|b>",
            evidence=["&" * 9000] * 9,
            spare="turnwatch spare r",
        )
    ]
    await deliver(configure(slack=[receiver.url]), sent, lambda: receiver.wait_for(1))
    (body,) = receiver.bodies
    texts = [block["text"]["text"] for block in body["blocks"]]
    assert texts[1] == "&lt;!channel&gt; &amp; &lt;http://a|b&gt;"
    assert "To spare it: turnwatch spare r" in texts
    assert max(map(len, texts)) <= 3000
    assert "<" not in json.dumps(body)
    assert body["unfurl_links"] is False


async def test_a_storm_reaches_people_as_one_digest(deliver, receiver):
    await deliver(
        configure(slack=[receiver.url]), map(alert, range(500)), lambda: receiver.wait_for(1)
    )
    (body,) = receiver.bodies
    assert "500 alerts" in body["text"]
    assert len(body["blocks"]) <= 50


async def test_a_command_gets_the_json_and_none_of_our_secrets(deliver, tmp_path, monkeypatch):
    monkeypatch.setenv("TURNWATCH_TOKEN", "s3cret")
    out = tmp_path / "heard"
    script = append(
        tmp_path / "notify.py",
        f"import os\nopen({str(out)!r}, 'w').write(input() + os.environ.get('TURNWATCH_TOKEN', ''))",
    )
    receivers = configure(notify=[f"{sys.executable} {script}"])
    await deliver(
        receivers,
        [alert(summary="$(reboot)")],
        lambda: eventually(lambda: out.exists() and out.read_text()),
    )
    assert json.loads(out.read_text())["summary"] == "$(reboot)"


def test_a_bad_address_is_refused_without_being_quoted():
    with pytest.raises(UsageError, match="--slack") as refusal:
        configure(slack=["hooks.example.org/s3cret"])
    assert "s3cret" not in str(refusal.value)


def test_a_backlog_is_visible_and_survives_a_restart(watch, folder):
    port = free_port()
    options = (folder, "--webhook", f"http://127.0.0.1:{port}/hook")
    first = watch(*options)
    append(folder / "a.jsonl", Own()(*looping(30)))
    eventually(lambda: first.metric("outbox_pending", receiver="webhook") == 2)
    first.close()
    with RecordingReceiver(port=port) as receiver:
        watch(*options)
        assert [request.json["data"]["tier"] for request in receiver.wait_for(2)] == [2, 3]


def test_a_real_alertmanager_fires_and_resolves(watch, folder, tmp_path):
    with running_alertmanager(tmp_path) as manager:
        watch(folder, "--alertmanager", manager.url, "--policy", policy_file(tmp_path))
        writer = Own(cwd="/srv/depot")
        append(folder / "a.jsonl", writer(*looping(11)))
        (firing,) = eventually(manager.alerts)
        assert firing["labels"]["alertname"] == "TurnwatchRunEscalated"
        assert firing["annotations"]["folder"] == "/srv/depot"
        append(folder / "a.jsonl", writer.end())
        eventually(lambda: not manager.alerts())


def test_one_command_tries_every_receiver(turnwatch, receiver):
    assert turnwatch("test-alert", "--webhook", receiver.url).returncode == 0
    assert receiver.bodies[0]["type"] == "alert.test"
    done = turnwatch("test-alert", "--webhook", receiver.url, "--notify", "false")
    assert done.returncode == 1
    assert "FAILED" in done.stdout


def test_a_slack_digest_stays_short_and_counts_what_it_leaves_out():
    spare = f"turnwatch spare run --state /{'s' * 450}"
    many = [alert(n, summary="It loops. " * 40, spare=spare) for n in range(50)]
    texts = [block["text"]["text"] for block in message(digest(many))["blocks"]]
    listed = sum("It loops." in text for text in texts)
    assert sum(map(len, texts)) < 4000
    assert (listed > 0, texts[-1].startswith(f"And {50 - listed} more")) == (True, True)


@pytest.mark.parametrize("size", [23, 24])
def test_a_short_secret_is_used_with_a_warning(monkeypatch, size):
    secret = "whsec_" + base64.b64encode(b"k" * size).decode()
    monkeypatch.setenv("TURNWATCH_WEBHOOK_SECRET", f"{SECRET} {secret}")
    (webhook,) = configure(["http://127.0.0.1:9/hook"])
    assert ("24 bytes" in webhook.caution) == (size < 24)


async def test_after_a_410_nothing_is_sent_until_the_next_start_and_no_shutdown_waits(state):
    with RecordingReceiver(Reply(410)) as receiver, Database(state) as database:
        first, second = (
            Courier(database, configure([receiver.url]), CollectorRegistry(), Clock())
            for _ in range(2)
        )
        await database.write(lambda store: [first.enqueue(store, alert(n)) for n in range(2)])
        with anyio.fail_after(60):
            assert [await first.flush(600), await first.flush(600)] == [2, 2]
            assert len(receiver.requests) == 1
            assert await second.flush(600) == 0


@pytest.mark.heavy
async def test_with_the_shipped_grouping_a_second_alert_is_not_held_for_minutes(
    deliver, receiver, pytestconfig, tmp_path
):
    shipped = pytestconfig.rootpath / "deploy" / "prometheus" / "alertmanager.yml"
    grouping = yaml.safe_load(shipped.read_text())["route"]
    with running_alertmanager(tmp_path, receiver.url, grouping) as manager:
        for count in (1, 2):
            notified = partial(receiver.wait_for, count, timeout=60)  # a grace period
            await deliver(configure(alertmanager=[manager.url]), [alert(count, tier=3)], notified)
    assert "a2" in [each["labels"]["alert_id"] for each in receiver.bodies[1]["alerts"]]


@pytest.mark.parametrize(
    ("kind", "hours", "left"),
    [("slack", 23, 1), ("slack", 25, 0), ("alertmanager", 25, 0), ("webhook", 25, 1)],
)
async def test_only_a_webhook_is_tried_for_more_than_a_day_of_outage(state, kind, hours, left):
    (receiver,) = configure(
        **{"webhooks" if kind == "webhook" else kind: [f"http://127.0.0.1:{free_port()}/a"]}
    )
    with Database(state) as database:
        way = route.Route(
            database, receiver, route.DeliveryMetrics(registry := CollectorRegistry()), Clock()
        )
        await database.write(
            lambda store: way.offer(store.outbox, alert(), time.time() - hours * 3600)
        )
        await way.flush()
        assert len(await database.read(lambda store: store.outbox.pending())) == left
    labels = {"receiver": kind, "reason": "expired"}
    assert registry.get_sample_value("turnwatch_alerts_dropped_total", labels) == 1 - left
