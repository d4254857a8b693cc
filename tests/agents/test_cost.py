"""Dollars, against the real agents' own accounts."""

import dataclasses
import json
import sqlite3
from contextlib import closing

import pytest

from tests.agents.script import Delegate, Hold, Say, Shell
from tests.agents.test_reading import ENFORCE, files, only, runs_in
from tests.formats.billing import responses_of
from tests.transcripts import objects
from turnwatch.core.account.bill import bill_of
from turnwatch.core.account.prices import Tokens
from turnwatch.store.account import StoredAccount
from turnwatch.store.store import FILE_NAME

pytestmark = pytest.mark.agents

MODEL = "claude-sonnet-4-6"
USAGE = {
    "input_tokens": 40_000,
    "cache_read": 30_000,
    "cache_write_5m": 3000,
    "cache_write_1h": 6000,
    "output_tokens": 700,
}


def charge(rig):
    """Every response reports USAGE, in the name of the model that was asked for."""
    scripted = rig.model.reply
    rig.model.reply = lambda request: dataclasses.replace(
        scripted(request), model=request.get("model", "scripted"), **USAGE
    )


@only("claude")
@pytest.mark.parametrize(
    ("model", "delegates"), [("claude-sonnet-4-6", False), ("claude-opus-4-6", True)]
)
def test_our_cost_is_within_a_hundredth_of_claude_codes_own(rig, model, delegates):
    charge(rig)
    helper = [Delegate(rig.script(Shell("echo 2"), Say("It works.")))] * delegates
    script = rig.script(Shell("echo 1", say="First."), *helper, Say("Done."))
    agent = rig.headless(script, "--model", model, *rig.driver.stream)
    assert agent.wait() == 0
    rig.until(lambda: "total_cost_usd" in agent.output and agent.output.endswith("\n"))
    result = json.loads([x for x in agent.output.splitlines() if "total_cost_usd" in x][-1])
    runs = runs_in(*files(rig))
    assert len(runs) == 1 + delegates
    assert result["total_cost_usd"] > 0.1
    assert sum(run.bill.cost for run in runs) == pytest.approx(result["total_cost_usd"], rel=0.01)


@only("codex", "gemini", "copilot")
def test_cache_reads_are_told_apart(rig):
    charge(rig)
    assert rig.headless(rig.script(Shell("echo 1"), Say("Done."))).wait() == 0
    (run,) = runs_in(*files(rig))
    assert list(run.bill.usage.values()) == [Tokens(20_000, 60_000, 0, 1400)]


@pytest.mark.parametrize(
    ("rig", "model"),
    [("claude", "claude-sonnet-4-6"), ("codex", "gpt-5.6-terra"), ("opencode", "local/scripted")],
    indirect=["rig"],
)
def test_a_cap_in_dollars_stops_the_agent(rig, model):
    charge(rig)
    script = rig.script(*(Shell(f"echo {n}", say=f"Step {n}.") for n in range(8)), Hold())
    rig.headless(script, "--model", model, run=["--max-cost", 0.15, *ENFORCE]).wait()
    assert [stop["result"] for stop in rig.entries("stop")] == ["stopped"]
    assert "$0.15" in rig.entries("decision", tier=3)[0]["reason"]
    assert len(script.requests) >= 3  # two responses cost less than the cap


def work(turns):
    return [Shell(f"echo {n}", say=f"Step {n}.") for n in range(turns)]


@only("claude")
@pytest.mark.parametrize("delegates", [False, True], ids=["alone", "in a subagent"])
def test_a_policys_cap_under_watch_stops_only_the_session_that_passed_it(rig, tmp_path, delegates):
    charge(rig)
    (policy := tmp_path / "capped.toml").write_text("version = 1\n[caps]\ncost = 0.25")
    rig.watch("--policy", policy, "--enforce")
    pause = Hold()
    thrifty = rig.headless(rig.script(*work(1), pause, Say("Done.")), "--model", MODEL)
    rig.until(lambda: pause.reached)

    steps = [*work(4), Shell("sleep 60"), Hold()]
    script = rig.script(Delegate(rig.script(*steps)), Hold()) if delegates else rig.script(*steps)
    assert rig.headless(script, "--model", MODEL).wait() != 0
    assert rig.until(lambda: rig.entries("stop", result="stopped", by="max_cost"))
    assert "caps.cost of $0.25" in rig.entries("decision", tier=3)[0]["reason"]
    pause.release()
    assert thrifty.wait() == 0


@only("claude", "codex", "gemini")
def test_a_session_that_is_both_printed_and_saved_counts_once(rig, tmp_path):
    charge(rig)
    (policy := tmp_path / "capped.toml").write_text("version = 1\n[caps]\nturns = 99")
    script = rig.script(*work(2), Shell("sleep 2", say="Last."), Say("Done."))
    assert rig.headless(script, *rig.driver.stream, run=["--policy", policy]).wait() == 0
    (session,) = {run["session"] for run in rig.runs()}
    with closing(sqlite3.connect(rig.state / FILE_NAME)) as db:
        account = StoredAccount(db)
        used = bill_of(account.sums_of_session(session), {})
        assert used.tokens == 4 * 40_700
        assert bill_of(account.sums_since(0, with_posted=False), {}).tokens == used.tokens


@only("claude")
@pytest.mark.parametrize("more", [[], ["--fork-session"]], ids=["resumed", "forked"])
def test_the_daily_total_counts_earlier_prompts_once(rig, tmp_path, more):
    charge(rig)
    (policy := tmp_path / "capped.toml").write_text("version = 1\n[caps]\ndaily_cost = 99")
    rig.watch("--policy", policy)
    assert rig.headless(rig.script(*work(2), Say("Done.")), "--model", MODEL).wait() == 0
    (first,) = rig.until(lambda: [run for run in rig.runs() if run["ended"]])
    script = rig.script(*work(1), Say("Done again."))
    assert rig.resume(first["session"], script, "--model", MODEL, *more).wait() == 0
    rig.until(lambda: [run for run in rig.runs() if run["ended"] and run["turns"] == 2])
    with closing(sqlite3.connect(rig.state / FILE_NAME)) as db:
        today = bill_of(StoredAccount(db).sums_since(0, with_posted=False), {}).known
    assert today == pytest.approx(first["cost"] * 5 / 3)


def recorded(path):
    return objects(path.read_text())


@only("claude")
def test_a_fork_after_a_compaction_gives_the_copied_turns_their_ids(rig):
    rest = rig.script(*work(2), Say("Done."))
    summary = Say(f"<summary>{rest.prompt}</summary>")
    first = rig.script(*work(3), Shell("echo full", input_tokens=190_000), summary)
    assert rig.headless(first, "--autocompact", "100000").wait() == 0
    (original,) = files(rig)
    assert "compact_boundary" in original.read_text()
    assert rig.resume(original.stem, rig.script(Say("Again.")), "--fork-session").wait() == 0
    (fork,) = set(files(rig)) - {original}

    before, copy = (responses_of("claude-code", recorded(path)) for path in (original, fork))
    both = responses_of("claude-code", recorded(fork), recorded(original))
    assert len(copy) > 3
    assert [each.holder.session for each in both].count(fork.stem) == 1
    assert len(both) == len(before) + 1
    assert bill_of(both, {}).tokens == bill_of(before, {}).tokens + 1050


@only("codex")
def test_codexs_compaction_and_service_tier_are_read(rig):
    script = rig.script(*work(1), Shell("echo full", input_tokens=900_000), *work(1), Say("Done."))
    assert rig.headless(script, "-c", 'service_tier="priority"').wait() == 0
    (records,) = map(recorded, files(rig))
    assert "compacted" in [each["type"] for each in records]
    told = [each["payload"]["usage"] for each in records if each["type"] == "token_usage_record"]
    responses = responses_of("codex", records)
    assert bill_of(responses, {}).tokens == sum(each["total_tokens"] for each in told)
    assert {each.tariff.options for each in responses} == {("service_tier=priority",)}


@only("gemini")
def test_a_cap_finds_its_own_session_beside_another_in_the_same_folder(rig):
    pause = Hold(*work(5), Say("Done."))
    neighbour = rig.headless(rig.script(pause))
    rig.until(lambda: pause.reached)
    gate = Hold(*work(4), Hold())
    ours = rig.headless(rig.script(Shell("echo ours"), gate), run=["--max-turns=3"])
    rig.until(lambda: not ours.alive or (gate.reached and rig.entries("command")))
    pause.release()
    assert neighbour.wait() == 0
    assert [entry["command"] for entry in rig.entries("command")] == ["echo ours"]
    gate.release()
    assert ours.wait() == 143
    assert rig.entries("stop", result="stopped", by="max_turns")
