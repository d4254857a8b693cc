"""Real Pydantic AI and LangGraph agents, seen only through the real OpenTelemetry exporter."""

import json
import subprocess
from pathlib import Path

import pytest

from tests import needs
from tests.live import TURNWATCH, entries, eventually

pytestmark = pytest.mark.agents

PYTHON = needs.AGENTS / "frameworks" / "bin" / "python"
SCRIPT = Path(__file__).with_name("traced_agent.py")
ARMED = ["--enforce", "--policy", "runaway"]


@pytest.fixture(params=["pydantic-ai", "langgraph"])
def start(request, network, home, state):
    """The agent in a scenario; under `turnwatch run --otlp` if `run` lists its options."""
    if not PYTHON.exists():
        needs.unmet("the frameworks are not installed: run `make agents`")

    def launch(*scenario, run=None, **variables):
        wrapper = [*TURNWATCH, "run", "--otlp", "--state", state, *run, "--"] if run else []
        command = [*wrapper, PYTHON, SCRIPT, request.param, *scenario]
        return subprocess.Popen(list(map(str, command)), env={"HOME": str(home)} | variables)

    return launch


def test_a_healthy_run_is_left_alone_and_reads_the_same_afterwards(start, state, turnwatch):
    assert start("healthy", run=[*ARMED, "--max-cost", 5]).wait() == 0
    assert not entries(state, "decision")
    live = json.loads(turnwatch("status", "--json", "--state", state).stdout)
    later = json.loads(turnwatch("replay", "--json", state / "spans").stdout)
    for run in (live, later):
        assert (run["run"], run["turns"], run["ended"]) == (live["run"], 4, "finished")
        assert (run["cost"], run["task"]) == (0.4, "Find the weight of the parcel.")
    assert "hunter2" not in "".join(path.read_text() for path in state.glob("spans/*/*"))


def test_under_watch_a_loop_is_escalated_and_not_signalled(start, watch, folder, receiver):
    sidecar = watch(folder, *ARMED, "--webhook", receiver.url)
    agent = start("loop", OTEL_EXPORTER_OTLP_ENDPOINT=sidecar.url)
    eventually(lambda: any(body["data"].get("held") for body in receiver.bodies), 120)
    assert receiver.bodies[0]["type"] == "run.escalated"
    assert agent.poll() is None


def test_under_run_a_loop_is_stopped(start, state):
    assert start("loop", run=ARMED).wait() == 143
    assert entries(state, "stop", result="stopped", by="policy")


def test_a_cap_in_dollars_holds_without_content_and_no_loop_is_imagined(start, state, turnwatch):
    assert start("endless", "hidden", run=[*ARMED, "--max-cost", 2.5]).wait() == 143
    assert {each["rule"] for each in entries(state, "decision")} <= {"cap_near", "max_cost"}
    assert entries(state, "stop", result="stopped", by="max_cost")
    report = turnwatch("report", "--state", state).stdout
    assert "include_content" in report or "OPENINFERENCE_HIDE" in report


@pytest.mark.parametrize(
    "inherited",
    [
        {"OTEL_TRACES_SAMPLER": "traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0"},
        {"OTEL_EXPORTER_OTLP_COMPRESSION": "deflate", "OTEL_SDK_DISABLED": "true"},
        {"HTTP_PROXY": "http://127.0.0.1:9", "OTEL_BSP_SCHEDULE_DELAY": "600000"},
    ],
    ids=["sampler", "compression", "proxy"],
)
def test_no_inherited_setting_hides_spans_from_a_cap(start, state, inherited):
    assert start("endless", run=["--max-cost", 1], **inherited).wait(100) == 143
    assert entries(state, "stop", result="stopped", by="max_cost")
