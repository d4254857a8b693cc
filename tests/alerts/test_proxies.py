"""Loopback is never reached through a proxy, and other hosts are reached through any."""

import os

import pytest

from tests.fleet.conftest import JOINING
from tests.proxies import Socks
from tests.receiver import RecordingReceiver
from turnwatch import Task
from turnwatch.clock import Clock
from turnwatch.upkeep.bucket import Bucket

LOOPBACK = ["127.0.0.1", "localhost", "LocalHost", "127.1", "2130706433", "0.0.0.0"]


@pytest.fixture
def proxy(monkeypatch):
    with RecordingReceiver() as proxy:
        for name in ("HTTP_PROXY", "all_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.port}")
        yield proxy


@pytest.mark.parametrize("host", LOOPBACK)
def test_an_export_to_loopback_passes_no_proxy(proxy, receiver, host):
    Bucket(f"http://{host}:{receiver.port}", Clock()).put("ledger.jsonl", [b"{}"])
    assert (len(receiver.requests), proxy.requests) == (1, [])


def test_alerts_reports_and_steps_to_loopback_pass_no_proxy(proxy, receiver, turnwatch, watch):
    url = f"http://127.0.0.1:{receiver.port}"
    assert turnwatch("test-alert", "--webhook", f"{url}/alert").returncode == 0
    Task(url=url)
    sidecar = watch("--collector", url, env=JOINING)
    paths = {request.path for request in receiver.wait_for(4)}
    sidecar.close()
    assert (paths, proxy.requests) == ({"/alert", "/hook", "/fleet/sync"}, [])


def test_an_alert_to_another_host_takes_the_proxy(proxy, turnwatch):
    assert turnwatch("test-alert", "--webhook", "http://alerts.invalid/a").returncode == 0
    assert [request.path for request in proxy.requests] == ["http://alerts.invalid/a"]


@pytest.mark.parametrize("scheme", ["socks5", "socks5h"])
def test_an_alert_arrives_through_socks(receiver, turnwatch, scheme):
    with Socks(receiver.port) as socks:
        env = os.environ | {"ALL_PROXY": f"{scheme}://{socks.address}"}
        receivers = ["--slack", "http://alerts.invalid/a", "--webhook", receiver.url]
        assert turnwatch("test-alert", *receivers, env=env).returncode == 0
    assert (socks.hosts, len(receiver.requests)) == (["alerts.invalid"], 2)


@pytest.mark.parametrize("option", ["--webhook", "--collector", "--export"])
def test_a_proxy_that_cannot_be_used_is_refused_at_the_start(turnwatch, option):
    env = os.environ | JOINING | {"ALL_PROXY": "socks4://me:hunter2@127.0.0.1:9"}
    done = turnwatch("run", option, "http://far.invalid", "--", "echo", "started", env=env)
    assert (done.returncode, done.stdout, "ALL_PROXY" in done.stderr) == (64, "", True)
    assert "hunter2" not in done.stderr
