"""What a real agent leaves running when it is stopped, and what it shows on its terminal."""

import subprocess

import pytest

from tests.agents.rig import every_agent
from tests.agents.script import Hold, Loop, Say, Shell
from tests.live import ENFORCE, TURNWATCH, policy_file

pytestmark = pytest.mark.agents

# The pause lets it leave the command's process group, which Codex ends.
DAEMON = Shell("setsid -f sleep 601 >/dev/null 2>&1 </dev/null; sleep 1")
AMPERSAND = Shell("nohup sleep 602 >/dev/null 2>&1 &")  # which Codex ends with the command


@pytest.fixture
def options(tmp_path):
    # Else a loop beside a background job passes for polling, for a hundred turns.
    return ["--policy", policy_file(tmp_path, top="[signals]\nwait_allowance = 1"), *ENFORCE]


def loop_after(rig, *steps, **how):
    """Gives the agent, and the pids of the sleeps that it had started by then."""
    loop = Hold(Loop(Shell("cat weights.csv")))
    agent = rig.headless(rig.script(*steps, loop), **how)
    rig.until(lambda: loop.reached and rig.processes("sleep", "601"))
    sleeps = sorted(process.pid for process in rig.processes("sleep"))
    loop.release()
    return agent, sleeps


@every_agent
def test_under_watch_strays_are_ended_or_else_named(rig, options):
    rig.watch(*options)
    agent, sleeps = loop_after(rig, AMPERSAND, DAEMON)
    (stop,) = rig.until(lambda: rig.entries("stop"))
    agent.wait()
    left = sorted(process.pid for process in rig.processes("sleep"))
    assert left == (sleeps if rig.driver.name == "gemini" else [])  # it names no session
    assert (stop["result"], stop["untied"]) == ("stopped", left)


@pytest.mark.parametrize("rig", ["claude"], indirect=True)
@pytest.mark.parametrize("under", ["watch", "run"])
def test_a_halt_by_hook_ends_what_the_agent_left(rig, options, under):
    url = ["--url", rig.watch(*options).url] if under == "watch" else []
    subprocess.run([*TURNWATCH, "hooks", "--install", *url], env=rig.environment, check=True)
    agent, _ = loop_after(rig, AMPERSAND, DAEMON, run=options if under == "run" else None)
    assert agent.wait() == (143 if under == "run" else 0)
    assert [stop["method"] for stop in rig.entries("stop")] == ["hook"]
    (sweep,) = rig.until(lambda: rig.entries("sweep"))
    assert (sweep["result"], sweep["untied"]) == ("swept", [])
    assert sweep["signalled"] >= 2
    assert not rig.processes("sleep")


@pytest.mark.parametrize("rig", ["claude"], indirect=True)
def test_a_halted_agent_that_waits_for_its_background_task_is_signalled(rig, options):
    subprocess.run([*TURNWATCH, "hooks", "--install"], env=rig.environment, check=True)
    agent, _ = loop_after(rig, Shell("sleep 600", background=True), DAEMON, run=options)
    assert agent.wait() == 143
    stops = [(stop["method"], stop["by"]) for stop in rig.entries("stop", result="stopped")]
    assert stops == [("hook", "policy"), ("signal", "policy")]
    assert not rig.processes("sleep")


def test_a_cap_holds_an_interactive_agent_too(rig):
    script = rig.script(Loop(Shell("ls")))
    rig.interactive(script, run=["--enforce", "--max-turns", "3"]).wait()
    assert rig.entries("stop", result="stopped", by="max_turns")
    assert not rig.processes(script.prompt)


@pytest.mark.parametrize("rig", ["claude"], indirect=True)
@pytest.mark.parametrize("interactive", [False, True], ids=["headless", "interactive"])
def test_logs_wait_for_an_interactive_agent_alone(rig, tmp_path, interactive):
    work, reply = Hold(Shell("date")), Hold(Say("It is done."))
    script = rig.script(Shell("true"), Shell("ls"), Shell("pwd"), work, reply)
    arguments = (rig.driver.interactive if interactive else rig.driver.headless)(script.prompt)
    dry_run = tmp_path / "caps.toml"
    dry_run.write_text("version = 1\n[caps]\nturns = 1\n")
    agent = rig.start(*arguments, terminal=True, run=["--policy", dry_run])
    rig.until(lambda: work.reached and rig.entries("decision", rule="max_turns"))
    if interactive:
        work.release()
        rig.until(lambda: reply.reached)
        assert "max_turns" not in agent.output
        for process in rig.processes(script.prompt):
            process.kill()
    rig.until(lambda: "max_turns" in agent.output)
