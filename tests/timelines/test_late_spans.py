"""A sidecar follows a file of spans that come late, reversed and twice."""

import random
import sys
import time
from collections import Counter

import pytest

from tests.formats.span_writers import lines, spans
from tests.formats.test_spans import OTHER, delegating
from tests.formats.writers import SCENARIO
from tests.live import entries, eventually, policy_file
from tests.transcripts import Say, append, healthy, looping
from turnwatch.ledger.crosscheck import crosscheck


def trickle(path, found):
    for each in found:
        append(path, lines([each]))
        time.sleep(0.06)  # so that most are read by themselves


def test_a_reversed_loop_is_escalated_and_its_neighbour_left_alone(folder, watch, tmp_path):
    sidecar, now = watch(folder, "--policy", policy_file(tmp_path)), time.time() - 30
    loop, good = spans(looping(16), start=now), spans(healthy(16), start=now, trace=OTHER)
    for at in range(0, 32, 8):
        both = zip(loop[at : at + 8], good[at : at + 8], strict=True)
        trickle(folder / "a.jsonl", [each for pair in both for each in pair][::-1])
    eventually(lambda: len(sidecar.entries("command", command="pytest -q")) == 16)
    sidecar.has_read(32)
    assert (sidecar.metric("turns_total"), sidecar.metric("tokens_total")) == (32, 33_600)
    sidecar.stop()
    (escalation,) = sidecar.entries("decision", tier=2)
    ran = sidecar.entries("command", command="pytest -q")
    assert Counter((each["run"], each["exit_code"]) for each in ran) == {(escalation["run"], 1): 16}
    assert not sidecar.entries("tamper")


@pytest.mark.parametrize("seed", range(3))
def test_late_spans_chain_each_result_and_claim_once_and_rightly(folder, state, watch, seed):
    sidecar, found = watch(folder), spans(SCENARIO, start=time.time() - 9, name="lead")
    late = random.Random(seed).sample(found, len(found)) if seed else found[::-1]
    trickle(path := folder / "a.jsonl", late + found)
    eventually(lambda: sidecar.entries("claim") and len(sidecar.entries("command")) >= 2)
    sidecar.stop()
    assert sorted(each["exit_code"] for each in sidecar.entries("command")) == [0, 1]
    assert [each["verdict"] for each in sidecar.entries("claim")] == ["supported"]
    assert (
        sidecar.entries("tamper")
        == sidecar.entries("decision")
        == crosscheck(state, path).discrepancies
        == []
    )


@pytest.mark.parametrize("step", [1, -1], ids=["parents last", "reversed"])
def test_turns_that_turn_out_to_be_a_subagents_count_once(folder, state, watch, step):
    sidecar = watch(folder)
    trickle(path := folder / "a.jsonl", delegating(start=time.time() - 20, named=False)[::step])
    eventually(lambda: sorted(run["turns"] for run in sidecar.runs() if run["turns"]) == [2, 4])
    assert (sidecar.metric("turns_total"), sidecar.metric("tokens_total")) == (6, 6300)
    sidecar.stop()
    assert len(sidecar.entries("command")) == 3
    assert crosscheck(state, path).discrepancies == []


def test_a_second_hand_result_that_its_span_corrects_is_no_tampering(folder, state, watch):
    sidecar, found = watch(folder), spans(SCENARIO, start=time.time() - 9)
    append(path := folder / "a.jsonl", lines(found[::2]))
    eventually(lambda: len(sidecar.entries("command")) == 2)
    sidecar.stop()
    append(path, lines(found[1::2]))
    assert crosscheck(state, path).discrepancies == []
    path.write_text(lines(found[::2]).replace("1 failed", "0 failed"))
    assert len(crosscheck(state, path).discrepancies) == 1


WRITER = """
import sys, time
with open(sys.argv[2], "a", buffering=1) as file:
    for line in open(sys.argv[1]):
        file.write(line)
        time.sleep(0.06)
    time.sleep(2)
"""


@pytest.mark.parametrize(("cap", "is_stopped"), [(8000, True), (8500, False)])
def test_a_cap_counts_each_span_once(folder, state, turnwatch, tmp_path, cap, is_stopped):
    """Eight turns of 1,050 tokens, reversed and then sent again."""
    found = spans(healthy(8), start=time.time())
    source, path = append(tmp_path / "sent", lines(found[::-1] + found)), folder / "a.jsonl"
    options = ["--enforce", "--state", state, "--transcript", path, "--max-tokens", cap]
    done = turnwatch("run", *options, "--", sys.executable, "-c", WRITER, source, path)
    assert (done.returncode != 0) == is_stopped, done.stderr
    assert bool(entries(state, "decision", tier=3)) == is_stopped


def test_the_page_says_what_is_missing(folder, watch):
    sidecar = watch(folder)
    found = spans([*looping(2), Say("Done.")], content=False, start=time.time() - 9)
    append(folder / "a.jsonl", lines(found, "pydantic-ai"))
    sidecar.has_read(3)
    eventually(lambda: any("include_content" in (run["missing"] or "") for run in sidecar.runs()))
