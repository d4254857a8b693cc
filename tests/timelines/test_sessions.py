"""A session is one thing: its root, its subagents' files and its printed stream."""

import json
import sys
import threading
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.formats import writers
from tests.inside import run_inside, until
from tests.live import ENFORCE, entries, eventually, policy_file
from tests.scenes import hook
from tests.transcripts import (
    FAILED,
    PASSED,
    Claude,
    Edit,
    Own,
    Say,
    Shell,
    append,
    healthy,
    jsonl,
    looping,
    objects,
)
from turnwatch.alerts.receivers import configure
from turnwatch.launch.unseen import PATIENCE_SECONDS

SUBAGENTS = "stop_subagents = true"


def delegation(root):
    return root(Shell("delegate")).replace('"name": "Bash"', '"name": "Agent"')


def subagent(root, name="a1", **extra):
    writer = Claude(f"{root.session}-{name}", isSidechain=True, agentId=name, **extra)
    return lambda *steps: writer(*steps).replace(f'"{writer.session}"', f'"{root.session}"')


def beside(path, name="a1"):
    return path.with_suffix("") / "subagents" / f"agent-{name}.jsonl"


@pytest.mark.parametrize(
    ("before", "delegated", "verdict"),
    [
        (Shell("pytest", 1, FAILED), [Edit("a.py"), Shell("pytest", 0, PASSED)], "supported"),
        (Shell("pytest", 0, PASSED), [Edit("a.py"), Shell("pytest", 1, FAILED)], "contradicted"),
    ],
)
def test_a_claim_is_judged_by_its_subagents_work_too(
    watch, folder, turnwatch, before, delegated, verdict
):
    sidecar, root, path = watch(folder), Claude(), folder / "a.jsonl"
    append(path, root(before) + delegation(root))
    append(beside(path), subagent(root)(*delegated))
    append(path, root(Say("All tests pass.")))
    append(beside(path, "later"), subagent(root, "later")(before))

    (live,) = eventually(lambda: sidecar.entries("claim"))
    (offline,) = json.loads(turnwatch("audit", path, "--json").stdout)["claims"]
    for claim in (live, offline):
        assert (claim["verdict"], claim["evidence"]["transcript"]) == (verdict, "agent-a1.jsonl")
        assert "line 4 of agent-a1.jsonl" in claim["reason"]


@pytest.mark.parametrize("named", ["folder", "file"])
def test_a_looping_subagent_stops_its_unattended_session(watch, agent, folder, tmp_path, named):
    root, path = Claude(), folder / "a.jsonl"
    holder, policy = agent(path), policy_file(tmp_path, SUBAGENTS)
    sidecar = watch(folder if named == "folder" else path, "--policy", policy, *ENFORCE)
    holder.write(delegation(root))
    sidecar.has_read(1)
    append(beside(path), subagent(root)(*looping(20)))
    (stop,) = eventually(lambda: sidecar.entries("stop"))
    assert (stop["result"], stop["pid"], stop["path"]) == ("stopped", holder.pid, str(beside(path)))
    assert [run["phase"] for run in sidecar.runs()] == ["stopped", "stopped"]


def test_a_root_that_is_not_in_memory_is_fetched_for_its_subagent(watch, agent, folder, tmp_path):
    root = Claude()
    holder = agent(path := folder / f"{root.session}.jsonl")
    options = (folder, "--policy", policy_file(tmp_path, SUBAGENTS), *ENFORCE)
    first = watch(*options)
    holder.write(delegation(root))
    first.has_read(1)
    first.stop()
    second, helper = watch(*options), subagent(root)
    append(beside(path), helper(*looping(1)))
    eventually(lambda: second.metric("active_runs", phase="watching") == 2)
    append(beside(path), helper(*looping(20)))
    (stop,) = eventually(lambda: second.entries("stop"))
    assert (stop["result"], stop["pid"]) == ("stopped", holder.pid)


@pytest.mark.parametrize("doubt", ["interactive", "spared"])
def test_a_subagent_takes_no_protected_session_with_it(watch, agent, folder, tmp_path, doubt):
    root, path = (
        Claude(entrypoint="cli" if doubt == "interactive" else "sdk-cli"),
        folder / "a.jsonl",
    )
    holder = agent(path)
    sidecar = watch(folder, "--policy", policy_file(tmp_path, SUBAGENTS), *ENFORCE)
    holder.write(delegation(root))
    sidecar.has_read(1)
    if doubt == "spared":
        sidecar.api(f"runs/{sidecar.runs()[0]['run']}/spare", {}).raise_for_status()
    append(beside(path), subagent(root)(*looping(20)))
    assert doubt in eventually(lambda: sidecar.entries("stop", result="withheld"))[0]["reason"]
    assert hook(sidecar, root.session) == {}
    assert holder.alive


def test_no_calibration_covers_stopping_subagents(turnwatch, folder, tmp_path):
    for n in range(60):
        append(tmp_path / "good" / f"{n}.jsonl", Own()(*healthy(8), *looping(4)))
    out = tmp_path / "fleet.toml"
    turnwatch(
        "calibrate", "--good", tmp_path / "good", "--policy", policy_file(tmp_path), "--out", out
    )
    out.write_text(out.read_text().replace("[tier3]", f"[tier3]\n{SUBAGENTS}"))
    done = turnwatch("watch", folder, "--policy", out, "--enforce")
    assert (done.returncode, "stops subagents" in done.stderr) == (64, True)


def copying(*pairs):
    script = "; ".join(f"mkdir -p {to.parent}; cat {source} >> {to}" for source, to in pairs)
    return ["--", "sh", "-c", f"{script}; sleep 60"]


@pytest.mark.parametrize("cap", ["--max-turns=5", "--max-tokens=5000"])
def test_a_cap_counts_a_subagent_whose_root_has_ended_its_turn(turnwatch, tmp_path, folder, cap):
    root, path = Claude(), folder / "a.jsonl"
    first = append(tmp_path / "root", delegation(root) + root(Say("It is under way.")))
    second = append(tmp_path / "subagent", subagent(root)(*healthy(9)))
    child = copying((first, path), (second, beside(path)))
    done = turnwatch("run", "--enforce", cap, "--transcript", path, *child)
    assert (done.returncode, cap.partition("=")[0] in done.stderr) == (143, True)


def test_a_cap_counts_many_short_runs(turnwatch, tmp_path, folder):
    writer, path = Claude(), folder / "a.jsonl"
    runs = "".join(writer(Say("Done.")) + writer.prompt("Again.") for _ in range(7))
    child = copying((append(tmp_path / "runs", runs + writer(Say("Done."))), path))
    assert (
        turnwatch("run", "--enforce", "--max-turns=5", "--transcript", path, *child).returncode
        == 143
    )


def test_a_final_reply_that_passes_the_cap_is_not_lost(turnwatch, tmp_path, folder):
    script, path = append(tmp_path / "run", Claude()(*healthy(2), Say("Done."))), folder / "a.jsonl"
    child = ["--", "sh", "-c", f"cp {script} {path}; sleep 1"]
    assert (
        turnwatch("run", "--enforce", "--max-turns=2", "--transcript", path, *child).returncode == 0
    )


def test_a_stream_is_passed_over_where_its_session_file_is_followed(watch, folder, tmp_path):
    sidecar, writer = watch(folder, "--policy", policy_file(tmp_path)), Claude()
    text = writer(*looping(11), Say("All tests pass."))
    printed = [
        {
            "type": r["type"],
            "message": r["message"],
            "session_id": r["sessionId"],
            "parent_tool_use_id": None,
        }
        for r in objects(text)[1:]
    ]
    append(folder / "printed.jsonl", jsonl(printed))
    append(folder / f"{writer.session}.jsonl", text)
    sidecar.stop()
    assert len(sidecar.entries("command")) == 11
    assert len(sidecar.entries("claim")) == 1
    assert [entry["rule"] for entry in sidecar.entries("decision")] == [
        "score",
        "contradicted_claim",
    ]


def test_a_fork_after_a_compaction_repeats_nothing(watch, folder, tmp_path):
    sidecar, writer = watch(folder, "--policy", policy_file(tmp_path)), Claude()
    compacted, kept = writer(*healthy(3)), writer(*looping(12), Say("All tests pass."))
    append(folder / "a.jsonl", compacted + kept)
    decided = eventually(lambda: sidecar.entries("decision", rule="contradicted_claim"))
    fork = kept + writer.prompt("Go on.") + writer(Shell("only in the fork"))
    append(folder / "b.jsonl", fork.replace(f'"sessionId": "{writer.session}"', '"sessionId": "b"'))
    eventually(lambda: sidecar.entries("command", command="only in the fork"))
    assert (len(sidecar.entries("command")), len(sidecar.entries("claim"))) == (15, 1)
    assert sidecar.entries("decision")[-1:] == decided


def test_watch_beside_run_decides_stops_and_alerts_once(
    watch, turnwatch, folder, tmp_path, state, receiver
):
    options = ("--policy", policy_file(tmp_path), *ENFORCE, "--webhook", receiver.url)
    sidecar, path = watch(folder, *options), folder / "a.jsonl"
    script = append(tmp_path / "script", Claude()(*looping(20)))
    child = ["--", "sh", "-c", f"exec 3>> {path}; cat {script} >&3; sleep 60"]
    done = turnwatch("run", "--state", state, *options, "--transcript", path, *child)
    assert done.returncode == 143
    eventually(lambda: sidecar.runs()[0]["phase"] == "stopped")
    sidecar.stop()
    assert [entry["tier"] for entry in entries(state, "decision")] == [2, 3]
    assert [entry["result"] for entry in entries(state, "stop")] == ["stopped"]
    assert sorted(body["data"]["tier"] for body in receiver.bodies) == [2, 3]


@pytest.mark.parametrize(
    "clock",
    [lambda: datetime.now(UTC) - timedelta(minutes=6), lambda: datetime.now() - timedelta(hours=8)],
    ids=["behind", "local time"],
)
def test_what_is_appended_under_our_watch_is_live(watch, agent, folder, tmp_path, clock):
    watch(folder, "--policy", policy_file(tmp_path), *ENFORCE)
    looper, writer = agent(folder / "a.jsonl"), Claude(time=clock())
    eventually(lambda: time.sleep(0.05) or looper.write(writer(*looping(1))) or not looper.alive)


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        (None, "no transcript in the usual folders"),
        ("", "nothing was written"),
        ("Hello.\n", "not JSON"),
    ],
)
async def test_run_says_that_it_sees_nothing_while_its_child_works(
    monkeypatch, state, tmp_path, receiver, written, cause
):
    async def wait_out(sidecar, _child):
        for path in named:
            await sidecar.reader.catch_up(path, 40)
        await sidecar.clock.advance(PATIENCE_SECONDS)
        await until(told.exists)

    named = [] if written is None else [append(tmp_path / "a.jsonl", written)]
    told = tmp_path / "told"
    wait = f"import os, time\nwhile not os.path.exists({str(told)!r}): time.sleep(0.05)"
    receivers = configure([receiver.url], notify=[f"touch {told}"])
    command = [sys.executable, "-c", wait]
    _, said = await run_inside(monkeypatch, state, command, wait_out, *named, receivers=receivers)
    assert cause in said
    assert [(body["type"], cause in body["summary"]) for body in receiver.bodies] == [
        ("run.unseen", True)
    ]


PRELUDE = f"""
import json, os, sys, time
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
from datetime import UTC, datetime, timedelta
from tests.transcripts import *
def saved(writer):
    return open(os.path.expanduser(f"~/.claude/projects/{{writer.session}}.jsonl"), "a", buffering=1)
def stream(text):
    for r in objects(text):
        said = {{"type": r["type"], "message": r["message"], "session_id": r["sessionId"]}}
        print(json.dumps(said | {{"parent_tool_use_id": None}}), flush=True)
"""


@pytest.fixture
def capped(turnwatch, home):
    (home / ".claude" / "projects").mkdir(parents=True)
    options = ("run", "--enforce", "--max-turns=10", "--")
    return lambda code: turnwatch(*options, sys.executable, "-c", PRELUDE + code).returncode


def test_a_cap_leaves_out_what_a_fork_copied_a_moment_ago(capped):
    code = """
writer = Claude(time=datetime.now(UTC) - timedelta(seconds=20))
copied, writer._time = writer(*healthy(20), Say("Done.")), None
(file := saved(writer)).write(copied + writer.prompt("Go on.") + writer(Shell("ls")))
time.sleep(3)
"""
    assert capped(code) == 0


def test_a_cap_counts_a_later_session_that_is_only_printed(capped):
    code = """
first, second = Claude(), Claude()
(file := saved(first)).write(text := first(*healthy(2), Say("Done.")))
stream(text)
time.sleep(3)
stream(second(*healthy(20)))
time.sleep(60)
"""
    assert capped(code) == 143


def test_a_neighbours_session_does_not_become_ours_when_it_ends(turnwatch, home, tmp_path):
    path = home / ".codex" / "sessions" / "rollout-neighbour.jsonl"
    path.parent.mkdir(parents=True)
    ours = append(tmp_path / "codex", "import time; open('up', 'w'); time.sleep(5)")

    def neighbour():
        eventually((tmp_path / "up").exists)
        with path.open("a", buffering=1) as file:
            file.write(
                writers.codex(healthy(20)).replace(writers.TIME, datetime.now(UTC).isoformat())
            )
            time.sleep(2)
        path.touch()

    (thread := threading.Thread(target=neighbour)).start()
    done = turnwatch("run", "--enforce", "--max-turns=10", "--", sys.executable, ours, cwd=tmp_path)
    thread.join()
    assert (done.returncode, "no turn" in done.stderr) == (3, True)
    assert "stopped the agent" not in done.stderr


def test_hooks_install_keeps_a_command_that_a_user_chained_to_ours(turnwatch, home):
    theirs = "notify-me; python -P -m monitor hook http://127.0.0.1:9747"
    settings = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": theirs}]}]}}
    path = append(home / ".claude" / "settings.json", json.dumps(settings))
    for order in ("--install", "--remove"):
        assert turnwatch("hooks", order, "--agent", "claude").returncode == 0
    assert json.loads(path.read_text()) == settings
