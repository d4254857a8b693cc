"""What release af8b1b0 wrote opens whole, and means what it meant. make.py made the files."""

import csv
import json
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from tests.live import ENFORCE, TURNWATCH, entries, eventually
from tests.release.depot import DEPOT, mounted
from tests.release.make import CALIBRATION, OWN_SETTINGS, POLICIES, STATE
from tests.scenes import continuing, stops_a_loop
from tests.transcripts import Own, Shell, append, jsonl, looping, objects

WRITTEN = Path(__file__).with_name("af8b1b0")
LEDGER = objects((WRITTEN / "depot.ledger.jsonl").read_text())
RUNS = {run["session"]: run for run in objects((WRITTEN / "status.jsonl").read_text())}


@pytest.fixture
def files(tmp_path):
    """A copy, since opening a database may change it.

    The two policies that no release calibrated get the lines that keep their meaning.
    """
    copy = shutil.copytree(WRITTEN, tmp_path / "srv" / "depot")
    for policy in (copy / "strict.toml", copy / "observed.toml"):
        policy.write_text(f'base = "none"\nscore.version = 1\n{policy.read_text()}')
    return copy


@pytest.fixture
def depot(files):
    with mounted(files.parent) as inside:
        yield inside


@pytest.fixture
def succeeds(turnwatch):
    def run(*arguments, **options):
        done = turnwatch(*arguments, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture
def succeeds_in_depot(depot):
    def run(*arguments):
        command = list(map(str, [*depot.prefix(), *TURNWATCH, *arguments]))
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture
def restart(watch, depot):
    def start(*options, env=None):
        arguments = (DEPOT / "transcripts", *POLICIES, *ENFORCE, *options)
        env = {"TURNWATCH_TOKEN": "the-token-of-the-operator", **(env or {})}
        sidecar = watch(*arguments, state=STATE, prefix=depot.prefix(), env=env)
        sidecar.state = depot.folder / "state"
        return sidecar

    return start


@pytest.fixture
def agent_of(agent, depot):
    """The process of a run that the release left open, with a writer for its next steps."""

    def start(session):
        path = depot.folder / Path(RUNS[session]["path"]).relative_to(DEPOT)
        return agent(path, prelude=depot.prelude), continuing(session)

    return start


def stops_another_loop(depot):
    stops_a_loop(depot.folder / "transcripts" / "witness.jsonl", prelude=depot.prelude)


def since_the_release(sidecar, kind, **fields):
    return [entry for entry in sidecar.entries(kind, **fields) if entry["seq"] > len(LEDGER)]


def cut_to(found, wanted):
    """Without the members that a later release has added."""
    if isinstance(found, dict) and isinstance(wanted, dict):
        return {key: cut_to(found[key], wanted[key]) for key in wanted if key in found}
    return found


def shares(evaluation):
    return {
        (row["method"], row["margin"], row["good_killed"]["value"], row["turns_saved"]["value"])
        for row in evaluation["rows"]
    }


def test_status_lists_every_run_as_it_stood(succeeds, files):
    listed = objects(succeeds("status", "--json", "--state", files / "state"))
    assert sorted(run["session"] for run in listed) == sorted(RUNS)
    for run in listed:
        wanted = dict(RUNS[run["session"]])
        del wanted["active"]  # it depends on today's date
        if run["session"] == "refused":
            del wanted["deadline"]  # the release left one behind
        assert cut_to(run, wanted) == wanted


def test_the_ledger_verifies_and_is_exported_byte_for_byte(succeeds, files):
    state, export = files / "state", files / "depot.ledger.jsonl"
    trusted = ("--public-key", files / "turnwatch.pub", "--checkpoint", state / "checkpoint.json")
    for source in (("--state", state), (export,)):
        assert str(len(LEDGER)) in succeeds("ledger", "verify", *source, *trusted)
    assert succeeds("ledger", "export", "--state", state) == export.read_text()
    assert succeeds("ledger", "key", "--state", state) == (files / "turnwatch.pub").read_text()


def test_its_transcripts_still_match_what_was_chained_from_them(succeeds_in_depot):
    said = succeeds_in_depot("ledger", "verify", "--state", STATE, "--transcripts")
    chained = sum(entry["kind"] == "command" for entry in LEDGER)
    assert f"{chained} match, 0 differ, 0 unchecked" in said


def test_label_finds_the_outcomes_that_were_reported(succeeds_in_depot, files):
    def rows(name):
        return sorted(csv.reader((files / name).read_text().splitlines()))

    succeeds_in_depot("label", "--state", STATE, "--out", DEPOT / "again.csv", *CALIBRATION[:2])
    assert rows("again.csv") == rows("labels.csv")


@pytest.mark.parametrize("source", ["depot.signals.jsonl", "labels.csv"])
def test_calibrate_and_evaluate_give_the_releases_figures(succeeds, files, source):
    given = (files / source, "--policy", files / "strict.toml", "--jobs", 1)
    succeeds("calibrate", *given, *CALIBRATION[2:], "--out", files / "again.toml")
    again, then = (
        tomllib.loads((files / f"{n}.toml").read_text()) for n in ("again", "calibrated")
    )
    assert cut_to(again, then) == then

    found = json.loads(succeeds("evaluate", *given, *CALIBRATION[2:4], "--json"))
    wanted = json.loads((files / "evaluation.json").read_text())
    assert (found["good_runs"], found["wasted_runs"]) == (10, 1)
    assert shares(found) >= shares(wanted)


def test_its_calibrated_policy_is_still_armed(watch, folder, files):
    sidecar = watch(folder, "--policy", files / "calibrated.toml", "--enforce")
    assert sidecar.metric("false_positive_budget_ratio", policy="calibrated") == 0.3
    append(folder / "a.jsonl", Own(model="known")(*looping(12)))
    (decision,) = eventually(lambda: sidecar.entries("decision", tier=3))
    assert (decision["action"], decision["turn"], decision["threshold"]) == ("stop", 6, 0.098865)


def test_its_receivers_file_reaches_both_receivers(succeeds_in_depot, files, receiver, monkeypatch):
    monkeypatch.setenv("TURNWATCH_RECEIVER_PAGER", receiver.url)
    (files / "inbox").mkdir()
    succeeds_in_depot("test-alert", "--receivers", DEPOT / "receivers.toml")
    kept = [json.loads(file.read_text()) for file in (files / "inbox").iterdir()]
    assert [body["type"] for body in receiver.bodies + kept] == ["alert.test"] * 2


def test_its_hooks_are_recognised_when_they_are_replaced_or_removed(succeeds, files):
    settings = files / "settings.json"
    removed = shutil.copy(settings, files / "removed.json")
    succeeds("hooks", "--remove", "--settings", removed)
    assert json.loads(removed.read_text()) == OWN_SETTINGS

    fresh = append(files / "fresh.json", json.dumps(OWN_SETTINGS))
    for file in (settings, fresh):
        succeeds("hooks", "--install", "--settings", file)
    assert json.loads(settings.read_text()) == json.loads(fresh.read_text())


def test_a_restart_doubles_no_entry_and_no_run(restart, succeeds_in_depot, files):
    sidecar = restart()
    # A new step at the end of each transcript shows that all before it has been read again.
    open_runs = {session: run for session, run in RUNS.items() if not run["ended"]}
    del open_runs["task"]
    step = Shell("ls later", 0, "news")
    for session, run in RUNS.items():
        path = files / Path(run["path"]).relative_to(DEPOT)
        if session in open_runs:
            append(path, continuing(session)(step))
        elif run["ended"]:
            append(path, jsonl(objects(Own()(step))[1:]))
    written = len(RUNS) - 1
    eventually(lambda: len(sidecar.entries("command", command=step.command)) == written)
    assert sidecar.stop() == 0

    commands = since_the_release(sidecar, "command")
    assert [entry["command"] for entry in commands] == [step.command] * written
    for kind in ("claim", "decision", "order", "outcome", "tamper"):
        assert since_the_release(sidecar, kind) == []
    assert {entry["run"] for entry in commands} >= {run["run"] for run in open_runs.values()}
    listed = objects(succeeds_in_depot("status", "--json", "--state", STATE))
    assert len(listed) == len(RUNS) + written - len(open_runs)
    assert entries(files / "state", "checkpoint")[-1]["seq"] > commands[-1]["seq"]
    kept = WRITTEN / "state" / "checkpoint.json"
    trusted = ("--public-key", DEPOT / "turnwatch.pub", "--checkpoint", kept)
    succeeds_in_depot("ledger", "verify", "--state", STATE, "--transcripts", *trusted)


def test_a_spared_run_stays_spared(restart, agent_of, depot):
    (looper, writer), sidecar, run = agent_of("spared"), restart(), RUNS["spared"]["run"]
    looper.write(writer(*looping(20)))
    eventually(lambda: len(since_the_release(sidecar, "command", run=run)) == 20)
    stops_another_loop(depot)
    assert looper.alive
    assert sidecar.api(f"runs/{run}").json()["phase"] == "spared"
    assert since_the_release(sidecar, "decision", run=run) == []


def test_a_condemned_run_is_stopped_at_its_next_turn_and_not_before(restart, agent_of, depot):
    (looper, writer), sidecar, run = agent_of("condemned"), restart(), RUNS["condemned"]["run"]
    stops_another_loop(depot)
    assert looper.alive
    found = sidecar.api(f"runs/{run}").json()
    assert (found["phase"], found["deadline"]) == ("condemned", RUNS["condemned"]["deadline"])

    looper.write(writer(*looping(1)))
    (stop,) = eventually(lambda: sidecar.entries("stop", run=run, result="stopped"))
    assert (stop["by"], stop["pid"]) == ("policy", looper.pid)
    assert since_the_release(sidecar, "decision", run=run) == []


def test_an_exempt_run_stays_exempt(restart, agent_of, depot, files):
    policy = files / "observed.toml"  # so that a new draw would not make it exempt
    policy.write_text(policy.read_text().replace("exempt_share = 1", "exempt_share = 0"))
    (looper, writer), sidecar = agent_of("exempt"), restart()
    looper.write(writer(*looping(20)))
    (decision,) = eventually(lambda: sidecar.entries("decision", run=RUNS["exempt"]["run"], tier=3))
    stops_another_loop(depot)
    assert (decision["action"], looper.alive) == ("exempt", True)


def test_a_run_whose_stop_the_release_refused_is_not_killed(restart, agent_of, depot):
    (worker, writer), sidecar, run = agent_of("refused"), restart(), RUNS["refused"]["run"]
    worker.write(writer(Shell("ls later", 0, "news")))
    eventually(lambda: since_the_release(sidecar, "command", run=run))
    stops_another_loop(depot)
    assert worker.alive
    assert sidecar.api(f"runs/{run}").json()["deadline"] is None


def test_the_alerts_that_waited_are_delivered_once(restart, files, receiver):
    (files / "inbox").mkdir()
    pager = {"TURNWATCH_RECEIVER_PAGER": receiver.url}
    sidecar = restart("--receivers", DEPOT / "receivers.toml", env=pager)
    eventually(lambda: sidecar.metric("alerts_delivered_total", receiver="inbox") == 2)
    sidecar.stop()
    bodies = [json.loads(file.read_text()) for file in (files / "inbox").iterdir()]
    decided = [entry for entry in LEDGER if entry["kind"] == "decision" and entry["tier"] == 3]
    assert sorted((body["type"], body["id"], body["data"]["run"]) for body in bodies) == sorted(
        ("run.condemned", entry["key"], entry["run"]) for entry in decided
    )


def test_the_report_tells_what_became_of_its_runs(succeeds, files):
    said = succeeds("report", "--state", files / "state", "--since", "all", "--json")
    totals, *runs = objects(said)
    assert totals["runs_without_tokens"] == sum(not run["tokens"] for run in RUNS.values())
    assert (totals["cost"], totals["unpriced_runs"]) == (None, len(RUNS))
    (spared,) = [run for run in runs if run["run"] == RUNS["spared"]["run"]]
    assert spared["concerns"][0]["reason"].endswith("on-call from 127.0.0.1 spared it")
