"""Unknown never kills, and the agent is not trusted: each rule with real processes."""

import json
import os
import signal
import sys
import time
from datetime import UTC, datetime, timedelta

import psutil
import pytest

from tests import needs
from tests.live import ENFORCE, eventually, policy_file
from tests.transcripts import Claude, Own, Say, Shell, append, jsonl, looping


@pytest.fixture
def enforcing(watch, folder, tmp_path):
    def start(*arguments, tier3="", root=folder):
        return watch(root, "--policy", policy_file(tmp_path, tier3), *ENFORCE, *arguments)

    return start


def why_not_stopped(sidecar):
    def reasons():
        held = [entry["held"] for entry in sidecar.entries("decision") if entry["held"]]
        return held + [entry["reason"] for entry in sidecar.entries("stop", result="withheld")]

    return eventually(reasons)[0]


def pid_file(home, pid, session):
    entry = {"pid": pid, "sessionId": session, "cwd": "/srv/depot", "startedAt": time.time() * 1e3}
    append(home / ".claude" / "sessions" / f"{pid}.json", json.dumps(entry))


def test_without_enforce_it_records_what_it_would_have_done(watch, agent, folder, tmp_path):
    sidecar, looper = watch(folder, "--policy", policy_file(tmp_path)), agent(folder / "a.jsonl")
    looper.write(Own()(*looping(20)))
    (decision,) = eventually(lambda: sidecar.entries("decision", tier=3))
    assert (decision["action"], decision["held"]) == ("dry-run", "--enforce was not given")
    sidecar.stop()
    assert looper.alive


def test_enforce_refuses_an_uncalibrated_policy(turnwatch, folder):
    done = turnwatch("watch", folder, "--enforce")
    assert done.returncode == 64
    assert "--uncalibrated" in done.stderr


def test_history_uses_up_no_tier(enforcing, agent, folder):
    writer, path = Claude(), folder / "a.jsonl"
    append(path, writer(*looping(30)))
    looper, sidecar = agent(path), enforcing()
    sidecar.has_read(30)
    assert not sidecar.entries("decision")
    assert looper.alive
    looper.write(writer(*looping(1)))
    eventually(lambda: not looper.alive)


def test_old_timestamps_are_history_even_in_a_new_file(enforcing, agent, folder):
    sidecar, copier = enforcing(), agent(folder / "a.jsonl")
    copier.write(Claude(time=datetime.now(UTC) - timedelta(hours=1))(*looping(30)))
    sidecar.has_read(30)
    assert not sidecar.entries("decision")
    assert copier.alive


def test_a_run_that_has_ended_is_left_alone(enforcing, agent, folder):
    sidecar, holder, writer = enforcing(), agent(folder / "a.jsonl"), Own()
    append(folder / "a.jsonl", writer(*looping(20)) + writer.end())
    eventually(lambda: sidecar.entries("stop", result="finished"))
    assert holder.alive


def test_an_unmarked_final_reply_is_not_stopped_unless_the_work_goes_on(enforcing, agent, folder):
    sidecar, holder, writer = enforcing(), agent(folder / "a.jsonl"), Own()
    append(folder / "a.jsonl", writer(*looping(20), Say("I cannot fix this.")))
    sidecar.has_read(21)
    time.sleep(1)
    assert holder.alive
    holder.write(writer(*looping(1)))
    eventually(lambda: not holder.alive)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (lambda: Own(interactive=True)(*looping(20)), "interactive"),
        (lambda: Claude(entrypoint="cli")(*looping(20)), "interactive"),
        (lambda: Own(shared=True)(*looping(20)), "serves other tasks"),
        (lambda: Own()(*looping(20), {"type": "waiting"}), "waiting for a person"),
        (
            lambda: Own()(*looping(10)) + "{torn\n" + Own()(*looping(8)).split("\n", 2)[2],
            "unreadable",
        ),
        (lambda: Claude(isSidechain=True, agentId="a1")(*looping(20)), "subagent"),
    ],
    ids=["interactive", "interactive Claude", "shared", "waiting", "unreadable", "subagent"],
)
def test_in_doubt_it_escalates_and_says_why(enforcing, agent, folder, receiver, text, reason):
    sidecar, holder = enforcing("--webhook", receiver.url), agent(folder / "a.jsonl")
    append(folder / "a.jsonl", text())
    assert reason in why_not_stopped(sidecar)
    eventually(lambda: any(reason in (body["data"]["held"] or "") for body in receiver.bodies))
    sidecar.stop()
    assert holder.alive


def test_a_policy_may_allow_stopping_interactive_runs(enforcing, agent, folder):
    enforcing(tier3="stop_interactive = true")
    looper = agent(folder / "a.jsonl")
    looper.write(Own(interactive=True)(*looping(20)))
    eventually(lambda: not looper.alive)


def test_no_process_or_two_mean_no_signal(enforcing, agent, folder):
    sidecar = enforcing()
    append(folder / "a.jsonl", Own()(*looping(20)))
    assert "no process" in why_not_stopped(sidecar)
    rivals = [agent(folder / "b.jsonl"), agent(folder / "b.jsonl")]
    rivals[0].write(Own()(*looping(20)))
    eventually(lambda: len(sidecar.entries("stop", result="withheld")) == 2)
    assert "2 separate processes" in sidecar.entries("stop")[1]["reason"]
    assert all(rival.alive for rival in rivals)


@pytest.mark.parametrize("pinned", [False, True])
def test_a_process_that_serves_another_task_is_not_signalled(enforcing, agent, folder, pinned):
    runner = agent(folder / "a.jsonl", folder / "b.jsonl")
    sidecar = enforcing(*(["--pid", runner.pid] if pinned else []))
    append(folder / "b.jsonl", Own()(Shell("ls")))
    sidecar.has_read(1)
    runner.write(Own()(*looping(20)))
    assert "serve" in why_not_stopped(sidecar)
    assert runner.alive


def test_pid_ties_a_process_that_holds_no_file(enforcing, agent, folder):
    idle = agent()
    enforcing("--pid", idle.pid)
    append(folder / "a.jsonl", Own()(*looping(20)))
    eventually(lambda: not idle.alive)


def test_claude_codes_pid_file_ties_a_process(enforcing, agent, home):
    projects, claude, writer = home / ".claude" / "projects", agent(), Claude()
    bystander = agent()
    pid_file(home, claude.pid, writer.session)
    pid_file(home, bystander.pid, "another session")
    enforcing(root=projects)
    append(projects / "-srv" / f"{writer.session}.jsonl", writer(*looping(20)))
    eventually(lambda: not claude.alive)
    assert bystander.alive


def test_a_pid_file_from_before_the_process_means_a_reused_pid(enforcing, agent, home):
    projects, successor, writer = home / ".claude" / "projects", agent(), Claude()
    pid_file(home, successor.pid, writer.session)
    os.utime(home / ".claude" / "sessions" / f"{successor.pid}.json", (time.time() - 600,) * 2)
    sidecar = enforcing(root=projects)
    append(projects / "-srv" / "a.jsonl", writer(*looping(20)))
    assert "no live pid file" in why_not_stopped(sidecar)
    assert successor.alive


def test_a_forged_pid_file_cannot_aim_at_the_sidecar(enforcing, home):
    projects, writer = home / ".claude" / "projects", Claude()
    sidecar = enforcing(root=projects)
    pid_file(home, sidecar.process.pid, writer.session)
    append(projects / "-srv" / "a.jsonl", writer(*looping(20)))
    assert "turnwatch itself" in why_not_stopped(sidecar)


def test_an_ancestor_and_init_are_refused_as_pid(turnwatch, folder):
    for pid, why in ((os.getpid(), "ancestor"), (1, "init")):
        done = turnwatch("watch", folder, "--pid", pid)
        assert done.returncode == 64
        assert why in done.stderr


def test_an_inferred_process_must_belong_to_the_transcripts_owner(enforcing, agent, folder):
    needs.root()
    sidecar, looper = enforcing(), agent(folder / "a.jsonl")
    os.chown(folder / "a.jsonl", 54321, 54321)
    looper.write(Own()(*looping(20)))
    assert "owner" in why_not_stopped(sidecar)
    assert looper.alive


def test_the_whole_tree_goes_even_if_it_resists(enforcing, agent, folder):
    stubborn = (
        "import signal, time; signal.signal(15, signal.SIG_IGN); print(flush=True); time.sleep(99)"
    )
    prelude = (
        "import subprocess\n"
        f"child = subprocess.Popen([{sys.executable!r}, '-c', {stubborn!r}],"
        " start_new_session=True, stdout=subprocess.PIPE)\n"
        "child.stdout.readline(); print(child.pid)\n"
    )
    sidecar, looper = enforcing(), agent(folder / "a.jsonl", prelude=prelude)
    child = psutil.Process(int(looper.said[0]))
    looper.write(Own()(*looping(20)))
    (stop,) = eventually(lambda: sidecar.entries("stop"))
    assert (stop["result"], stop["signalled"], stop["killed"]) == ("stopped", 2, 1)
    assert not child.is_running() or child.status() == psutil.STATUS_ZOMBIE
    assert looper.process.wait() == -signal.SIGTERM


def test_transcript_text_cannot_forge_a_log_line_or_move_the_cursor(watch, folder, tmp_path):
    sidecar = watch(folder, "--policy", policy_file(tmp_path))
    header = {"turnwatch": 1, "session": "s"}
    turn = {"type": "turn", "calls": [{"command": "ls\x1b[2J\nforged", "exit_code": 1}]}
    append(folder / "a\x1b[2J\n.jsonl", jsonl([header, *[turn] * 20]))
    (line, *_) = eventually(lambda: sidecar.logged("decision"))
    assert line["path"].endswith("a\ufffd[2J .jsonl")
