"""The guarantee itself, by simulation, and the commands that rest on it."""

import csv
import json
import random
import tomllib

import pytest

from tests.live import eventually
from tests.transcripts import Claude, Own, Say, append, healthy, looping, objects
from turnwatch.calibration import statistics
from turnwatch.calibration.sample import threshold_of
from turnwatch.core.policy.coverage import why_uncalibrated
from turnwatch.files.policies import load_policy


@pytest.mark.parametrize(("runs", "budget"), [(59, 0.05), (94, 0.05), (400, 0.05), (300, 0.01)])
def test_the_threshold_keeps_the_budget_as_often_as_promised(runs, budget):
    """With uniform peaks, the true share above a threshold is 1 minus the threshold."""
    chance, allowed = random.Random(runs), statistics.allowed_above(runs, budget, 0.95)
    samples = [sorted((chance.random() for _ in range(runs)), reverse=True) for _ in range(3000)]

    def broken(above):
        return sum(1 - threshold_of(peaks, above) > budget for peaks in samples) / len(samples)

    assert broken(allowed) <= 0.05 + 0.012  # three standard errors of the simulation
    assert broken(allowed + 1) > 0.05  # so it is no more cautious than it must be


def test_how_many_runs_a_budget_needs():
    assert [statistics.runs_needed(budget, 0.95) for budget in (0.05, 0.01)] == [59, 299]
    assert statistics.allowed_above(58, 0.05, 0.95) is None


def test_mann_whitney_with_ties():
    assert statistics.mann_whitney([1, 2, 2, 3], [2, 4, 5, 6, 7]) == pytest.approx(0.0617, abs=1e-3)


def fleet(folder, good, wasted=30, seed=0):
    """Good runs loop a little before they finish; wasted ones loop until the end."""
    chance, rows = random.Random(seed), []
    for n in range(good + wasted):
        writer, solved = Own(model="m-1"), n < good
        steps = [*healthy(chance.randint(5, 20)), *looping(chance.randint(0, 12) if solved else 30)]
        ending = "finished" if solved else "budget"
        append(folder / f"task-{n}.jsonl", writer(*steps, Say("That is all.")) + writer.end(ending))
        rows.append(f"task-{n}.jsonl,task-{n},{str(solved).lower()},{ending}\n")
    return append(folder / "labels.csv", "file,task,solved,ended\n" + "".join(rows))


def test_a_calibrated_policy_holds_on_runs_that_it_never_saw(turnwatch, tmp_path):
    out = tmp_path / "policy.toml"
    done = turnwatch(
        "calibrate", fleet(tmp_path / "a", 100), "--budget", 0.05, "--out", out, "--json"
    )
    report = json.loads(done.stdout)
    assert (report["good_runs"], report["armed"]) == (100, True)
    assert report["tier2"]["threshold"] <= report["threshold"]
    assert report["bound"] <= 0.05

    fleet(tmp_path / "b", 200, seed=1)
    runs = objects(turnwatch("replay", tmp_path / "b", "--policy", out, "--json").stdout)
    killed = [run["ended"] for run in runs if any(d["tier"] == 3 for d in run["decisions"])]
    assert killed.count("finished") <= 10
    assert killed.count("budget") == 30


def test_with_too_few_runs_it_says_how_many_and_arms_nothing(turnwatch, folder, tmp_path):
    done = turnwatch("calibrate", fleet(folder, 20), "--out", tmp_path / "p.toml")
    assert done.returncode == 1
    assert "needs 59 good runs, and there are 20" in done.stderr
    assert not (tmp_path / "p.toml").exists()


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("nudge = false", "nudge = true", "nudged"),
        ("[tier1]", "[signals]\nprogress_window = 9\n[tier1]", "signals"),
        (
            '[tier3]\nrules = [\n    "score",',
            '[tier3]\nrules = ["score", "entropy_collapse"',
            "rules",
        ),
    ],
)
def test_a_changed_set_up_is_uncalibrated(turnwatch, folder, tmp_path, old, new, changed):
    out = tmp_path / "p.toml"
    turnwatch("calibrate", fleet(folder, 60, 0), "--out", out)
    assert why_uncalibrated(load_policy(out)) is None
    out.write_text(out.read_text().replace(old, new))
    assert changed in why_uncalibrated(load_policy(out))


def test_labels_as_a_spreadsheet_saves_them(turnwatch, folder, tmp_path):
    labels = fleet(folder, 60, 5)
    text = labels.read_text().upper().replace("TASK-", "task-").replace("JSONL", "jsonl")
    saved = append(
        folder / "saved.csv",
        (text.replace(",", ";") + ";;;\n").replace("\n", "\r\n").encode("utf-8-sig"),
    )
    for source in (labels, saved):
        assert (
            turnwatch("calibrate", source, "--out", tmp_path / f"{source.stem}.toml").returncode
            == 0
        )
    assert (tmp_path / "saved.toml").read_text() == (tmp_path / "labels.toml").read_text()


def test_a_bad_label_names_its_line(turnwatch, folder, tmp_path):
    labels = append(fleet(folder, 1, 0), "task-0.jsonl,x,perhaps,finished\n")
    done = turnwatch("calibrate", labels, "--out", tmp_path / "p.toml")
    assert done.returncode == 64
    assert "line 3" in done.stderr


def test_evaluate_compares_the_score_with_a_turn_cap_and_the_paper(turnwatch, folder, tmp_path):
    options = ("--budget", 0.1, "--html", tmp_path / "report.html", "--json")
    report = json.loads(turnwatch("evaluate", fleet(folder, 60), *options).stdout)
    rows = {row["method"]: row for row in report["rows"] if row["margin"] is not False}
    assert set(rows) == {"score", "turn_cap", "paper", "policy"}
    assert rows["score"]["good_killed"]["value"] <= 0.1
    assert rows["score"]["wasted_caught"]["value"] == 1
    assert rows["score"]["tokens_saved"]["value"] > rows["turn_cap"]["tokens_saved"]["value"]
    assert report["entropy"]["tool_entropy"]["p"] < 0.01
    page = (tmp_path / "report.html").read_text()
    assert "<svg" in page
    assert "src=" not in page


def labels_in(path):
    with path.open(newline="") as file:
        return [(row["file"].rpartition("/")[2], row["solved"]) for row in csv.DictReader(file)]


def test_label_takes_a_swe_bench_report(turnwatch, folder, tmp_path):
    for name in ("acme__depot-1", "acme__depot-2"):
        append(folder / f"{name}.jsonl", Own()(*healthy(2)))
    outcomes = {"resolved_ids": ["acme__depot-1"], "unresolved_ids": ["acme__depot-2"]}
    report = append(tmp_path / "report.json", json.dumps(outcomes))
    turnwatch("label", folder, "--swebench", report, "--out", tmp_path / "l.csv")
    assert labels_in(tmp_path / "l.csv") == [
        ("acme__depot-1.jsonl", "true"),
        ("acme__depot-2.jsonl", "false"),
    ]


def test_label_asks_about_each_run_and_goes_on_where_it_stopped(turnwatch, folder, tmp_path):
    writer, out = Claude(), tmp_path / "l.csv"
    append(folder / "a.jsonl", writer(Say("One.")) + writer.prompt("Again.") + writer(Say("Two.")))
    assert "One." in turnwatch("label", folder, "--out", out, input="y\nq\n").stderr
    assert "One." not in turnwatch("label", folder, "--out", out, input="n\n").stderr
    assert labels_in(out) == [("a.jsonl", "true"), ("a.jsonl", "false")]


def test_a_fleets_budget_is_set_from_exports_without_transcript_text(
    watch, turnwatch, folder, tmp_path
):
    labels, exports = fleet(folder, 60, 5), tmp_path / "exports"
    sidecar = watch(folder, "--export", exports, env={"TURNWATCH_JOB": "nightly"})
    eventually(lambda: sum(run["ended"] is not None for run in sidecar.runs()) == 65)
    for run in sidecar.runs():
        sidecar.api(f"runs/{run['run']}/outcome", {"solved": run["ended"] == "finished"})
    sidecar.stop()

    (ledger,), (signals,) = exports.glob("*.ledger.jsonl"), exports.glob("*.signals.jsonl")
    assert turnwatch("ledger", "verify", ledger).returncode == 0
    assert '"job":"nightly"' in signals.read_text()
    assert "pytest -q" not in signals.read_text()
    turnwatch("label", exports, "--out", tmp_path / "exported.csv")
    turnwatch("label", "--state", sidecar.state, "--out", tmp_path / "reported.csv")
    thresholds = set()
    for source in (labels, signals, tmp_path / "exported.csv", tmp_path / "reported.csv"):
        done = turnwatch("calibrate", source, "--out", tmp_path / "p.toml")
        assert done.returncode == 0, done.stderr
        thresholds.add(tomllib.loads((tmp_path / "p.toml").read_text())["tier3"]["threshold"])
    assert len(thresholds) == 1
    assert turnwatch("evaluate", signals).returncode == 0


@pytest.mark.heavy
def test_cores_and_a_dask_cluster_give_what_one_process_gives(turnwatch, folder, tmp_path):
    from distributed import LocalCluster

    labels = append(fleet(folder, 60, 5), "broken.jsonl,broken,false,budget\n")
    broken = append(folder / "broken.jsonl", "not a transcript\n")
    commands = [
        ("replay", folder, broken, "--signals"),
        ("audit", folder, broken),
        ("calibrate", labels, "--out", tmp_path / "p.toml"),
        ("evaluate", labels, "--budget", 0.1),
    ]
    options = {"n_workers": 2, "threads_per_worker": 1, "processes": False, "protocol": "tcp"}
    with LocalCluster(host="127.0.0.1", dashboard_address="127.0.0.1:0", **options) as cluster:
        for command in commands:
            ways = [("--jobs", 1), ("--jobs", 2), ("--cluster", cluster.scheduler_address)]
            alone, *others = (turnwatch(*command, *way, "--json") for way in ways)
            assert objects(alone.stdout)
            for other in others:
                assert (other.returncode, other.stdout) == (alone.returncode, alone.stdout)
                assert "broken.jsonl: it is text, not JSON" in other.stderr
        relative = turnwatch(
            "audit", ".", "--json", "--cluster", cluster.scheduler_address, cwd=folder
        )
        assert len(objects(relative.stdout)) == 65
