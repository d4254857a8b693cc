"""The real OpenHands SDK under `run`, in a script that chooses where its conversation is kept."""

from pathlib import Path

import pytest

from tests import needs
from tests.agents.rig import Rig
from tests.agents.script import Hold, Loop, Say, Shell
from tests.agents.test_cost import charge
from tests.agents.test_reading import runs_in
from tests.agents.wire import Call, Reply, chat
from tests.live import ENFORCE
from turnwatch.core.account.bill import Tokens

pytestmark = pytest.mark.agents

PYTHON = needs.AGENTS / "openhands" / "bin" / "python"
SCRIPT = Path(__file__).with_name("openhands_agent.py")
TOKENS_A_TURN = 1050


class OpenHands:
    name, format, wire = "openhands", "openhands-sdk", chat

    def settings(self, project, url):
        return {}

    def environment(self, home, url):
        return {"MODEL_URL": f"{url}/v1", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}

    def final(self, text, request):
        return Reply(text)

    def call(self, step):
        return Call("terminal", {"command": step.command})


@pytest.fixture
def rig(network, home, state, watch, monkeypatch):
    if not PYTHON.exists():
        needs.unmet("the OpenHands SDK is not installed: run `make agents`")
    monkeypatch.setattr(needs, "agent", lambda name: PYTHON)
    rig = Rig(OpenHands(), network, home, state, watch)
    yield rig
    rig.close()


def test_a_healthy_run_is_read_rightly_and_left_alone(rig):
    script = rig.script(Shell("test -e ship.py"), Shell("touch ship.py"), Say("It is there."))
    assert rig.start(SCRIPT, script.prompt, "kept/here", run=ENFORCE).wait() == 0
    ran = [(entry["command"], entry["exit_code"]) for entry in rig.entries("command")]
    assert ran == [("test -e ship.py", 1), ("touch ship.py", 0)]
    (run,) = rig.runs()
    assert (run["format"], run["turns"], run["ended"]) == ("openhands-sdk", 3, "finished")
    assert (run["model"], run["tokens"]) == ("openai/scripted", 3 * TOKENS_A_TURN)
    assert not rig.entries("decision")


def test_a_loop_is_stopped(rig):
    script = rig.script(Loop(Shell("cat weights.csv")))
    agent = rig.start(SCRIPT, script.prompt, rig.home / "outside", run=ENFORCE)
    rig.until(lambda: script.requests)
    (stop,) = rig.until(lambda: rig.entries("stop"))
    assert (stop["result"], stop["method"], stop["by"]) == ("stopped", "signal", "policy")
    assert agent.wait() != 0
    assert not [process.cmdline() for process in rig.processes()]


def test_a_token_cap_acts_while_the_agent_works(rig):
    script = rig.script(*(Shell(f"echo {n}") for n in range(3)), Hold(Say("Done.")))
    cap = ["--max-tokens", 3 * TOKENS_A_TURN - 1, *ENFORCE]
    agent = rig.start(SCRIPT, script.prompt, "workspace/conversations", run=cap)
    rig.until(lambda: script.requests)
    (stop,) = rig.until(lambda: rig.entries("stop"))
    assert stop["result"] == "stopped"
    assert agent.wait() != 0
    assert [run["tokens"] for run in rig.runs()] == [3 * TOKENS_A_TURN]


def test_a_loop_of_another_script_in_the_same_folder_is_not_ours(rig):
    reply = Hold(Say("Done."))
    ours = rig.start(SCRIPT, rig.script(Shell("true"), reply).prompt, "kept", run=ENFORCE)
    rig.until(lambda: reply.reached and rig.entries("command"))
    theirs = rig.script(*[Shell("cat weights.csv")] * 4, Say("I give up."))
    assert rig.start(SCRIPT, theirs.prompt, "kept").wait() == 0
    reply.release()
    assert ours.wait() == 0
    assert [entry["command"] for entry in rig.entries("command")] == ["true"]


def test_cache_reads_are_told_apart(rig):
    charge(rig)
    script = rig.script(Shell("echo 1"), Say("Done."))
    assert rig.start(SCRIPT, script.prompt, "kept/here").wait() == 0
    (run,) = runs_in(*rig.project.glob("kept/here/*/events"))
    assert list(run.bill.usage.values()) == [Tokens(20_000, 60_000, 0, 1400)]
