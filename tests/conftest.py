import fcntl
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.live import Agent, Sidecar
from tests.receiver import RecordingReceiver

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", "50")),
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

AGENT_SETTINGS = ("TURNWATCH_", "XDG_", "CLAUDE", "CODEX_", "COPILOT_", "GEMINI_", "MSWEA_")
HEAVY_FIXTURES = {"watch", "collect", "database", "browser", "network", "deploy"}


def pytest_itemcollected(item):
    if HEAVY_FIXTURES.intersection(item.fixturenames):
        item.add_marker(pytest.mark.heavy)


@pytest.hookimpl(wrapper=True, tryfirst=True)  # first, so that waiting uses up no test's time
def pytest_runtest_protocol(item):
    """A test that is marked `alone` waits for the other workers' tests, and they wait for it."""
    if "PYTEST_XDIST_WORKER" not in os.environ:
        return (yield)
    shared = Path(item.config.option.basetemp).parent
    kind = fcntl.LOCK_EX if item.get_closest_marker("alone") else fcntl.LOCK_SH
    with (shared / "machine.lock").open("w") as machine:
        with (shared / "queue.lock").open("w") as queue:  # so that later tests cannot overtake it
            fcntl.flock(queue, fcntl.LOCK_EX)
            fcntl.flock(machine, kind)
        try:
            return (yield)
        finally:
            fcntl.flock(machine, fcntl.LOCK_UN)  # a forked child may still have it open


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """A temporary HOME, so that no test can find real transcripts or real state."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(folder))
    for name in list(os.environ):
        if name.startswith(AGENT_SETTINGS) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    return folder


@pytest.fixture(autouse=True)
def patient_client(monkeypatch):
    """On a busy machine, the Python client would give up on a sidecar that is only slow."""
    monkeypatch.setattr("turnwatch.client.TIMEOUT_SECONDS", 60)


@pytest.fixture
def turnwatch():
    """Run the command line as a user would, and return the finished process."""

    def run(*arguments, **options):
        command = [sys.executable, "-m", "turnwatch", *map(str, arguments)]
        return subprocess.run(
            command, capture_output=True, **{"text": True, "timeout": 120} | options
        )

    return run


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def folder(tmp_path):
    """Where a test's transcripts go."""
    (tmp_path / "transcripts").mkdir()
    return tmp_path / "transcripts"


@pytest.fixture
def watch(state):
    """Start a sidecar. A fault that it logged as its own fails the test."""
    started = []

    def start(*arguments, **options):
        started.append(Sidecar(options.pop("state", state), *arguments, **options))
        return started[-1]

    yield start
    for sidecar in started:
        sidecar.close()
    for sidecar in started:
        if sidecar.faults:
            pytest.fail(sidecar.faults)


@pytest.fixture
def agent():
    """Start a process that holds these transcripts open, and writes to the first."""
    started = []

    def start(*paths, **options):
        started.append(Agent(*paths, **options))
        return started[-1]

    yield start
    for each in started:
        each.close()


@pytest.fixture
def receiver():
    with RecordingReceiver() as recording:
        yield recording
