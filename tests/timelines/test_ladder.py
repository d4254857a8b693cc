"""What can happen between a Tier 3 decision and the stop."""

import json
import os

import pytest

from tests.live import ENFORCE, eventually, policy_file
from tests.transcripts import Own, Shell, append, looping


@pytest.fixture
def condemned(watch, agent, folder, tmp_path, receiver):
    """A run in its grace period: gives the sidecar, the agent, its writer and the run's id."""

    def start(grace):
        policy = policy_file(tmp_path, f"grace_seconds = {grace}")
        sidecar = watch(folder, "--policy", policy, *ENFORCE, "--webhook", receiver.url)
        looper, writer = agent(folder / "a.jsonl"), Own(cwd="/srv/depot")
        looper.write(writer(*looping(15)))
        sidecar.has_read(15)
        return sidecar, looper, writer, receiver.wait_for(2)[1].json["data"]["run"]

    return start


def test_the_alert_says_where_why_until_when_and_how_to_spare(condemned, receiver, turnwatch):
    sidecar, looper, writer, run = condemned(600)
    data = receiver.bodies[1]["data"]
    assert (data["folder"], data["host"]) == ("/srv/depot", os.uname().nodename)
    assert "`pytest -q` failed in the same way" in data["evidence"][0]
    assert data["deadline"] > receiver.bodies[1]["timestamp"]
    assert turnwatch(*data["spare"].split()[1:], "--by", "the night shift").returncode == 0

    looper.write(writer(*looping(30)))
    sidecar.has_read(45)
    (order,) = sidecar.entries("order", run=run)
    assert (order["order"], order["by"]) == ("spare", "the night shift from 127.0.0.1")
    assert (sidecar.runs()[0]["phase"], sidecar.runs()[0]["deadline"]) == ("spared", None)
    assert len(sidecar.entries("decision")) == 2
    assert looper.alive


def test_an_extended_run_is_judged_anew_after_its_turns(condemned, turnwatch, state):
    sidecar, looper, writer, run = condemned(600)
    assert turnwatch("extend", run[:6], "--turns", 5, "--state", state).returncode == 0
    looper.write(writer(*looping(8)))
    sidecar.has_read(23)
    later = sidecar.entries("decision", episode=2)
    assert [(entry["tier"], entry["turn"]) for entry in later] == [(2, 21), (3, 21)]


def test_a_person_can_stop_it_now(condemned, turnwatch, state):
    sidecar, looper, _, run = condemned(600)
    status = turnwatch("status", "--state", state).stdout
    assert f"{run[:8]}  stops in" in status
    assert "Of 1 run, 1 wandered" in status
    done = turnwatch("stop", run, "--state", state, "--by", "on-call")
    assert done.stdout == f"Run {run} is stopped.\n"
    assert not looper.alive
    assert sidecar.entries("stop")[0]["by"] == "on-call from 127.0.0.1"
    assert "has been stopped" in turnwatch("spare", run, "--state", state).stderr


def test_an_order_to_stop_says_why_it_cannot_be_carried_out(watch, folder, turnwatch, state):
    sidecar = watch(folder, *ENFORCE)
    append(folder / "a.jsonl", Own()(Shell("ls")))
    sidecar.has_read(1)
    done = turnwatch("stop", sidecar.runs()[0]["run"], "--state", state)
    assert done.returncode == 1
    assert "no process" in done.stderr
    assert "no run 'ffffffff0' is known" in turnwatch("spare", "ffffffff0", "--state", state).stderr


def test_a_grace_period_outlasts_a_restart(condemned, watch, folder, tmp_path):
    first, looper, writer, _ = condemned(3)
    first.close()
    second = watch(folder, "--policy", tmp_path / "strict.toml", *ENFORCE)
    eventually(lambda: looper.write(writer(*looping(1))) or not looper.alive)
    assert len(second.entries("decision", tier=3)) == 1


def test_the_hourly_cap_saves_the_rest_of_the_fleet(watch, agent, folder, tmp_path):
    sidecar = watch(folder, "--policy", policy_file(tmp_path, "kills_per_hour = 2"), *ENFORCE)
    fleet = [agent(folder / f"{n}.jsonl") for n in range(4)]
    for each in fleet:
        each.write(Own()(*looping(20)))
    eventually(lambda: len(sidecar.entries("stop")) == 4)
    assert sum(each.alive for each in fleet) == 2
    assert "2 stops an hour" in sidecar.entries("stop", result="withheld")[0]["reason"]


def test_a_run_that_goes_silent_mid_task_is_escalated(watch, folder, tmp_path, receiver):
    policy = policy_file(tmp_path, tier2="silence_seconds = 1")
    sidecar, done = watch(folder, "--policy", policy, "--webhook", receiver.url), Own()
    append(folder / "done.jsonl", done(Shell("ls")) + done.end())
    append(folder / "silent.jsonl", Own()(Shell("ls")))
    receiver.wait_for(1)
    assert [(e["rule"], e["path"]) for e in sidecar.entries("decision")] == [
        ("silence", str(folder / "silent.jsonl"))
    ]


def test_one_edit_disarms_and_a_bad_edit_changes_nothing(condemned, tmp_path):
    sidecar, looper, writer, _ = condemned(600)
    (tmp_path / "strict.toml").write_text("version = 1\n[tier3]\nrulez = []\n")
    assert "tier3.rulez" in eventually(lambda: sidecar.logged("policy refused"))[0]["cause"]
    assert sidecar.metric("tier3_armed", policy="strict") == 1

    (tmp_path / "strict.toml").write_text("version = 1\n")
    eventually(lambda: sidecar.metric("tier3_armed", policy="strict") == 0)
    looper.write(writer(*looping(10)))
    sidecar.has_read(25)
    assert sidecar.runs()[0]["deadline"] is None
    assert [entry["armed"] for entry in sidecar.entries("policy")] == [True, False]


@pytest.fixture
def calibrated(turnwatch, tmp_path):
    """A policy calibrated on short healthy runs of the model "known"."""

    def make(tier3=""):
        for n in range(60):
            steps = [Shell(f"cat {turn}", 0, f"text {n} {turn}") for turn in range(8)]
            append(tmp_path / "good" / f"{n}.jsonl", Own(model="known")(*steps, *looping(4)))
        base, out = policy_file(tmp_path, tier3, name="base"), tmp_path / "fleet.toml"
        done = turnwatch("calibrate", "--good", tmp_path / "good", "--policy", base, "--out", out)
        assert done.returncode == 0, done.stderr
        return out

    return make


def test_a_calibration_arms_only_for_the_runs_that_it_covers(watch, agent, folder, calibrated):
    sidecar = watch(folder, "--policy", calibrated(), "--enforce")
    known, other = agent(folder / "known.jsonl"), agent(folder / "other.jsonl")
    other.write(Own(model="other")(*looping(20)))
    known.write(Own(model="known")(*looping(20)))
    eventually(lambda: not known.alive)
    eventually(lambda: sidecar.metric("runs_outside_calibration_total") == 1)
    assert other.alive


def test_exempt_runs_are_only_observed_and_can_disarm_the_policy(
    watch, agent, folder, calibrated, receiver, turnwatch, state
):
    options = (folder, "--policy", calibrated("exempt_share = 1"), "--enforce")
    sidecar = watch(*options, "--webhook", receiver.url)
    loopers = [agent(folder / f"{n}.jsonl") for n in range(4)]
    for looper in loopers:
        looper.write(Own(model="known")(*looping(20)))
    sidecar.has_read(80)
    first, *others = (run["run"] for run in sidecar.runs())
    assert turnwatch("outcome", first, "--solved", "--state", state).returncode == 0
    assert sidecar.metric("false_positive_ratio", policy="fleet") == 1
    assert sidecar.metric("tier3_armed", policy="fleet") == 1
    for run in others:
        sidecar.api(f"runs/{run}/outcome", {"solved": True}).raise_for_status()

    assert [request.json["type"] for request in receiver.wait_for(1)] == ["policy.disarmed"]
    assert all(looper.alive for looper in loopers)
    sidecar.stop()
    assert watch(*options).metric("tier3_armed", policy="fleet") == 0


def test_an_outcome_can_be_reported_after_the_sidecar_has_gone(watch, folder, turnwatch, state):
    sidecar = watch(folder)
    append(folder / "a.jsonl", Own()(Shell("ls")))
    sidecar.stop()
    run = json.loads(turnwatch("status", "--state", state, "--json").stdout)["run"]
    assert turnwatch("outcome", run, "--unsolved", "--state", state).returncode == 0
    assert sidecar.entries("outcome", run=run, solved=False)
