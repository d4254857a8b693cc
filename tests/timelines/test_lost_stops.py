"""No stop or alert that is due is lost, and no limit is passed."""

import shutil
import time
from collections import Counter
from contextlib import ExitStack

import pytest

from tests.alertmanager import running_alertmanager
from tests.live import ENFORCE, entries, eventually, policy_file
from tests.scenes import DATABASE, HookTask, hook, running
from tests.transcripts import FAILED, Claude, Own, Say, Shell, append, looping


@pytest.fixture
def lenient(tmp_path):
    """Flags a looping run by its 6th turn and escalates it near its 9th, but never stops it."""
    return append(
        tmp_path / "lenient.toml",
        'version = 1\nbase = "none"\n[score]\nversion = 1\n[tier1]\nrules = ["score"]\nthreshold = 0.1\n'
        '[tier2]\nrules = ["score", "contradicted_claim"]\nthreshold = 0.2\n',
    )


class HookedAgent:
    """No process is tied to it, so only its next hook can halt it."""

    def __init__(self, folder):
        self._path, self._writer = folder / "a.jsonl", Claude()

    def is_halted_after(self, sidecar, *steps):
        append(self._path, self._writer(*steps))
        return hook(sidecar, self._writer.session).get("continue") is False


class BatchTask:
    def __init__(self, _folder):
        self._task, self._writer = HookTask(), Own()

    def is_halted_after(self, sidecar, *steps):
        return self._task.send(sidecar, self._writer(*steps))["stop"]


def results(state):
    return Counter(entry["result"] for entry in entries(state, "stop"))


@pytest.mark.parametrize("kind", [HookedAgent, BatchTask])
@pytest.mark.parametrize(
    ("turns", "tiers", "restart"),
    [(5, [1], False), (12, [1, 2], False), (1, [], True)],
    ids=["a flag", "an escalation", "a restart"],
)
def test_an_order_that_waits_for_the_agent_outlasts(
    watch, folder, lenient, turnwatch, state, kind, turns, tiers, restart
):
    options, caller = (folder, "--policy", lenient, *ENFORCE), kind(folder)
    sidecar = watch(*options)
    assert not caller.is_halted_after(sidecar, *looping(1))
    (run,) = eventually(sidecar.runs)
    assert not caller.is_halted_after(sidecar)
    ordered = turnwatch("stop", run["run"], "--state", state, "--by", "on-call")
    assert ordered.returncode == 0, ordered.stderr
    if restart:
        sidecar.close()
        sidecar = watch(*options)

    halted = caller.is_halted_after(sidecar, *looping(turns))
    sidecar.has_read(turns)
    eventually(lambda: halted or caller.is_halted_after(sidecar), 10)
    (stop,) = sidecar.entries("stop", result="stopped")
    assert stop["by"] == "on-call from 127.0.0.1"
    assert [entry["tier"] for entry in sidecar.entries("decision")] == tiers


def test_run_commands_on_one_state_folder_share_the_hourly_cap(folder, tmp_path, state):
    options = ("--policy", policy_file(tmp_path, "kills_per_hour = 2"), *ENFORCE)
    writers = {folder / f"{n}.jsonl": Own() for n in range(5)}
    with ExitStack() as stack:
        fleet = [stack.enter_context(running(state, path, *options)) for path in writers]
        for process, (path, writer) in zip(fleet, writers.items(), strict=True):
            process.stdout.readline()
            append(path, writer(*looping(1)))
        eventually(lambda: len(entries(state, "command")) == 5)
        for path, writer in writers.items():
            append(path, writer(*looping(20)))
        eventually(lambda: results(state).total() >= 5)
        for process in fleet:
            process.stdin.close()
        assert sorted(process.wait(60) for process in fleet) == [0, 0, 0, 143, 143]
    assert len(entries(state, "stop", result="stopped")) == 2
    assert all("2 stops an hour" in e["reason"] for e in entries(state, "stop", result="withheld"))


@pytest.mark.parametrize("restart", [False, True], ids=["at once", "after a restart"])
def test_tasks_have_an_hourly_cap_of_their_own(watch, agent, folder, tmp_path, state, restart):
    options = (folder, "--policy", policy_file(tmp_path, "kills_per_hour = 2"), *ENFORCE)
    sidecar, tasks = watch(*options), [HookTask() for _ in range(3)]
    for task in tasks:
        task.send(sidecar, Own()(*looping(20)))
    sidecar.has_read(60)
    assert sum(task.send(sidecar)["stop"] for task in tasks) == 2
    if restart:
        sidecar.stop()
        sidecar = watch(*options)

    paths = [folder / f"{n}.jsonl" for n in range(3)]
    fleet = [agent(path) for path in paths]
    for each in fleet:
        each.write(Own()(*looping(20)))
    eventually(lambda: all(sidecar.entries("stop", path=str(path)) for path in paths))
    assert sum(not each.alive for each in fleet) == 2


def test_wandering_after_a_contradicted_claim_has_its_own_alert_and_nudge(
    watch, folder, lenient, receiver
):
    sidecar = watch(folder, "--policy", lenient, "--webhook", receiver.url)
    writer, path = Claude(), folder / "a.jsonl"
    append(path, writer(Shell("pytest", 1, FAILED), Say("All tests pass.")))
    receiver.wait_for(1)
    append(path, writer(*looping(15)))
    sidecar.has_read(17)
    told = hook(sidecar, writer.session, "PostToolUseFailure")
    sidecar.stop()
    assert [body["data"]["rule"] for body in receiver.bodies] == ["contradicted_claim", "score"]
    assert "`pytest -q` failed in the same way" in told["hookSpecificOutput"]["additionalContext"]


@pytest.mark.parametrize("finishes", ["after the restart", "while no sidecar runs"])
def test_an_open_alert_is_resolved_across_a_restart(watch, folder, tmp_path, lenient, finishes):
    writer, path = Claude(), folder / "a.jsonl"
    with running_alertmanager(tmp_path) as alertmanager:
        options = (folder, "--policy", lenient, "--alertmanager", alertmanager.url)
        first = watch(*options)
        append(path, writer(*looping(12)))
        eventually(alertmanager.alerts)
        first.stop()
        if finishes == "after the restart":
            watch(*options)
        assert alertmanager.alerts()
        append(path, writer(Say("I give up.")))
        if finishes == "while no sidecar runs":
            watch(*options)
        eventually(lambda: not alertmanager.alerts(), 20)


@pytest.mark.parametrize("deleted", ["the folder", "the database"])
def test_with_nowhere_to_record_nothing_is_killed_and_it_says_that_it_is_unwell(
    watch, agent, folder, tmp_path, state, deleted
):
    sidecar = watch(folder, "--policy", policy_file(tmp_path), *ENFORCE)
    looper, writer = agent(folder / "a.jsonl"), Own()
    looper.write(writer(*looping(2)))
    eventually(lambda: len(sidecar.entries("command")) == 2)
    if deleted == "the folder":
        shutil.rmtree(state)
    else:
        (state / DATABASE).unlink()

    looper.write(writer(*looping(20)))
    eventually(lambda: sidecar.http.get("/healthz").status_code == 503 or not looper.alive)
    time.sleep(2)  # no other loop can be stopped now, to show that this one had its chance
    assert (looper.alive, sidecar.http.get("/healthz").status_code) == (True, 503)
