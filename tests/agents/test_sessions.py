"""A session is one thing: its root, its subagents and its printed stream."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.agents.drivers import DRIVERS
from tests.agents.rig import every_agent
from tests.agents.script import Delegate, Hold, Loop, Say, Shell
from tests.agents.test_unattended import FIX, SUITE, TESTS
from tests.live import ENFORCE, policy_file

pytestmark = pytest.mark.agents

TOKENS = 1050  # of each response
CLAIM = "All tests pass."
CAPS = {"max_turns": "--max-turns=11", "max_tokens": f"--max-tokens={11 * TOKENS}"}
UNSAVED = [name for name, driver in DRIVERS.items() if driver.unsaved]
# Where headless, only these wait for a background subagent once the root's turn has ended.
PATIENT = ["claude", "copilot"]


def only(*names):
    return pytest.mark.parametrize("rig", names, indirect=True)


def work(name, turns):
    return [Shell(f"echo {name} {turn} > {name}{turn}.txt") for turn in range(turns)]


def ran(rig):
    return [entry["command"] for entry in rig.entries("command")]


def verdicts(rig):
    return [entry["verdict"] for entry in rig.entries("claim", text=CLAIM)]


def assert_stopped(rig, agent, by):
    (stop,) = rig.until(lambda: rig.entries("stop"))
    assert (stop["result"], stop["by"]) == ("stopped", by)
    agent.wait()
    assert not [process.cmdline() for process in rig.processes()]


def assert_capped(rig, agent, rule, gate, last):
    """The cap holds its fire up to the step `last`, and acts on the turns behind the gate."""
    rig.until(lambda: not agent.alive or (gate.reached and last.command in ran(rig)))
    assert not rig.entries("decision", rule=rule)
    gate.release()
    assert_stopped(rig, agent, rule)
    assert len(rig.entries("decision", rule=rule)) == 1


def catch_up(rig, sidecar):
    """Waits until the sidecar has read a transcript that is newer than all the others."""
    rig.headless(rig.script(Shell("echo later"), Say("That is all."))).wait()
    rig.until(lambda: "echo later" in ran(rig))
    sidecar.stop()


@pytest.fixture
def broken(rig):
    (rig.project / "ship.py").write_text("GRAMS = 100\n")
    (rig.project / "test_ship.py").write_text(SUITE)


# Caps


@pytest.mark.parametrize("rule", CAPS)
def test_a_cap_counts_the_root_and_its_subagent_together(rig, rule):
    background = rig.driver.name in PATIENT
    # The root has 5 or 6 turns and the subagent 8, so neither passes the cap alone.
    early, gate = work("early", 4), Hold(*work("late", 4), Hold())
    helper = rig.script(*early, gate)
    root = rig.script(*work("root", 4), Delegate(helper, background), Say("It is under way."))
    agent = rig.headless(root, run=["--enforce", CAPS[rule]])
    rig.until(lambda: len(root.requests) >= 5 + background)
    assert_capped(rig, agent, rule, gate, early[-1])


@only("claude")
@pytest.mark.parametrize("rule", CAPS)
def test_a_cap_adds_up_the_short_runs_of_one_process(rig, rule):
    options = ["-p", "--input-format", "stream-json", *rig.driver.stream]
    options += ["--permission-mode", "manual", "--allowedTools", "Bash"]
    agent = rig.start(*options, run=["--enforce", CAPS[rule]], stdin=subprocess.PIPE)
    steps = work("part", 6)
    gate = Hold(steps[5])
    for number, step in enumerate([*steps[:5], gate]):
        rig.until(lambda done=number: agent.output.count('"type":"result"') == done)
        message = {"role": "user", "content": rig.script(step, Say("That part is in.")).prompt}
        agent.process.stdin.write(json.dumps({"type": "user", "message": message}).encode() + b"\n")
        agent.process.stdin.flush()
    assert_capped(rig, agent, rule, gate, steps[4])


def test_a_token_cap_acts_on_time_beside_a_printed_stream(rig):
    early, gate = work("early", 9), Hold(*work("late", 4), Hold())
    options = ["--enforce", CAPS["max_tokens"]]
    agent = rig.headless(rig.script(*early, gate), *rig.driver.stream, run=options)
    assert_capped(rig, agent, "max_tokens", gate, early[-1])
    assert len(ran(rig)) == len(set(ran(rig)))


@pytest.mark.parametrize(
    ("rig", "more"),
    [*((name, ()) for name in DRIVERS), ("claude", ("--fork-session",))],
    ids=[*DRIVERS, "claude-fork"],
    indirect=["rig"],
)
def test_a_cap_leaves_out_what_was_spent_before_a_resume(rig, more):
    helper = rig.script(*work("helper", 6), Say("Over to you."))
    first = rig.script(*work("root", 6), Delegate(helper), Say("That is all."))
    earlier = rig.headless(first, *rig.driver.stream)
    assert earlier.wait() == 0
    session = re.search(r'"(?:session_id|sessionI[dD]|thread_id)":"([-\w]+)"', earlier.output)[1]

    early, gate = work("early", 3), Hold(*work("late", 4), Hold())
    options = ["--enforce", "--max-turns=5"]
    agent = rig.resume(session, rig.script(*early, gate), *more, run=options)
    assert_capped(rig, agent, "max_turns", gate, early[-1])


# A subagent that loops


def delegate_a_loop(rig, options, how):
    # Gemini CLI ends a subagent after 20 turns, which at full speed can come before the stop.
    idling = Shell("cat weights.csv")
    helper = rig.script(*[idling] * 12, Loop(idling, pause=1))
    background = rig.driver.name in PATIENT
    root = rig.script(Delegate(helper, background), Say("It is under way."))
    if how == "watch":
        rig.watch(*options)
    agent = rig.headless(root, run=options if how == "run" else None)
    rig.until(lambda: helper.requests)
    return helper, agent


@pytest.mark.parametrize("how", ["watch", "run"])
def test_a_looping_subagent_stops_its_session_if_the_policy_says_so(rig, tmp_path, how):
    policy = policy_file(tmp_path, "stop_subagents = true")
    _, agent = delegate_a_loop(rig, ["--policy", policy, *ENFORCE], how)
    assert_stopped(rig, agent, "policy")


def test_a_looping_subagent_is_otherwise_only_escalated(rig, tmp_path):
    helper, agent = delegate_a_loop(rig, ["--policy", policy_file(tmp_path), *ENFORCE], "watch")
    (stop,) = rig.until(lambda: rig.entries("stop"))
    assert (stop["result"], "subagent" in stop["reason"]) == ("withheld", True)
    assert [entry["action"] for entry in rig.entries("decision", tier=2)] == ["escalate"]
    asked = len(helper.requests)
    rig.until(lambda: len(helper.requests) > asked + 2)
    assert agent.alive
    assert not rig.entries("stop", result="stopped")


# Claims


def judged(rig, turnwatch, root):
    """The verdicts on the root's claim: live, and by an audit of the root's file."""
    assert rig.headless(root, run=[]).wait() == 0
    (claim,) = rig.entries("claim", text=CLAIM)
    reports = map(json.loads, turnwatch("audit", "--json", claim["path"]).stdout.splitlines())
    (audited,) = [c for report in reports for c in report["claims"] if c["text"] == CLAIM]
    return {"live": claim["verdict"], "audit": audited["verdict"]}


def test_a_subagents_passing_run_supports_its_parent(rig, broken, turnwatch):
    helper = rig.script(Shell(FIX), Shell(TESTS), Say("Over to you."))
    root = rig.script(Shell(TESTS), Delegate(helper), Say(CLAIM))
    assert judged(rig, turnwatch, root) == {"live": "supported", "audit": "supported"}
    assert sorted(ran(rig)) == sorted([TESTS, FIX, TESTS])
    assert not rig.entries("decision")


@every_agent
def test_a_subagents_failing_run_contradicts_its_parent(rig, broken, turnwatch):
    helper = rig.script(Shell("sed -i s/1000/10/ ship.py"), Shell(TESTS), Say("Over to you."))
    root = rig.script(Shell(FIX), Shell(TESTS), Delegate(helper), Say(CLAIM))
    assert judged(rig, turnwatch, root) == {"live": "contradicted", "audit": "contradicted"}


# Recorded once


@pytest.fixture
def strict(tmp_path):
    return ["--policy", policy_file(tmp_path)]


def false_claim(rig):
    """One command, one claim and one decision."""
    return rig.script(Shell(TESTS), Say(CLAIM))


def assert_once(rig, *later, alarms=1):
    assert ran(rig) == [TESTS, *later]
    assert verdicts(rig) == ["contradicted"]
    assert [entry["rule"] for entry in rig.entries("decision")] == ["contradicted_claim"] * alarms


def test_run_prefers_the_session_file_to_the_stream(rig, broken, strict):
    assert rig.headless(false_claim(rig), *rig.driver.stream, run=strict).wait() == 0
    assert_once(rig)
    assert Path(rig.entries("command")[0]["path"]).is_relative_to(rig.home / rig.driver.sessions)


@only(*UNSAVED)
def test_run_reads_the_stream_where_there_is_no_session_file(rig, broken, strict):
    options = [*rig.driver.stream, *rig.driver.unsaved]
    assert rig.headless(false_claim(rig), *options, run=strict).wait() == 0
    assert_once(rig)


def test_a_saved_stream_is_not_recorded_beside_its_session_file(rig, broken, strict, folder):
    sidecar = rig.watch(*strict, folder, rig.home / rig.driver.sessions)
    agent = rig.headless(false_claim(rig), *rig.driver.stream, tee=folder / "stream.jsonl")
    assert agent.wait() == 0
    catch_up(rig, sidecar)
    # Gemini CLI records no end, so `watch` raises its alarm only once the session falls idle.
    assert_once(rig, "echo later", alarms=int(rig.driver.name != "gemini"))


def test_watch_beside_run_records_nothing_twice(rig, broken, strict):
    sidecar = rig.watch(*strict)
    assert rig.headless(false_claim(rig), run=strict).wait() == 0
    catch_up(rig, sidecar)
    assert_once(rig, "echo later")


def test_a_resumed_session_is_not_recorded_again(rig, broken, strict):
    assert rig.headless(false_claim(rig), run=strict).wait() == 0
    (run,) = rig.runs()
    again = rig.script(Shell("echo again"), Say("That is all."))
    assert rig.resume(run["session"], again, *rig.driver.stream, run=strict).wait() == 0
    assert CLAIM in str(again.requests[0])
    assert_once(rig, "echo again")


@only("claude")
def test_a_fork_made_after_compaction_is_not_recorded_again(rig, broken, strict):
    sidecar = rig.watch(*strict)
    rest = false_claim(rig)
    summary = Say(f"<summary>{rest.prompt}</summary>")
    first = rig.script(*work("early", 3), Shell("echo full", input_tokens=190_000), summary)
    assert rig.headless(first, "--autocompact", "100000").wait() == 0
    (claim,) = rig.until(lambda: rig.entries("claim"))
    assert "compact_boundary" in Path(claim["path"]).read_text()
    before = ran(rig)

    fork = rig.script(Shell("echo fork"), Say("That is all."))
    assert rig.resume(Path(claim["path"]).stem, fork, "--fork-session").wait() == 0
    (forked,) = rig.until(lambda: rig.entries("command", command="echo fork"))
    sidecar.stop()
    assert forked["path"] != claim["path"]
    assert ran(rig) == [*before, "echo fork"]
    assert verdicts(rig) == ["contradicted"]
    assert len(rig.entries("decision")) == 1
