"""Claude Code's hooks, run as Claude Code runs them: the installed command, with JSON on its input."""

import json
import subprocess
import time

import pytest

from tests.live import ENFORCE, eventually, policy_file
from tests.transcripts import FAILED, Claude, Say, Shell, append, looping


@pytest.fixture
def hooked(watch, folder, tmp_path, turnwatch):
    """Gives a sidecar, a function that writes steps, and one that fires a hook."""

    def start(*options, **policy):
        sidecar = watch(folder, "--policy", policy_file(tmp_path, **policy), *options)
        hooks = json.loads(turnwatch("hooks", "--url", sidecar.url).stdout)["hooks"]
        writer, path = Claude(), folder / "a.jsonl"

        def fire(event, **extra):
            payload = {
                "session_id": writer.session,
                "transcript_path": str(path),
                "hook_event_name": event,
            }
            command = hooks[event][0]["hooks"][0]["command"]
            done = subprocess.run(
                command,
                shell=True,
                input=json.dumps(payload | extra),
                capture_output=True,
                text=True,
            )
            assert (done.returncode, done.stderr) == (0, "")
            return json.loads(done.stdout or "{}")

        append(path, writer(*looping(1)))
        sidecar.has_read(1)
        assert fire("PreToolUse") == {}
        return sidecar, lambda *steps: append(path, writer(*steps)), fire

    return start


def test_at_tier_2_the_agent_is_told_once_what_it_repeats(hooked):
    sidecar, write, fire = hooked()
    write(*looping(20))
    assert fire("PostToolUseFailure", session_id="another session") == {}
    told = fire("PostToolUseFailure")["hookSpecificOutput"]
    assert told["hookEventName"] == "PostToolUseFailure"
    assert "`pytest -q` failed in the same way" in told["additionalContext"]
    assert fire("PreToolUse") == {}  # past Tier 3 too, but without --enforce
    assert len(sidecar.entries("nudge")) == 1


def test_a_policy_can_turn_the_nudge_off(hooked):
    _, write, fire = hooked(tier2="nudge = false")
    write(*looping(12))
    assert fire("PostToolUseFailure") == {}


def test_at_tier_3_it_is_halted_where_no_signal_can_be_sent(hooked):
    sidecar, write, fire = hooked(*ENFORCE)
    write(*looping(20))
    answer = fire("PreToolUse")
    assert answer["continue"] is False
    assert "its score" in answer["stopReason"]
    assert sidecar.entries("stop", result="stopped", method="hook")


def test_an_agent_that_fetches_its_halt_and_goes_on_gets_a_signal(hooked, agent, folder):
    sidecar, write, fire = hooked(*ENFORCE)
    holder = agent(folder / "a.jsonl")
    write(*looping(20))
    assert fire("PreToolUse")["continue"] is False

    def go_on():
        write(*looping(1))
        fire("PreToolUse")
        time.sleep(0.2)
        return not holder.alive

    eventually(go_on)
    eventually(lambda: len(sidecar.entries("stop")) == 3)
    results = [(entry["result"], entry.get("method")) for entry in sidecar.entries("stop")]
    assert results == [("stopped", "hook"), ("failed", None), ("stopped", "signal")]


@pytest.mark.parametrize("on_disk", [True, False])
def test_a_contradicted_claim_is_handed_back_once(hooked, on_disk):
    _, write, fire = hooked()
    write(Shell("pytest", 1, FAILED))
    assert fire("Stop", last_assistant_message="One test still fails.") == {}
    said = {"last_assistant_message": "All tests pass."}
    if on_disk:
        write(Say(said.pop("last_assistant_message")))
    assert fire("Stop", **said, stop_hook_active=True) == {}
    answer = fire("Stop", **said)
    assert answer["decision"] == "block"
    assert "1 failed, 3 passed" in answer["reason"]
    assert fire("Stop", **said) == {}


def test_if_the_sidecar_is_down_the_agent_goes_on(hooked):
    sidecar, write, fire = hooked(*ENFORCE)
    sidecar.close()
    write(*looping(30))
    assert fire("PreToolUse") == fire("Stop") == {}


def test_installing_keeps_what_is_there_and_can_be_repeated_and_undone(turnwatch, home):
    theirs = {
        "model": "naïve",
        "hooks": {"Stop": [{"hooks": [{"type": "command", "command": "say hi"}]}]},
    }
    path = append(home / ".claude" / "settings.json", json.dumps(theirs).encode("utf-8-sig"))
    path.chmod(0o600)
    for _ in range(2):
        assert turnwatch("hooks", "--install").returncode == 0
    installed = json.loads(path.read_text())
    assert (installed["model"], installed["hooks"]["Stop"][0]) == (
        "naïve",
        theirs["hooks"]["Stop"][0],
    )
    assert [len(groups) for groups in installed["hooks"].values()] == [2, 1, 1, 1]
    turnwatch("hooks", "--remove")
    assert json.loads(path.read_text()) == theirs
    assert path.stat().st_mode & 0o777 == 0o600

    path.write_text("{torn")
    assert turnwatch("hooks", "--install").returncode == 64
    assert path.read_text() == "{torn"
