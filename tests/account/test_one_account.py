"""Caps and totals that go wrong unless they are sums over one account."""

import os
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.account.test_caps import capped, rules, settle, work
from tests.live import entries, eventually
from tests.transcripts import Claude, Own, Say, append, jsonl, objects
from turnwatch.core.quantities import parse_window

APPEND = (
    "import sys, time; open(sys.argv[1], 'a').write(sys.argv[2]); time.sleep(float(sys.argv[3]))"
)


def priced(text):
    return text.replace("claude-test", "depot-1")


def ago(**span):
    return datetime.now(UTC) - timedelta(**span)


def cost(sidecar):
    return sidecar.api("overview").json()["summary"]["cost"]


def test_a_plain_watch_keeps_what_a_policy_has_priced(watch, turnwatch, folder, tmp_path, state):
    path = folder / "a.jsonl"
    options = ["--state", state, "--policy", capped(tmp_path, ""), "--transcript", path]
    turnwatch(
        "run", *options, "--", sys.executable, "-c", APPEND, path, priced(Claude()(*work(3))), 0
    )
    sidecar = watch(folder)
    assert eventually(sidecar.runs)[0]["cost"] == cost(sidecar) == 3


def test_prices_that_come_later_apply_to_earlier_tokens(watch, agent, folder, tmp_path):
    policy = append(tmp_path / "capped.toml", "version = 1\n[caps]\ncost = 5\n")
    sidecar = watch(folder, "--enforce", "--policy", policy)
    writer, process = Own(model="depot-1"), agent(folder / "a.jsonl")
    process.write(writer(*work(3), {"type": "prompt", "text": "More."}, *work(3, 3)))
    sidecar.has_read(6)
    capped(tmp_path, "cost = 5")
    eventually(lambda: sidecar.entries("stop", result="stopped", by="max_cost"))
    assert cost(sidecar) == 6


@pytest.mark.parametrize(("going_on", "is_stopped"), [("original", True), ("fork", False)])
def test_a_sessions_history_is_its_own_and_not_its_forks(
    watch, agent, folder, tmp_path, going_on, is_stopped
):
    history = priced(Claude("original", ago(hours=1))(*work(3), Say("Done.")))
    append(folder / "original.jsonl", history)
    os.utime(folder / "original.jsonl", (ago(hours=1).timestamp(),) * 2)
    writers = {"original": Claude("later"), "fork": Claude("fork")}
    fork = history.replace('Id": "original', 'Id": "fork') + priced(writers["fork"](*work(1)))
    append(folder / "fork.jsonl", fork)  # the latest file is read first
    sidecar = watch(folder, "--enforce", "--policy", capped(tmp_path, "cost = 5"))
    sidecar.has_read(5)
    process = agent(folder / f"{going_on}.jsonl")
    process.write(priced(writers[going_on](*work(2, 9))).replace('Id": "later', 'Id": "original'))
    settle(sidecar, 7)
    assert (("max_cost", "stop") in rules(sidecar.state)) == is_stopped


def test_a_resumed_session_counts_its_earlier_subagents(turnwatch, home, tmp_path, state):
    project, writer = home / ".claude" / "projects" / "depot", Claude("s", ago(hours=1))
    path = append(project / "s.jsonl", priced(writer(Say("Ask me."))))
    helper = Claude("h", ago(hours=1), isSidechain=True, agentId="h", sessionId="s")
    append(project / "s" / "subagents" / "agent-h.jsonl", priced(helper(*work(4))))
    more = priced(Claude("later", sessionId="s")(*work(1)))
    holding = APPEND.replace("open(sys.argv[1], 'a')", "(f := open(sys.argv[1], 'a', 1))")
    options = ["--state", state, "--enforce", "--policy", capped(tmp_path, "cost = 5")]
    done = turnwatch("run", *options, "--", sys.executable, "-c", holding, path, more, 30)
    assert done.returncode == 143
    assert "it spent $6.00" in done.stderr


def test_prompts_that_are_answered_only_in_words_are_capped(watch, agent, folder, tmp_path):
    sidecar = watch(folder, "--enforce", "--policy", capped(tmp_path, "cost = 2"))
    writer, process = Claude(), agent(folder / "a.jsonl")
    for _ in range(100):
        if process.alive:
            process.write(priced(writer(Say("Quite so.")) + writer.prompt("And then?")))
            time.sleep(0.3)
    assert not process.alive
    assert [each["result"] for each in eventually(lambda: sidecar.entries("stop"))] == ["stopped"]


def test_an_old_run_is_billed_to_its_own_day(watch, agent, folder, tmp_path):
    append(folder / "a.jsonl", priced(Claude("s", ago(days=3))(*work(20))))
    sidecar = watch(folder, "--enforce", "--policy", capped(tmp_path, "daily_cost = 5"))
    sidecar.has_read(20)
    writer, process = Claude("later", sessionId="s"), agent(folder / "a.jsonl")
    writer()  # the old run goes on, with no new prompt
    process.write(priced(writer(*work(2, 20))))
    settle(sidecar, 22)
    assert not entries(sidecar.state, "decision", rule="daily_cost")


def test_a_fork_after_a_compaction_lists_no_copied_turns(watch, turnwatch, folder, tmp_path, state):
    history = priced(Claude("original", ago(hours=1))(*work(3), Say("Done.")))
    append(folder / "original.jsonl", history)
    sidecar = watch(folder, "--policy", capped(tmp_path, ""))
    sidecar.has_read(4)
    kept = history.partition("\n")[2].replace('Id": "original', 'Id": "fork')
    append(folder / "fork.jsonl", kept + priced(Claude("fork")(*work(2))))
    sidecar.has_read(6)
    runs = objects(turnwatch("status", "--json", "--state", state).stdout)
    assert sorted(run["cost"] for run in runs) == [2, 4]


def test_an_original_that_goes_on_after_its_fork_keeps_its_history(turnwatch, folder, tmp_path):
    writer = Claude("original", ago(hours=1))
    history = priced(writer(*work(3), Say("Done.")))
    original = append(folder / "z.jsonl", history)
    time.sleep(0.05)
    fork = history.replace('Id": "original', 'Id": "fork') + priced(Claude("fork")(*work(1)))
    append(folder / "a.jsonl", fork)
    append(folder / "copy.jsonl", fork)
    time.sleep(0.05)
    append(original, priced(writer(*work(2, 9))))
    rows = objects(turnwatch("replay", folder, "--policy", capped(tmp_path, ""), "--json").stdout)
    costs = [(Path(row["path"]).stem, row["cost"], row["copy"]) for row in rows]
    assert costs == [("a", 1, False), ("copy", 0, True), ("copy", 0, True), ("z", 6, False)]


def test_a_fork_is_not_stopped_for_an_original_that_nobody_read(turnwatch, folder, tmp_path):
    history = priced(Claude("original", ago(hours=1))(*work(9), Say("Done.")))
    fork = history.replace('Id": "original', 'Id": "fork') + priced(Claude("fork")(*work(1)))
    options = ["--enforce", "--policy", capped(tmp_path, "cost = 8"), "--transcript", folder]
    done = turnwatch(
        "run", *options, "--", sys.executable, "-c", APPEND, folder / "f.jsonl", fork, 3
    )
    assert done.returncode == 0


def test_a_saved_session_that_goes_on_only_in_print_is_capped(turnwatch, folder, tmp_path):
    options = ["--enforce", "--policy", capped(tmp_path, "cost = 5"), "--transcript"]
    path, saved = folder / "a.jsonl", priced(Claude("s")(Say("Done.")))
    assert not turnwatch(
        "run", *options, path, "--", sys.executable, "-c", APPEND, path, saved, 0
    ).returncode
    records = objects(priced(Claude("later")(*work(8))))
    printed = (
        {"type": each["type"], "message": each["message"], "session_id": "s"}
        for each in records[1:]
    )
    stream = append(tmp_path / "stream", jsonl(printed))
    done = turnwatch("run", *options, "-", "--", "sh", "-c", 'cat "$0"; sleep 30', stream)
    assert done.returncode == 143


def test_a_renamed_transcript_without_a_session_costs_no_more(watch, folder, tmp_path):
    turns = [{"type": "turn", "time": time.time() + n / 7, "usage": {"cost": 1}} for n in range(3)]
    append(folder / "a.jsonl", jsonl([{"turnwatch": 1}, *turns]))
    sidecar = watch(folder)
    sidecar.has_read(3)
    (folder / "a.jsonl").rename(folder / "b.jsonl")
    eventually(lambda: [run["path"][-7:] for run in sidecar.runs()] == ["b.jsonl"])
    assert cost(sidecar) == 3


def test_a_report_keeps_what_was_cut_from_a_file(watch, turnwatch, folder, tmp_path, state):
    writer, policy = Claude(), capped(tmp_path, "")
    start = priced(writer(*work(2)))
    path = append(folder / "a.jsonl", start + priced(writer(*work(3, 2))))
    sidecar = watch(folder, "--policy", policy)
    sidecar.has_read(5)
    sidecar.stop()
    path.write_text(start)
    said = turnwatch("report", path, "--state", state, "--policy", policy, "--json").stdout
    assert objects(said)[0]["dollars"] == 5


def test_a_night_that_has_just_begun_ends_tomorrow():
    night = parse_window("22:00", "06:00", datetime(2026, 3, 2, 23))
    assert [datetime.fromtimestamp(end) for end in night] == [
        datetime(2026, 3, 2, 22),
        datetime(2026, 3, 3, 6),
    ]


def test_a_torn_line_makes_every_total_a_lower_bound(watch, turnwatch, folder, tmp_path, state):
    writer = Claude()
    append(folder / "a.jsonl", priced(writer(*work(2)) + '{"type": "assis\n' + writer(*work(1, 2))))
    sidecar = watch(folder, "--policy", capped(tmp_path, ""))
    sidecar.has_read(3)
    page = sidecar.api("overview").json()
    assert page["summary"]["cost_text"] == page["runs"][0]["cost_text"] == "at least $3.00"
    assert "at least $3.00" in turnwatch("report", "--state", state).stdout


def test_two_agents_that_name_their_sessions_alike_are_both_billed(turnwatch, folder, tmp_path):
    append(folder / "a.jsonl", priced(Claude("main")(*work(2))))
    append(folder / "b.jsonl", Own(session="main", model="depot-1")(*work(3)))
    said = turnwatch("report", folder, "--policy", capped(tmp_path, ""), "--json").stdout
    assert objects(said)[0]["dollars"] == 5
