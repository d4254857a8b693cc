"""What `evaluate` says that runs cost, and that stopping them would save."""

import json

import pytest
from msgspec.structs import replace

from tests.calibration.test_budget import fleet
from turnwatch.calibration.exports import export_lines, read_export
from turnwatch.calibration.spending import RunSpending
from turnwatch.core.account.bill import Bill
from turnwatch.core.run import Trace
from turnwatch.core.signals.reading import Reading
from turnwatch.files.policies import load_policy
from turnwatch.offline.replay import trace_file

POLICY = load_policy("default")
TURN = 0.25  # dollars


def priced(path):
    records = [json.loads(line) for line in path.read_text().splitlines()]
    for record in records:
        if record.get("type") == "turn":
            record["usage"] = record.get("usage", {}) | {"cost": TURN}
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return path


def test_dollars_come_from_the_runs_and_those_without_a_price_are_counted(turnwatch, tmp_path):
    labels, page = fleet(tmp_path, 70, wasted=10), tmp_path / "report.html"
    files = [priced(tmp_path / f"task-{n}.jsonl") for n in range(3, 80)]
    spent = TURN * sum(file.read_text().count('"cost"') for file in files)
    options = [labels, "--budget", 0.05, "--json"]
    found = json.loads(turnwatch("evaluate", *options, "--html", page).stdout)
    assert found["spent"] == {"dollars": spent, "unpriced_runs": 3}
    saving = found["recommendation"]["score"]
    assert saving["turns"] > 0
    assert saving["dollars"] == pytest.approx(saving["turns"] * TURN, abs=TURN)
    assert f"They cost ${spent:,.2f}, leaving out 3 with no price." in page.read_text()

    flat = json.loads(turnwatch("evaluate", *options, "--price-per-million-tokens", 2).stdout)
    saving = flat["recommendation"]["score"]
    assert saving["dollars"] == pytest.approx(saving["tokens"] * 2e-6, abs=1e-5)


@pytest.mark.parametrize(("so_far", "saved"), [(6.0, 2.0), (None, 6.0), (9.0, 0.0)])
def test_a_stop_saves_what_was_spent_after_it(so_far, saved):
    looks = (Reading(turn=1, cost=so_far),)
    trace = Trace(id="a", path="", format="", number=1, turns=4, looks=looks, bill=Bill(settled=8))
    assert RunSpending(trace, None).dollars_after(1) == saved


def test_an_export_has_the_bill_and_no_task_and_an_older_one_opens(tmp_path):
    fleet(tmp_path, 1, wasted=0)
    (trace,) = trace_file(priced(tmp_path / "task-0.jsonl"), POLICY, None)
    (line,) = export_lines([replace(trace, task="a private request")], {}, {})
    assert b"private" not in line
    older = json.loads(line)
    del older["trace"]["bill"]
    path = tmp_path / "a.signals.jsonl"
    path.write_bytes(line + json.dumps(older).encode())
    costs = [trace.bill.cost for _, trace in read_export(path, POLICY.signals).runs]
    assert costs == [TURN * trace.turns, None]
