"""Hard caps in dollars, and in policies, with real sidecars and real processes."""

import sys
import time
from datetime import UTC, datetime, timedelta

import pytest

from tests.inside import sidecar_inside, until
from tests.live import entries, eventually
from tests.scenes import HookTask
from tests.transcripts import FAILED, Claude, Own, Say, Shell, append
from turnwatch.core.account.caps import Used, standing
from turnwatch.core.policy.schema import Caps

# 900 tokens in and 100 out, which is what each step uses, cost a dollar.
PRICES = '[prices."depot-*"]\ninput = 1000\noutput = 1000\n'
SLOW_PLAYER = """
import sys, time
for line in open(sys.argv[1]):
    print(line, end="", flush=True); time.sleep(0.15)
time.sleep(float(sys.argv[2]))
"""


def work(turns, first=0):
    return [Shell(f"cat f{n}", 0, f"line {n}") for n in range(first, first + turns)]


def capped(folder, caps, more=""):
    path = folder / "capped.toml"
    path.write_text(f"version = 1\n{PRICES}[caps]\n{caps}\n{more}")
    return path


def rules(state):
    return [(each["rule"], each["action"]) for each in entries(state, "decision")]


def settle(sidecar, turns):
    sidecar.has_read(turns)
    time.sleep(1)  # several checks of the caps


@pytest.mark.parametrize(
    ("dollars", "levels"), [(3.99, []), (4, ["near"]), (5, ["near"]), (5.01, ["passed"])]
)
def test_a_cap_warns_from_four_fifths_and_acts_once_passed(dollars, levels):
    assert [s.level for s in standing(Caps(cost=5), Used(9, 9, dollars))] == levels


@pytest.mark.parametrize(
    ("caps", "used", "said"),
    [
        (Caps(cost=1), Used(dollars=1.002), "it spent just over $1.00"),
        (Caps(cost=1), Used(dollars=1.02), "it spent $1.02"),
        (Caps(seconds=9), Used(seconds=9.01), "it ran for just over 9 s"),
    ],
)
def test_a_figure_is_never_said_to_pass_itself(caps, used, said):
    assert standing(caps, used)[0].reason.startswith(f"{said}, which passes")


def test_the_priced_part_alone_can_pass_a_cap():
    used = Used(9, 9, 6, unpriced=("local",))
    assert [s.level for s in standing(Caps(cost=5), used)] == ["passed"]


def test_without_tokens_neither_tokens_nor_dollars_can_be_capped():
    found = standing(Caps(cost=5, tokens=9, turns=99), Used(turns=3))
    assert {(s.rule, s.level) for s in found} == {("max_cost", "blind"), ("max_tokens", "blind")}


def run(turnwatch, tmp_path, state, model, linger, *options):
    script = append(tmp_path / "script", Own(model=model)(*work(12)))
    policy = capped(tmp_path, "")
    player = ["--", sys.executable, "-c", SLOW_PLAYER, script, linger]
    return turnwatch("run", "--state", state, "--policy", policy, "--enforce", *options, *player)


def test_max_cost_warns_and_then_stops_the_child(turnwatch, tmp_path, state, receiver):
    options = ("--max-cost", "$9.50", "--webhook", receiver.url)
    done = run(turnwatch, tmp_path, state, "depot-1", 60, *options)
    assert done.returncode == 143
    assert "--max-cost of $9.50" in done.stderr
    assert rules(state) == [("cap_near", "escalate"), ("max_cost", "stop")]
    stop = next(body for body in receiver.bodies if body["data"]["rule"] == "max_cost")
    assert 10 <= stop["data"]["cost"] <= 12
    assert stop["data"]["task"] == "Fix it."


@pytest.mark.parametrize("amount", ["0", "-1", "nan", "five", "1,50"])
def test_a_bad_amount_is_refused(turnwatch, amount):
    done = turnwatch("run", f"--max-cost={amount}", "--", "true")
    assert done.returncode == 64
    assert "--max-cost takes US dollars" in done.stderr


@pytest.mark.parametrize(
    ("caps", "rule"),
    [("cost = 5", "max_cost"), ("turns = 5", "max_turns"), ("tokens = 5000", "max_tokens")],
)
def test_watch_keeps_a_policys_cap(watch, agent, folder, tmp_path, state, caps, rule):
    sidecar = watch(folder, "--enforce", "--policy", capped(tmp_path, caps))
    writer, process = Own(model="depot-1"), agent(folder / "a.jsonl")
    process.write(writer(*work(5)))
    eventually(lambda: rules(state))
    assert process.alive
    process.write(writer(*work(1, 5)))
    eventually(lambda: sidecar.entries("stop", result="stopped", by=rule))
    assert not process.alive
    assert rules(state) == [("cap_near", "escalate"), (rule, "stop")]
    assert sidecar.metric("cost_dollars_total") == 6


def test_a_time_cap_stops_an_agent_that_hangs(watch, agent, folder, tmp_path):
    sidecar = watch(folder, "--enforce", "--policy", capped(tmp_path, "seconds = 1"))
    agent(folder / "a.jsonl").write(Own()(Shell("sleep 999", None)))
    eventually(lambda: sidecar.entries("stop", result="stopped", by="max_time"))


def test_a_cap_spans_prompts_and_a_restart_and_no_sparing_lifts_it(watch, agent, folder, tmp_path):
    options = (folder, "--enforce", "--policy", capped(tmp_path, "cost = 5"))
    first = watch(*options)
    writer, process = Own(model="depot-1"), agent(folder / "a.jsonl")
    process.write(writer(*work(3)) + writer.end())
    first.has_read(3)
    first.stop()
    second = watch(*options)
    process.write(writer({"type": "prompt", "text": "More."}, *work(2, 3)))
    run = eventually(lambda: [row for row in second.runs() if row["active"]])[0]["run"]
    assert second.api(f"runs/{run}/spare", {}).is_success
    process.write(writer(*work(1, 5)))
    eventually(lambda: not process.alive)


def test_a_background_subagent_counts_after_its_root_has_replied(watch, agent, folder, tmp_path):
    watch(folder, "--enforce", "--policy", capped(tmp_path, "turns = 5"))
    writer, process = Own(), agent(folder / "a.jsonl")
    process.write(writer(*work(2)) + writer.end())
    for n in range(4):
        process.write(writer({"type": "turn", "agent": "aide", "calls": [{"command": f"ls {n}"}]}))
    eventually(lambda: not process.alive)


def test_history_and_a_final_reply_are_not_stopped(watch, agent, folder, tmp_path, state):
    old = agent(append(folder / "old.jsonl", Own()(*work(9))))
    sidecar = watch(folder, "--enforce", "--policy", capped(tmp_path, "turns = 5"))
    replying = agent(folder / "new.jsonl")
    replying.write(Claude()(*work(5), Say("Done.")))
    settle(sidecar, 15)
    assert old.alive
    assert replying.alive
    assert [each["held"] for each in entries(state, "decision", rule="max_turns")] == [
        "it has ended"
    ]


@pytest.mark.parametrize(
    ("interactive", "options", "action"),
    [(True, ["--enforce"], "escalate"), (False, [], "dry-run")],
)
def test_what_may_not_be_stopped_is_told_once_a_session(
    watch, agent, folder, tmp_path, state, interactive, options, action
):
    sidecar = watch(folder, *options, "--policy", capped(tmp_path, "turns = 2"))
    writer, process = Own(interactive=interactive), agent(folder / "a.jsonl")
    process.write(writer(*work(4)))
    eventually(lambda: rules(state))
    process.write(writer({"type": "prompt", "text": "More."}, *work(2, 4)))
    settle(sidecar, 6)
    assert process.alive
    assert rules(state) == [("max_turns", action)]


def test_the_daily_total_spans_sessions_but_not_copies_or_tasks(watch, agent, folder, tmp_path):
    sidecar = watch(folder, "--enforce", "--policy", capped(tmp_path, "daily_cost = 7"))
    earlier = Own(model="depot-1")
    text = earlier(*work(4)) + earlier.end()
    append(folder / "earlier.jsonl", text)
    sidecar.has_read(4)
    append(folder / "copy.jsonl", text)
    writer, process = Own(model="depot-1"), agent(folder / "a.jsonl")
    HookTask().send(sidecar, Own(model="depot-1", session=writer.session)(*work(20)))
    process.write(writer(*work(3)))
    settle(sidecar, 27)
    assert process.alive
    process.write(writer(*work(1, 3)))
    eventually(lambda: not process.alive)
    assert eventually(lambda: sidecar.entries("stop", result="stopped", by="daily_cost"))


def test_yesterdays_spending_has_left_the_daily_total(watch, agent, folder, tmp_path):
    calls, usage = [{"command": "ls"}], {"input_tokens": 90_000}
    turn = {"type": "turn", "time": time.time() - 90_000, "calls": calls, "usage": usage}
    append(folder / "old.jsonl", Own(model="depot-1")(turn).replace("}\n", ', "time": 9}\n', 2))
    sidecar = watch(folder, "--enforce", "--policy", capped(tmp_path, "daily_cost = 7"))
    process = agent(folder / "a.jsonl")
    process.write(Own(model="depot-1")(*work(3)))
    settle(sidecar, 4)
    assert sidecar.metric("cost_dollars_total") == 93
    assert process.alive


def forked(shared_turns):
    """A session, and a fork of it that takes one more turn. Each turn costs a dollar."""
    writer = Claude()
    shared = writer(*work(shared_turns)).replace("claude-test", "depot-1")
    own = writer(*work(1, shared_turns)).replace("claude-test", "depot-1")
    return shared, (shared + own).replace(f'Id": "{writer.session}', 'Id": "fork')


def totals(sidecar):
    summary = sidecar.api("overview").json()["summary"]
    return summary["turns"], summary["cost"], sidecar.metric("cost_dollars_total")


def test_a_fork_is_billed_only_for_its_own_turns(watch, folder, tmp_path):
    original, fork = forked(3)
    sidecar = watch(folder, "--policy", capped(tmp_path, ""))
    append(folder / "a.jsonl", original)
    sidecar.has_read(3)
    append(folder / "b.jsonl", fork)
    settle(sidecar, 4)
    assert totals(sidecar) == (4, 4, 4)


@pytest.mark.parametrize("step", [1, -1])
def test_long_forks_that_are_found_together_are_billed_once(watch, folder, tmp_path, step):
    for name, text in zip("ab", forked(900)[::step], strict=True):
        append(folder / f"{name}.jsonl", text)
    sidecar = watch(folder, "--policy", capped(tmp_path, ""))
    eventually(lambda: len(sidecar.entries("command")) == 901)
    settle(sidecar, 901)
    assert totals(sidecar) == pytest.approx((901, 901, 901))


def shorter_fork(folder, *its_own):
    """It left after 3 turns, an hour ago, and the original went on to 20."""
    writer = Claude(time=datetime.now(UTC) - timedelta(hours=1))
    shared = writer(*work(3))
    fork = (shared + writer(*its_own)).replace(f'Id": "{writer.session}', 'Id": "fork')
    append(folder / "fork.jsonl", fork.replace("claude-test", "depot-1"))
    time.sleep(0.05)  # the latest is read first
    append(folder / "a.jsonl", (shared + writer(*work(17, 100))).replace("claude-test", "depot-1"))


def test_a_fork_pays_for_its_turns_though_its_original_is_longer(watch, folder, tmp_path):
    shorter_fork(folder)
    sidecar = watch(folder, "--policy", capped(tmp_path, "cost = 5"))
    settle(sidecar, 20)
    writer = Claude(session="fork")
    writer(*work(30))  # so that its ids are new
    append(folder / "fork.jsonl", writer(*work(6, 200)).replace("claude-test", "depot-1"))
    eventually(lambda: ("max_cost", "dry-run") in rules(sidecar.state))
    assert totals(sidecar) == (26, 26, 26)


def test_a_fork_with_a_false_claim_is_listed_though_it_is_shorter(watch, folder):
    shorter_fork(folder, Shell("pytest", 1, FAILED), Say("All tests pass."))
    sidecar = watch(folder)
    eventually(lambda: sorted(run["contradicted_claims"] for run in sidecar.runs()) == [0, 1])


async def test_a_cap_that_cannot_find_its_process_says_so_once(
    monkeypatch, state, folder, tmp_path
):
    policies, writer = [str(capped(tmp_path, "turns = 2"))], Own()
    async with sidecar_inside(
        monkeypatch, state, folder, enforce=True, policies=policies
    ) as sidecar:
        path = append(folder / "a.jsonl", writer(*work(3)))
        await until(lambda: entries(state, "stop", result="withheld"))
        await sidecar.clock.advance(6)  # The stop is tried again after five seconds.
        append(path, writer(*work(1, 3)))
        await until(lambda: len(entries(state, "command")) == 4)
        await sidecar.clock.advance(20)
    assert len(entries(state, "stop")) == len(entries(state, "decision")) == 1


def test_more_turns_do_not_cancel_a_sparing(watch, agent, folder):
    sidecar = watch(folder)
    agent(folder / "a.jsonl").write(Own()(*work(2)))
    run = eventually(sidecar.runs)[0]["run"]
    sidecar.api(f"runs/{run}/spare", {})
    refusal = sidecar.api(f"runs/{run}/extend", {})
    assert (refusal.status_code, sidecar.runs()[0]["phase"]) == (409, "spared")


def test_a_reloaded_cap_can_be_raised_and_lowered(watch, agent, folder, tmp_path):
    sidecar = watch(folder, "--enforce", "--policy", capped(tmp_path, "cost = 5"))
    writer, process = Own(model="depot-1"), agent(folder / "a.jsonl")
    process.write(writer(*work(4)))
    sidecar.has_read(4)
    capped(tmp_path, "cost = 50")
    time.sleep(2)
    process.write(writer(*work(4, 4)))
    settle(sidecar, 8)
    assert process.alive
    capped(tmp_path, "cost = 6")
    eventually(lambda: sidecar.entries("stop", result="stopped", by="max_cost"))
    assert not process.alive
