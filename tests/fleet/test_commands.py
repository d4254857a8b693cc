"""The operator's commands work on a collector and on the files of `--export`."""

import json
import shlex
from datetime import UTC, datetime

import pytest

from tests.fleet.conftest import OPERATOR
from tests.live import ENFORCE, eventually, policy_file
from tests.transcripts import Claude, Own, Say, append, healthy, looping, objects
from turnwatch.core.errors import UsageError
from turnwatch.core.run import Run
from turnwatch.ledger.appending import record_outcome
from turnwatch.ledger.verify import Trust, verify
from turnwatch.remote.outcomes import read_outcomes
from turnwatch.store.runs import state_from
from turnwatch.store.store import Store
from turnwatch.views.report.records import Overrun, RunRecord
from turnwatch.views.report.state import overrun
from turnwatch.views.report.summary import estimate_savings


@pytest.mark.parametrize(
    "saved",
    [
        b"run,task,solved\nAB12,,true\n,t 1,0\ncd,,\n",
        b"\xef\xbb\xbfNight 3\r\nTask;Run;Solved;Note\r\n;'ab12;WAHR;x\r\n\r\nt 1;;no;\r\n",
        "run\ttask\tsolved\nab12\t\tyes\nrun\ttask\tsolved\nnan\tt 1\tFalse\n".encode("utf-16"),
        b'{"run": "ab12", "task": "x", "solved": true}\n\n{"task": "t 1", "solved": 0, "n": 1}',
        b'[\n {"run": "ab12", "solved": "true"},\n {"task": "t 1", "solved": false}\n]',
    ],
    ids=["csv", "spreadsheet", "joined", "lines", "list"],
)
def test_outcomes_are_read_as_people_save_them(saved, tmp_path):
    read = read_outcomes(append(tmp_path / "outcomes", saved)).outcomes
    assert [(o.run, o.task, o.solved) for o in read] == [("ab12", None, True), (None, "t 1", False)]


@pytest.mark.parametrize(
    "saved",
    [
        "task,solved\na,true\nb,maybe\na,false\n,true\n",
        '\n{"task":"a","solved":true}\n{"task":"b"}\n{"run":"zz","solved":true}\n{"ta',
    ],
)
def test_every_bad_row_is_named(saved, tmp_path):
    with pytest.raises(UsageError, match=r"recorded: line 3: .*; line 4: .*; line 5: "):
        read_outcomes(append(tmp_path / "outcomes", saved))


def record(policy="a", **members):
    return RunRecord(Run(id="1", number=1, path="", format="", policy=policy), 0, (), **members)


def test_stops_are_credited_with_the_overruns_of_their_own_policy():
    stops = [record(policy, stopped_by_policy=True) for policy in "aab"]
    exempt = [record(overrun=Overrun(10, 3.0)), record(overrun=Overrun(20, None))]
    unrelated = record("c", overrun=Overrun(1000, 1000.0))
    saved = estimate_savings([*stops, *exempt, unrelated])
    assert (saved.stops, saved.estimated_stops, saved.turns, saved.dollars) == (3, 2, 30, 6.0)
    assert (saved.exempt_runs, saved.priced_runs) == (2, 1)
    assert estimate_savings([*stops, exempt[1]]).dollars is None
    assert estimate_savings([*stops, unrelated]).turns is None
    assert estimate_savings(exempt) is None


def test_an_exempt_run_that_goes_on_is_no_measure_yet():
    state = state_from(run=Run(id="1", number=1, path="", format="", turns=30), updated=1000)
    assert overrun(state, 10, (), now=1001) is None
    assert overrun(state, 10, (), now=10_000) == Overrun(20, None)


def test_status_and_verify_take_what_export_wrote(watch, turnwatch, tmp_path, folder, monkeypatch):
    exports = tmp_path / "exports"
    writer = Own()
    append(folder / "a.jsonl", writer(*looping(20)) + writer.end())
    for pod in ("one", "two"):  # their runs have one id
        options = {"state": tmp_path / pod, "env": {"TURNWATCH_POD": pod}}
        sidecar = watch(folder, "--export", exports, **options)
        sidecar.has_read(20)
        sidecar.stop()
    monkeypatch.setenv("TURNWATCH_COLLECTOR", "http://127.0.0.1:1")  # as inside a pod
    runs = objects(turnwatch("status", exports, "--json").stdout)
    (kept,) = objects(turnwatch("status", "--state", sidecar.state, "--json").stdout)
    assert sorted(run["project"] for run in runs) == ["one", "two"]
    assert all(runs[0][name] == kept[name] for name in ("turns", "score", "ended", "wandered"))

    assert "2 intact and 0 not" in turnwatch("ledger", "verify", *exports.iterdir()).stdout
    first = min(exports.glob("*.ledger.jsonl"))
    first.write_text(first.read_text().replace('"exit_code":1', '"exit_code":0', 1))
    done = turnwatch("ledger", "verify", exports, "--json")
    assert done.returncode == 3
    assert [each["intact"] for each in objects(done.stdout)] == [False, True]


def test_a_night_is_read_from_the_collector(collect, pod, agent, turnwatch, tmp_path, monkeypatch):
    collector = collect()
    fleet, pods = ("--collector", collector.url), {}
    for name, tier3 in {"exempt": "exempt_share = 1", "stopped": "grace_seconds = 0"}.items():
        (tmp_path / name).mkdir()
        options = ("--policy", policy_file(tmp_path / name, tier3), *ENFORCE)
        pods[name] = pod(collector.url, *options, name=name, env={"TURNWATCH_TASK": name})
    writer = Own(model="claude-sonnet-4-5")
    agent(pods["exempt"].folder / "a.jsonl").write(
        writer(*looping(30), Say("All tests pass.")) + writer.end()
    )
    looper = agent(pods["stopped"].folder / "b.jsonl")
    looper.write(Own(model="claude-sonnet-4-5")(*looping(20)))
    append(pods["stopped"].folder / "c.jsonl", Own()(*healthy(3), {"type": "end"}))
    eventually(lambda: not looper.alive and pods["stopped"].entries("stop"))
    pods["exempt"].has_read(31)
    for each in pods.values():
        each.stop()
    monkeypatch.setenv("TURNWATCH_TOKEN", OPERATOR["TURNWATCH_TOKEN"])

    totals, worst, *_ = objects(turnwatch("report", *fleet, "--json").stdout)
    (crossing,) = pods["exempt"].entries("decision", tier=3)
    saved, a_turn = totals["savings"], worst["cost"] / 20
    assert (totals["runs"], saved["exempt_runs"], saved["turns"]) == (3, 1, 31 - crossing["turn"])
    assert saved["dollars"] == pytest.approx((30 - crossing["turn"]) * a_turn)
    assert "Stopped: at turn" in turnwatch(*shlex.split(worst["next"])[1:]).stdout

    done = turnwatch("outcome", "--file", "-", *fleet, input="task,solved\nexempt,yes\nlost,no\n")
    assert "2 outcomes, for 1 run" in done.stdout
    assert "lost" in done.stderr
    labels = tmp_path / "labels.csv"
    made = json.loads(turnwatch("label", *fleet, "--out", labels, "--json").stdout)
    assert (made["added"], made["unlabelled"]) == (2, 1)
    asked = ("calibrate", "--out", tmp_path / "next.toml", "--json")
    direct = json.loads(turnwatch(*asked, *fleet).stdout)
    assert direct == json.loads(turnwatch(*asked, labels).stdout) | {"left_out": direct["left_out"]}
    assert direct["good_runs"] >= 1

    verdicts = objects(turnwatch("ledger", "verify", *fleet, "--json").stdout)
    assert [each["intact"] for each in verdicts] == [True, True]
    assert sum(each["sealed"] for each in verdicts) >= 1
    copies = tmp_path / "copies"
    assert turnwatch("ledger", "export", *fleet, "--out", copies).returncode == 0
    assert turnwatch("ledger", "verify", copies).returncode == 3
    assert turnwatch("ledger", "verify", copies, "--copy").returncode == 0


def test_only_a_collectors_copy_may_lack_its_start(state):
    with Store(state) as store:
        for number in range(5):
            record_outcome(store, Run(id="1", number=number, path="", format=""), True, "ci")
        lines = list(store.ledger.lines())
    copy = verify(lines[2:], Trust(is_copy=True))
    assert (copy.intact, copy.pruned, copy.entries) == (True, 2, 3)
    assert verify(lines[2:], Trust()).bad_entry == 1
    assert verify([lines[2], lines[4]], Trust(is_copy=True)).bad_entry == 4


def test_an_export_says_of_old_and_capped_runs_what_the_state_folder_says(
    watch, turnwatch, tmp_path, folder
):
    long_ago = datetime(2020, 1, 1, tzinfo=UTC)
    append(folder / "old.jsonl", Claude(time=long_ago)(*healthy(2)))
    policy = tmp_path / "capped.toml"
    policy.write_text("version = 1\n[caps]\nturns = 2\n")
    sidecar = watch(folder, "--export", tmp_path / "exports", "--policy", policy)
    append(folder / "capped.jsonl", Own()(*healthy(5)))
    eventually(lambda: sidecar.entries("decision", tier=3))
    sidecar.has_read(7)
    sidecar.stop()

    def told(*source):
        runs = objects(turnwatch("status", *source, "--json").stdout)
        return {run["turns"]: (run["wandered"], run["active"]) for run in runs}

    expected = {2: (False, False), 5: (False, True)}
    assert told(tmp_path / "exports") == told("--state", sidecar.state) == expected
