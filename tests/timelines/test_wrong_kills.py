"""A healthy agent lives, whatever is decided about a run that resembles its own."""

import signal
import time

import pytest

from tests.live import ENFORCE, eventually, policy_file
from tests.scenes import HookTask, continuing, stops_a_loop, suspend
from tests.transcripts import Claude, Edit, Own, Say, Shell, append, healthy, looping

SHARED = [Shell(f"cat shared_{n}", 0, f"line {n}") for n in range(3)]


def goes_on(sidecar, process, writer, command):
    """A healthy step, which the sidecar has chained when this returns."""
    process.write(writer(Shell(command, 0, f"what {command} shows")))
    eventually(lambda: sidecar.entries("command", command=command) or not process.alive)


def test_a_task_that_repeats_a_sessions_records_does_not_get_it_killed(
    watch, agent, folder, tmp_path
):
    sidecar = watch(folder, "--policy", policy_file(tmp_path, "grace_seconds = 2"), *ENFORCE)
    session, writer = agent(folder / "a.jsonl"), Claude()
    start = writer(*SHARED)
    session.write(start)
    sidecar.has_read(3)
    HookTask().send(sidecar, start + continuing(writer.session)(*looping(25)))
    eventually(lambda: sidecar.entries("decision", tier=3))
    goes_on(sidecar, session, writer, "ls later")
    stops_a_loop(folder / "witness.jsonl")
    assert session.alive
    assert not sidecar.entries("stop", path=str(folder / "a.jsonl"))


def test_waking_past_a_deadline_it_reads_before_it_kills(watch, agent, folder, tmp_path):
    pinned, writer, path = agent(), Claude(), folder / "a.jsonl"
    policy = policy_file(tmp_path, "grace_seconds = 5")
    sidecar = watch(folder, "--pid", pinned.pid, "--policy", policy, *ENFORCE)
    append(path, writer(*looping(20)))
    (run,) = eventually(lambda: [run for run in sidecar.runs() if run["deadline"]])

    suspend(sidecar.process)
    append(path, writer(Say("I give up.")) + writer.prompt("Add a README.") + writer(*healthy(3)))
    time.sleep(max(0, run["deadline"] - time.time()) + 1)
    sidecar.process.send_signal(signal.SIGCONT)

    eventually(lambda: sidecar.entries("stop"))
    sidecar.has_read(24)
    sidecar.stop()
    assert pinned.alive
    assert [(e["run"], e["result"]) for e in sidecar.entries("stop")] == [(run["run"], "finished")]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["ended", "killed"])
def test_a_refused_order_to_stop_is_dropped(
    watch, agent, folder, tmp_path, turnwatch, state, number
):
    options, path = (folder, "--policy", policy_file(tmp_path), *ENFORCE), folder / "a.jsonl"
    first, writer = watch(*options), Own()
    append(path, writer(Edit("ship.py")))
    (run,) = eventually(first.runs)
    refused = turnwatch("stop", run["run"], "--state", state)
    assert (refused.returncode, "no process" in refused.stderr) == (1, True)
    first.stop(number)

    worker, second = agent(path), watch(*options)
    goes_on(second, worker, writer, "ls later")
    stops_a_loop(folder / "witness.jsonl")
    assert worker.alive
    assert second.api(f"runs/{run['run']}").json()["deadline"] is None
