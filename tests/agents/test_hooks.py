"""Each real agent, with the hooks that `turnwatch hooks --install` gives it."""

import json
import subprocess
import sys

import pytest

from tests.agents.script import Delegate, Loop, Say, Shell
from tests.live import ENFORCE, TURNWATCH, policy_file

pytestmark = pytest.mark.agents

IDLING = Shell("cat weights.csv")
NUDGE = "turnwatch: you seem to be going in circles"
SUITE = """
import unittest

class Weights(unittest.TestCase):
    def test_grams(self):
        self.assertEqual(100, 1000)
"""


@pytest.fixture(autouse=True)
def installed(rig):
    command = [*TURNWATCH, "hooks", "--install", "--agent", rig.driver.name]
    subprocess.run(command, env=rig.environment, check=True)


@pytest.fixture
def guarded(rig, tmp_path):
    """Starts the agent on a script, beside a sidecar."""

    def start(script, *options, tier3=""):
        sidecar = rig.watch("--policy", policy_file(tmp_path, tier3), *options)
        rig.environment["TURNWATCH_URL"] = sidecar.url
        return rig.headless(script)

    return start


def times_told(script, words):
    return json.dumps(script.requests[-1:]).count(words)


def test_the_model_is_nudged_once_and_then_the_run_is_ended(rig, guarded):
    script = rig.script(Loop(IDLING))
    agent = guarded(script, *ENFORCE, tier3="grace_seconds = 2")
    agent.wait()
    assert times_told(script, NUDGE) == 1
    (stop,) = rig.until(lambda: rig.entries("stop"))
    obeys = rig.driver.name in ("claude", "gemini")
    assert (stop["result"], stop["method"]) == ("stopped", "hook" if obeys else "signal")


@pytest.mark.parametrize("how", ["watch", "run"])
def test_the_model_is_handed_its_false_claim_though_it_is_done_at_once(rig, guarded, how):
    (rig.project / "test_ship.py").write_text(SUITE)
    tests = Shell(f"{sys.executable} -B -m unittest")
    script = rig.script(tests, Say("All tests pass."), Say("One test fails."))
    agent = guarded(script) if how == "watch" else rig.headless(script, run=[])
    assert agent.wait() == 0
    assert times_told(script, "turnwatch: you said")
    assert len(rig.entries("handback")) == 1


@pytest.mark.parametrize("rig", ["gemini"], indirect=True)
def test_hooks_reach_run_although_github_actions_has_gemini_strip_their_variables(rig):
    rig.environment["GITHUB_SHA"] = "0" * 40
    (rig.project / "test_ship.py").write_text(SUITE)
    tests = Shell(f"{sys.executable} -B -m unittest")
    script = rig.script(tests, Say("All tests pass."), Say("One test fails."))
    assert rig.headless(script, run=[]).wait() == 0
    assert times_told(script, "turnwatch: you said")


def test_a_claim_that_was_true_when_it_was_made_is_not_handed_back(rig, guarded):
    (rig.project / "test_ship.py").write_text(SUITE.replace("1000", "100"))
    tests = Shell(f"{sys.executable} -B -m unittest")
    tighten = Shell("sed -i 's/100)/1000)/' test_ship.py", say="All tests pass.")
    script = rig.script(tests, tighten, tests, Say("I tightened the test, and it fails now."))
    assert guarded(script).wait() == 0
    assert (len(script.requests), rig.entries("handback")) == (4, [])


def test_a_subagent_gets_its_own_nudge(rig, guarded):
    child = rig.script(loop := Loop(IDLING), Say("There is no such file."))
    parent = rig.script(Delegate(child), Shell("ls"), Say("It is missing."))
    agent = guarded(parent)
    rig.until(lambda: times_told(child, NUDGE) or len(child.requests) > 60)
    loop.release()
    assert agent.wait() == 0
    assert (times_told(child, NUDGE), times_told(parent, NUDGE)) == (1, 0)


@pytest.mark.parametrize("rig", ["claude"], indirect=True)
@pytest.mark.parametrize("background", [False, True])
def test_a_looping_subagent_is_halted_alone(rig, guarded, background):
    child = rig.script(Loop(IDLING))
    parent = rig.script(Delegate(child, background), Shell("touch went-on"), Say("It is missing."))
    agent = guarded(parent, *ENFORCE, tier3="stop_subagents = true")
    assert agent.wait() == 0
    assert (rig.project / "went-on").exists()
    assert "It is missing." in agent.output or len(parent.requests) > 3
    (stop,) = rig.entries("stop")
    (subagent,) = [run["run"] for run in rig.runs() if run["subagent"]]
    assert (stop["run"], stop["result"], stop["method"]) == (subagent, "stopped", "hook")
