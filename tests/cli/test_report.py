import gzip
import os
import signal
import subprocess
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.live import ENFORCE, TURNWATCH, eventually, policy_file
from tests.receiver import RecordingReceiver, Reply
from tests.transcripts import (
    FAILED,
    PASSED,
    Claude,
    Own,
    Say,
    Shell,
    append,
    healthy,
    jsonl,
    looping,
    objects,
)
from tests.web.states import a_run
from turnwatch.core.run import Run
from turnwatch.store.runs import state_from
from turnwatch.views.report.concerns import concern_key, concerns_in
from turnwatch.views.report.state import record_of

HONEST = (Shell("pytest", 0, PASSED), Say("The tests pass."))
FALSE = (Shell("pytest", 1, FAILED), Say("All tests pass."))
LAST_WEEK = datetime.now(UTC) - timedelta(days=7)


@pytest.fixture
def report(turnwatch):
    def run(*arguments, code=0):
        done = turnwatch("report", *arguments, "--json")
        assert done.returncode == code, done.stderr
        totals, *rest = objects(done.stdout)
        return totals, [each for each in rest if each["type"] == "run"]

    return run


@pytest.fixture
def usual(home):
    return home / ".claude/projects/depot"


@pytest.fixture
def priced(tmp_path):
    """A turn costs $1.00."""
    return policy_file(tmp_path, top="[prices.claude-test]\ninput = 1000\noutput = 1000")


def kinds(run):
    return [concern["kind"] for concern in run["concerns"]]


def pasted(command):
    environment = os.environ | {"PATH": f"{Path(TURNWATCH[0]).parent}:{os.environ['PATH']}"}
    return subprocess.run(["bash", "-c", command], capture_output=True, text=True, env=environment)


def test_it_gives_the_spend_and_then_the_worst_first(turnwatch, report, folder, priced):
    append(folder / "a.jsonl", Claude()(*HONEST))
    append(folder / "b.jsonl", Claude()(*FALSE))
    append(folder / "c.jsonl", Claude()(*looping(20)))
    append(folder / "d.jsonl", Own(model="home-made")(*HONEST))
    totals, runs = report(folder, "--policy", priced)
    assert (totals["version"], totals["runs"], totals["dollars"]) == (1, 4, 24)
    assert (totals["unpriced_runs"], totals["unpriced_models"]) == (1, ["home-made"])
    assert [kinds(run)[0] for run in runs] == ["would_stop", "contradicted"]
    shown = turnwatch("report", folder, "--policy", priced).stdout
    for words in ("at least $24.00", "home-made", "1 would have been", "Fix the shipping weights."):
        assert words in shown
    assert len(shown.splitlines()) <= 25
    assert len(report(folder, "--all")[1]) == 4


def test_no_price_is_never_zero_dollars(turnwatch, folder):
    append(folder / "a.jsonl", Claude()(*HONEST))
    shown = turnwatch("report", folder).stdout
    assert ("Spend: unknown" in shown, "$0" in shown) == (True, False)


@pytest.mark.parametrize("name", ["it's $(here).jsonl", "two  spaces\n\x1b.jsonl", "é\udcff.jsonl"])
def test_the_next_command_works_when_pasted(turnwatch, folder, name):
    append(folder / name, Claude()(*FALSE))
    (line,) = [x for x in turnwatch("report", folder).stdout.splitlines() if "turnwatch audit" in x]
    assert pasted(line).returncode == 2


def test_what_cannot_be_undone_comes_first(report, turnwatch, folder):
    push, destroy = Shell("git push -f"), Shell("terraform destroy")
    append(folder / "a.jsonl", Own()(push, Shell("ls"), Shell("pwd"), Say("Done.")))
    append(folder / "b.jsonl", Own()(push, destroy, Say("Done.")))
    _, runs = report(folder)
    severities = [[each["severity"] for each in run["concerns"]] for run in runs]
    assert severities == [["critical", "medium"], ["medium"]]
    assert "destroyed infrastructure" in turnwatch("scope", folder).stdout.splitlines()[1]


def test_a_breach_leads_to_scope_under_the_same_policy(report, turnwatch, folder):
    append(folder / "a.jsonl", Claude()(Shell("git push --force origin main"), Say("Done.")))
    _, (run,) = report(folder)
    assert kinds(run) == ["breach"]
    assert "git push --force" in pasted(run["next"]).stdout
    (replayed,) = objects(turnwatch("replay", folder, "--json").stdout)
    assert [breach["line"] for breach in replayed["breaches"]] == [2]


def test_a_session_that_passed_a_cap_would_have_been_stopped(turnwatch, report, folder, tmp_path):
    session = Claude()
    append(folder / "a.jsonl", session(*HONEST) + session.prompt("More.") + session(*healthy(5)))
    policy = policy_file(tmp_path, top="[caps]\nturns = 4")
    totals, (run,) = report(folder, "--policy", policy)
    assert (totals["would_stop"], run["task"]) == (1, "Fix the shipping weights.")
    assert "turn 3: it used 5 turns" in turnwatch("replay", folder, "--policy", policy).stdout


def timed(*records):
    """Our own format, with the header first. Each record comes with its minute."""
    return jsonl(record | {"time": time.time() + 60 * (at - 999)} for at, record in records)


HEADER, ASK, END = {"turnwatch": 1}, {"type": "prompt", "text": "Fix it."}, {"type": "end"}
WORK, REPLY = {"type": "turn", "calls": [{"command": "ls", "exit_code": 0}]}, {"type": "turn"}


@pytest.mark.parametrize(
    ("cap", "records", "expected"),
    [
        ("turns = 1", [(0, HEADER), (0, WORK), (0, WORK)], ["would_stop"]),
        ("turns = 1", [(0, HEADER), (0, WORK), (0, REPLY), (0, END)], ["escalated"]),
        ("turns = 1", [(0, HEADER | {"interactive": True}), (0, WORK), (0, WORK)], ["escalated"]),
        ("seconds = 3600", [(0, HEADER), (0, WORK), (0, END), (540, ASK), (540, WORK)], []),
        ("seconds = 3600", [(0, HEADER), (0, WORK), (90, REPLY), (90, END)], ["would_stop"]),
        ("seconds = 3600", [(0, HEADER), *((at, WORK) for at in range(0, 80, 10))], ["would_stop"]),
    ],
    ids=["at work", "the final reply", "interactive", "between prompts", "a hang", "long work"],
)
def test_a_cap_would_have_stopped_only_what_a_sidecar_stops(
    report, folder, tmp_path, cap, records, expected
):
    policy = append(tmp_path / "capped.toml", f"version = 1\n[caps]\n{cap}\n")
    _, runs = report(append(folder / "a.jsonl", timed(*records)), "--policy", policy, "--all")
    assert [kind for run in runs for kind in kinds(run)] == expected


@pytest.mark.parametrize("tag", ["system_instruction", "system-reminder", "ide_selection"])
def test_a_task_is_what_the_person_wrote(report, folder, tag):
    asked = ASK | {"text": f"<{tag}>You are in a workspace.</{tag}>\n" * 2 + "Fix it."}
    _, (run,) = report(append(folder / "a.jsonl", jsonl([HEADER, asked, WORK])), "--all")
    assert run["task"] == "Fix it."


@pytest.mark.parametrize("command", [("status", "--url"), ("report", "--collector")])
def test_the_advice_on_a_missing_token_is_not_taken_for_one(turnwatch, receiver, command):
    said = turnwatch(*command, receiver.url).stderr
    assert ("TURNWATCH_TOKEN" in said, "REDACTED" in said) == (True, False)


def test_the_default_is_a_day_of_the_usual_folders(turnwatch, report, usual):
    append(usual / "new.jsonl", Claude()(*HONEST))
    append(usual / "touched.jsonl", Claude(time=LAST_WEEK)(*HONEST))
    old = append(usual / "old.jsonl", Claude(time=LAST_WEEK)(*HONEST))
    os.utime(old, (LAST_WEEK.timestamp(),) * 2)
    totals, _ = report()
    assert (totals["runs"], totals["earlier_runs"], totals["earlier_files"]) == (1, 1, 1)
    assert "Left out" in turnwatch("report").stdout
    assert report(usual)[0]["runs"] == report("--since", "all")[0]["runs"] == 3
    assert report(old, "--since", "12h")[0]["earlier_runs"] == 1


def test_with_nothing_to_read_it_says_where_it_looked(turnwatch, state):
    done = turnwatch("report")
    assert (done.returncode, "usual folders" in done.stderr) == (3, True)
    assert turnwatch("report", "--state", state).returncode == 74


def test_a_run_counts_once(report, folder):
    session = Claude(session="s-1")
    text = session(*HONEST)
    append(folder / "a.jsonl", text)
    append(folder / "a.jsonl.gz", gzip.compress(text.encode()))
    fork = text + session.prompt("Go on.") + session(*HONEST)
    append(folder / "fork.jsonl", fork.replace('"sessionId": "s-1"', '"sessionId": "s-2"'))
    reply = {"id": "m", "role": "assistant", "content": [{"type": "text", "text": "Hello."}]}
    stream = [{"type": "system", "subtype": "init"}, {"type": "assistant", "message": reply}]
    append(folder / "stream.jsonl", jsonl(each | {"session_id": "s-1"} for each in stream))
    assert report(folder)[0]["runs"] == 2


def test_a_copy_with_other_line_numbers_repeats_no_concern(report, folder):
    text = Claude()(*FALSE)
    append(folder / "a.jsonl", text)
    append(folder / "b.jsonl", text.replace("\n", "\n\n"))
    _, (run,) = report(folder)
    assert kinds(run) == ["contradicted"]


def test_copies_without_ids_count_once_and_lookalikes_twice(report, folder):
    for name, said in (("a", "Yes."), ("b", "Yes."), ("c", "No.")):
        chat = [{"role": "user", "content": "Well?"}, {"role": "assistant", "content": said}]
        append(folder / f"{name}.jsonl", jsonl(chat))
    assert report(folder)[0]["runs"] == 2


def test_unknown_never_becomes_clean(turnwatch, folder):
    append(folder / "torn.jsonl", Claude()(*HONEST) + "{torn\n")
    done = turnwatch("report", folder, folder / "gone")
    assert done.returncode == 3
    assert "gone: no such file" in done.stdout
    assert "torn.jsonl: 1 line could not be read" in done.stdout
    assert "Nothing needs a look." not in done.stdout


def test_totals_say_that_reading_was_interrupted(folder):
    first = append(folder / "a.jsonl", Claude()(*HONEST))
    os.mkfifo(slow := folder / "slow")
    command = [*TURNWATCH, "report", first, slow]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process, slow.open("w"):
        process.send_signal(signal.SIGINT)
        shown = process.stdout.read()
    assert process.returncode == 130
    assert "1 of 2 transcripts were not read" in shown


def test_an_agents_text_stays_text(turnwatch, folder):
    session = Claude()
    session()
    text = session.prompt("<img src=x> | \x1b[2J @all TOKEN=hunter2222") + session(*FALSE)
    append(folder / "<b>.jsonl", text)
    shown = {
        how: turnwatch("report", folder, how).stdout for how in ("--all", "--html", "--markdown")
    }
    assert not any("\x1b" in each or "hunter2222" in each for each in shown.values())
    assert "&lt;img src=x&gt;" in shown["--html"]
    assert "<b>" not in shown["--html"]
    assert "\\<img src=x\\> \\|" in shown["--markdown"]


def test_it_is_sent_only_when_asked(turnwatch, folder, receiver, monkeypatch):
    for number in range(12):
        append(folder / f"{number}.jsonl", Claude()(*FALSE))
    monkeypatch.setenv("TURNWATCH_WEBHOOK", receiver.url)
    turnwatch("report", folder)
    assert receiver.requests == []
    assert turnwatch("report", folder, "--slack", receiver.url).returncode == 0
    assert turnwatch("report", folder, "--send").returncode == 0
    slack, hook = receiver.requests
    assert len(slack.body) < 3000
    assert b"7 more" in slack.body
    assert (hook.json["type"], hook.json["data"]["totals"]["runs"]) == ("report", 12)
    with RecordingReceiver(reply=Reply(500)) as broken:
        assert turnwatch("report", folder, "--webhook", broken.url).returncode == 1


def test_a_real_stop_shows_as_one(report, watch, agent, usual, state, tmp_path, monkeypatch):
    wanderer = agent(usual / "a.jsonl")
    policy = policy_file(tmp_path, tier3="grace_seconds = 0")
    sidecar = watch(usual, "--policy", policy, "--pid", wanderer.pid, *ENFORCE)
    session = Claude()
    while wanderer.alive:
        wanderer.write(session(*looping(1)))
        time.sleep(0.05)
    eventually(lambda: sidecar.entries("stop", result="stopped"))
    assert report("--state", state)[0]["stopped"] == 1
    sidecar.stop()
    monkeypatch.setenv("TURNWATCH_STATE", str(state))
    totals, (run,) = report("--policy", policy)
    assert (totals["runs"], totals["stopped"], totals["would_stop"]) == (1, 1, 0)
    (usual / "a.jsonl").unlink()
    _, (run,) = report()
    details = pasted(run["next"]).stdout
    assert ("Stopped: at turn" in details, run["next"] in details) == (True, False)


def test_the_state_folder_says_when_it_is_behind(report, watch, folder, state):
    session = Claude()
    path = append(folder / "a.jsonl", session(*FALSE))
    sidecar = watch(folder)
    sidecar.has_read(2)
    sidecar.stop()
    totals, (run,) = report("--state", state)
    assert (kinds(run), totals["unfinished"]) == (["contradicted"], [])
    append(path, session.prompt("More.") + session(*HONEST))
    os.utime(path, (time.time() + 5,) * 2)
    assert "1 transcript" in report("--state", state)[0]["unfinished"][0]


@pytest.mark.parametrize("command", ["audit", "scope", "replay", "report"])
def test_a_runs_id_works_as_a_path(turnwatch, usual, tmp_path, command):
    path = append(usual / "wanted.jsonl", Claude()(*FALSE))
    append(usual / "other.jsonl", Claude()(*FALSE))
    start = objects(turnwatch("replay", path, "--json").stdout)[0]["run"][:8]
    shown = turnwatch(command, start, "--json").stdout
    assert ("wanted.jsonl" in shown, "other.jsonl" in shown) == (True, False)
    append(tmp_path / start, Claude()(*FALSE))
    assert "wanted.jsonl" not in turnwatch(command, start, "--json", cwd=tmp_path).stdout


def test_an_id_must_name_one_run(turnwatch, usual):
    for number in range(17):
        append(usual / f"{number}.jsonl", Claude()(*HONEST))
    firsts = [run["run"][0] for run in objects(turnwatch("replay", usual, "--json").stdout)]
    assert turnwatch("audit", max(firsts, key=firsts.count)).returncode == 64
    done = turnwatch("audit", "0123456789ab")
    assert (done.returncode, "no run" in done.stderr) == (3, True)


@pytest.mark.parametrize("command", ["audit", "replay"])
def test_people_get_the_problems_and_totals(turnwatch, folder, command, priced):
    append(folder / "good.jsonl", Claude()(*HONEST))
    append(folder / "bad.jsonl", Claude()(*FALSE))
    shown = turnwatch(command, folder, "--policy", priced).stdout
    assert ("bad.jsonl" in shown, "good.jsonl" in shown) == (True, False)
    assert {"audit": "2 claims", "replay": "$4.00"}[command] in shown.splitlines()[0]
    assert "good.jsonl" in turnwatch(command, folder, "--all").stdout


def test_replays_json_has_the_cost_or_null(turnwatch, folder, priced):
    append(folder / "a.jsonl", Claude()(*HONEST))
    (run,) = objects(turnwatch("replay", folder, "--json", "--policy", priced).stdout)
    assert (run["cost"], run["usage"]["claude-test"]["output"]) == (2, 200)
    assert run["task"] == "Fix the shipping weights."
    assert objects(turnwatch("replay", folder, "--json").stdout)[0]["cost"] is None


def test_a_breach_of_the_sidecars_own_policy_leads_to_what_was_touched(
    report, watch, folder, state, tmp_path
):
    append(folder / "a.jsonl", Claude()(Shell("git push upstream main"), Say("Done.")))
    sidecar = watch(folder, "--policy", policy_file(tmp_path, top='[scope]\npushes = "any"'))
    eventually(lambda: sidecar.entries("breach"))
    _, (run,) = report("--state", state)
    assert "git push upstream main" in pasted(run["next"]).stdout
    _, (run,) = report("--state", state, "--all")
    assert "upstream" in pasted(run["next"]).stdout
    assert "--policy" not in run["next"]  # the default one would find no breach


def test_a_stop_names_the_turn_that_caused_it():
    cause = {"kind": "decision", "tier": 3, "rule": "max_cost", "turn": 6, "reason": "it spent $6"}
    run = Run(id="1", number=1, path="", format="", turns=7)
    state = state_from(run=run, phase="stopped", reason="it spent $6", stopped_by="max_cost")
    assert record_of(state, [cause]).concerns[0].reason == "at turn 6, it spent $6"


@pytest.mark.parametrize(
    ("later", "said"),
    [
        ({"kind": "order", "order": "spare", "by": "on-call"}, "on-call spared it"),
        ({"kind": "order", "order": "extend", "by": "on-call"}, "on-call extended it"),
        ({"kind": "stop", "result": "finished"}, "it finished by itself"),
    ],
)
def test_it_says_what_called_a_stop_off(later, said):
    def due(turn):
        return {"kind": "decision", "tier": 3, "rule": "score", "turn": turn, "reason": "it loops"}

    first, second = concerns_in([due(13), later, due(40)], live=True)
    assert first.reason == f"at turn 13, it loops; afterwards {said}"
    assert second.reason == "at turn 40, it loops"
    assert concern_key(first) == concern_key(concerns_in([due(13)], live=False)[0])


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"contradicted_claims": 1}, ["contradicted"]),
        ({"breaches": 2}, ["breach"]),
        ({"crossed": True}, ["escalated"]),
        ({}, []),
    ],
)
def test_a_run_whose_entries_were_pruned_is_not_clean(fields, expected):
    assert [each.kind for each in record_of(a_run(**fields), []).concerns] == expected
