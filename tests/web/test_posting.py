"""From outside loopback, posting needs a token, and that token opens nothing else."""

import fcntl
import json
import os
import socket
import struct
import subprocess
import sys

import httpx
import pytest

from tests.agents.network import Network
from tests.live import eventually
from tests.otlp.test_endpoint import chat, request
from turnwatch import Task
from turnwatch.hooks import program

OUTSIDE = "192.0.2.1"
POSTING = {"TURNWATCH_POST_TOKEN": "for-the-agents"}
BODIES = {"/hook": {"session_id": "s", "hook_event_name": "Stop"}, "/v1/traces": request(chat(1))}
_SIOCSIFADDR = 0x8916


@pytest.fixture
def outside():
    """A network namespace of the test's own, whose loopback device also has the address OUTSIDE."""
    with Network(), socket.socket() as control:
        address = struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton(OUTSIDE))
        fcntl.ioctl(control, _SIOCSIFADDR, address)
        yield


def statuses(url, **headers):
    return {
        httpx.post(url + path, json=body, headers=headers).status_code
        for path, body in BODIES.items()
    }


@pytest.mark.parametrize("env", [{}, {"TURNWATCH_POST_TOKEN": ""}, POSTING])
def test_a_stranger_cannot_post_and_the_log_says_so_once(outside, watch, folder, state, env):
    sidecar = watch(folder, "--listen", "0.0.0.0:9747", env=env)
    url = f"http://{OUTSIDE}:9747"
    for headers in ({}, {"authorization": "Bearer"}, {"authorization": "Bearer wrong"}):
        assert statuses(url, host="localhost", **headers) == {401}
    Task(url=url).step("Done.", cost=100_000)
    assert not [*state.glob("tasks/*"), *state.glob("spans/*/*")]
    assert len(eventually(lambda: sidecar.logged("TURNWATCH_POST_TOKEN"))) == 1
    assert statuses(sidecar.url) == {200}


def test_the_token_for_posting_gives_no_orders(outside, watch, folder, monkeypatch):
    sidecar = watch(folder, "--listen", f"{OUTSIDE}:0", env=POSTING)
    bearer = {"authorization": "Bearer for-the-agents"}
    assert statuses(sidecar.url, **bearer) == {200}
    given = Task(url=sidecar.url, token="for-the-agents")
    monkeypatch.setenv("TURNWATCH_POST_TOKEN", "for-the-agents")
    for task in (given, Task(url=sidecar.url)):
        task.step("Hello.")
        assert task.run
    assert sidecar.http.get("/api/runs", headers=bearer).status_code == 401
    assert sidecar.http.post(f"/api/runs/{given.run}/spare", headers=bearer).status_code == 401


def test_a_hook_sends_the_token(receiver):
    payload = json.dumps(BODIES["/hook"])
    env = os.environ | POSTING | {"TURNWATCH_URL": f"http://127.0.0.1:{receiver.port}"}
    subprocess.run(
        [sys.executable, program.__file__, "http://127.0.0.1:1", "claude", "PreToolUse"],
        input=payload,
        text=True,
        env=env,
        check=True,
    )
    assert receiver.wait_for(1)[0].headers["authorization"] == "Bearer for-the-agents"


def test_the_child_of_run_can_post_wherever_it_listens(outside, turnwatch):
    agent = (
        "import os, httpx, turnwatch; task = turnwatch.Task(); task.step('Hello.')\n"
        "spans = os.environ['OTEL_EXPORTER_OTLP_ENDPOINT'] + '/v1/traces'\n"
        "print(bool(task.run), httpx.post(spans, json={}).status_code)"
    )
    done = turnwatch("run", "--otlp", "--listen", f"{OUTSIDE}:0", "--", sys.executable, "-c", agent)
    assert done.stdout == "True 200\n"


@pytest.mark.parametrize(
    "header", ["forwarded", "x-forwarded-for", "x-forwarded-proto", "x-real-ip"]
)
def test_what_a_reverse_proxy_passes_on_is_from_outside(watch, folder, header):
    assert statuses(watch(folder).url, **{header: "127.0.0.1"}) == {401}


def test_the_agents_token_may_not_be_the_operators(turnwatch):
    env = os.environ | POSTING | {"TURNWATCH_TOKEN": "for-the-agents"}
    done = turnwatch("run", "--", "true", env=env)
    assert (done.returncode, "must differ" in done.stderr) == (64, True)
