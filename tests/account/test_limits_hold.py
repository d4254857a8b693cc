"""A limit that `run` was given holds, or `run` fails and says why."""

import os
import sys

import pytest

from tests.account.test_caps import SLOW_PLAYER, capped, rules, work
from tests.inside import run_inside, until
from tests.live import entries, eventually
from tests.transcripts import Claude, Own, Say, append, jsonl, looping
from turnwatch.core.policy.schema import Caps
from turnwatch.launch.caps import RECORD_SECONDS
from turnwatch.launch.unseen import PATIENCE_SECONDS

CANNOT_HOLD, STOPPED = 3, 143


@pytest.fixture
def play(turnwatch, tmp_path, state):
    """Runs a child that prints a transcript and then lingers."""

    def run(text, *options, linger=60, caps=""):
        script = tmp_path / "script"
        script.write_text(text)
        player = ["--", sys.executable, "-c", SLOW_PLAYER, script, linger]
        policy = capped(tmp_path, caps)
        return turnwatch("run", "--state", state, "--policy", policy, *options, *player)

    return run


@pytest.mark.parametrize("option", ["--max-cost=2", "--max-turns=2", "--max-tokens=2000"])
def test_a_typed_limit_needs_no_second_flag(play, option):
    done = play(Own(model="depot-1")(*work(9)), option)
    assert done.returncode == STOPPED
    assert f"which passes {option.partition('=')[0]}" in done.stderr


def test_a_typed_limit_does_not_arm_the_policy(turnwatch, tmp_path, state):
    script = append(tmp_path / "script", Own()(*looping(30)))
    player = ["--", sys.executable, "-c", SLOW_PLAYER, script, 1]
    done = turnwatch("run", "--state", state, "--policy=runaway", "--max-time=1h", *player)
    assert done.returncode == 0
    assert {each["action"] for each in entries(state, "decision", tier=3)} == {"dry-run"}


@pytest.mark.parametrize(
    ("options", "caps"),
    [(["--max-cost=5"], ""), (["--enforce"], "cost = 5"), (["--enforce"], "daily_cost = 5")],
)
def test_a_model_without_a_price_ends_the_child(play, state, options, caps):
    done = play(Own(model="home-made")(*work(3)), *options, caps=caps)
    assert done.returncode == CANNOT_HOLD
    assert "no price is known for home-made; give one under [prices]" in done.stderr
    assert ("cap_cannot_hold", "stop") in rules(state)


def test_a_policys_cap_without_enforce_ends_nothing(play):
    assert play(Own(model="home-made")(*work(3)), caps="cost = 5", linger=2).returncode == 0


def test_a_cap_on_turns_needs_no_price(play):
    assert play(Own(model="home-made")(*work(3)), "--max-turns=5", linger=2).returncode == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (Own(model="home-made")(*work(1)), "no price is known"),
        (Own(model="depot-1")(Say("Done.")), "recorded no tokens"),
        ("Hello.\n", "no turn of the agent was seen"),
    ],
    ids=["no price", "no tokens", "no turn"],
)
def test_an_agent_that_ends_uncounted_is_no_success(play, text, cause):
    done = play(text, "--max-cost=5", linger=0)
    assert done.returncode == CANNOT_HOLD
    assert cause in done.stderr


def test_an_agent_that_fails_uncounted_keeps_its_status(turnwatch):
    done = turnwatch("run", "--max-cost=5", "--", "sh", "-c", "exit 9")
    assert done.returncode == 9
    assert "cannot hold" in done.stderr


async def test_an_agent_that_is_never_seen_is_ended(monkeypatch, state):
    async def wait_out(sidecar, child):
        await sidecar.clock.advance(PATIENCE_SECONDS // 2)
        assert child.process().alive()
        await sidecar.clock.advance(PATIENCE_SECONDS // 2)

    code, said = await run_inside(monkeypatch, state, ["sleep", 300], wait_out, caps=Caps(cost=5))
    assert code == CANNOT_HOLD
    assert "give --transcript or --otlp" in said


def test_a_person_is_told_and_not_cut_off(play, state):
    done = play(Own(model="home-made", interactive=True)(*work(3)), "--max-cost=5", linger=3)
    assert done.returncode == CANNOT_HOLD
    assert rules(state) == [("cap_cannot_hold", "escalate")]


def test_a_policys_time_holds_before_the_first_turn(play):
    assert play("", "--enforce", caps="seconds = 1").returncode == STOPPED


def test_a_time_cap_stops_an_agent_that_hangs_after_thinking(watch, agent, folder, tmp_path):
    sidecar = watch(folder, "--enforce", "--policy", capped(tmp_path, "seconds = 1"))
    writer = Claude()
    thinking = [{"type": "thinking", "thinking": "Which file next?"}]
    agent(folder / "a.jsonl").write(writer(*work(2)) + writer._line("assistant", thinking))
    eventually(lambda: sidecar.entries("stop", result="stopped", by="max_time"))


def test_no_agent_starts_on_a_spent_allowance(play, turnwatch, tmp_path, state):
    spent = Own(model="depot-1")
    assert play(spent(*work(2)) + spent.end(), linger=0).returncode == 0
    options = ["--state", state, "--policy", capped(tmp_path, "daily_cost = 2")]
    done = turnwatch("run", *options, "--enforce", "--", "touch", tmp_path / "started")
    assert done.returncode == STOPPED
    assert "did not start the agent: agents spent $2.00 in a day" in done.stderr
    assert not (tmp_path / "started").exists()


async def test_a_cap_holds_while_nothing_can_be_recorded(monkeypatch, tmp_path, state):
    async def lose_the_state(sidecar, _child):
        state.rename(tmp_path / "moved")
        await until(lambda: sidecar.journal.failure)
        await sidecar.clock.advance(30 + RECORD_SECONDS)

    script = append(tmp_path / "script", jsonl([{"turnwatch": 1}]))
    player = [sys.executable, "-c", SLOW_PLAYER, script, 300]
    code, said = await run_inside(monkeypatch, state, player, lose_the_state, caps=Caps(seconds=30))
    assert code == STOPPED
    assert "which passes --max-time" in said


@pytest.mark.parametrize(
    ("command", "variable"),
    [(["watch"], "TURNWATCH_MAX_COST"), (["run", "--", "true"], "TURNWATCH_MAX_DOLLARS")],
)
def test_a_limit_that_the_command_does_not_take_is_refused(turnwatch, command, variable):
    done = turnwatch(*command, env=os.environ | {variable: "5"})
    assert done.returncode == 64
    assert variable in done.stderr


def test_an_export_that_fails_is_no_success(turnwatch, tmp_path):
    folder = tmp_path / "exports"
    spoil = ["sh", "-c", 'rmdir "$0" && touch "$0"', folder]
    assert turnwatch("run", "--export", folder, "--", *spoil).returncode == 74


@pytest.mark.parametrize("match", ['formats = ["codex"]', 'models = ["gpt-*"]', 'paths = ["/srv"]'])
@pytest.mark.parametrize("linger", [0, 60])
def test_an_agent_that_its_capped_policy_does_not_match_is_no_success(play, match, linger):
    caps = f"cost = 2\n[match]\n{match}"
    done = play(Own(model="depot-1")(*work(3)), "--enforce", caps=caps, linger=linger)
    assert done.returncode == CANNOT_HOLD
    assert "no policy's [match] fits" in done.stderr


def test_a_dry_run_says_that_no_policy_matched(play):
    done = play(Own(model="depot-1")(*work(3)), caps='[match]\nformats = ["codex"]', linger=0)
    assert done.returncode == 0
    assert "no policy's [match] fits" in done.stderr


def test_an_agent_that_falls_to_a_later_policy_is_not_capped(play, tmp_path):
    last = append(tmp_path / "rest.toml", "version = 1")
    first = 'cost = 2\n[match]\nformats = ["codex"]'
    done = play(Own(model="depot-1")(*work(3)), "--enforce", "--policy", last, caps=first, linger=0)
    assert (done.returncode, "[match]" in done.stderr) == (0, False)


@pytest.mark.parametrize("on_term", ["exit 1", "kill -KILL $$"])
def test_a_stop_has_one_status_however_the_agent_ends(turnwatch, on_term):
    agent = ["sh", "-c", f"trap '{on_term}' TERM; sleep 60 & wait"]
    assert turnwatch("run", "--max-time=1", "--", *agent).returncode == STOPPED


@pytest.mark.parametrize("is_an_agent", [True, False])
def test_an_agent_that_is_left_at_work_is_no_success(turnwatch, tmp_path, is_an_agent):
    path = tmp_path / "a.jsonl"
    text = Own(model="claude-sonnet-4-6")(*work(1))
    leave = f'printf %s "$1" > "$0"; sleep 8 >> {path if is_an_agent else os.devnull} 2>&1 &'
    done = turnwatch(
        "run", "--max-cost=5", "--transcript", path, "--", "sh", "-c", leave, path, text
    )
    assert done.returncode == (CANNOT_HOLD if is_an_agent else 0)
    assert ("in the background" in done.stderr) == is_an_agent


@pytest.mark.parametrize(("turns", "status"), [(3, 0), (9, STOPPED)])
def test_only_a_final_reply_may_pass_a_cap_however_fast_the_agent(
    turnwatch, tmp_path, turns, status
):
    writer = Own(model="depot-1")
    script = append(tmp_path / "script", writer(*work(turns)) + writer.end())
    done = turnwatch("run", "--policy", capped(tmp_path, ""), "--max-cost=2", "--", "cat", script)
    assert done.returncode == status
