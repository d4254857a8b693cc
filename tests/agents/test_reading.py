"""What the real agents write and print, where a plain reading of it goes wrong."""

import dataclasses
import json
import os
import re
import shlex
import time

import pytest

from tests import needs
from tests.agents.rig import Program, every_agent
from tests.agents.script import Delegate, Hold, Loop, Say, Shell
from tests.chained import commands_in
from tests.live import ENFORCE, policy_file
from turnwatch.core.errors import UnreadableError
from turnwatch.core.events import Session, Skipped
from turnwatch.core.formats.decoder import LineDecoder
from turnwatch.files.policies import load_policy
from turnwatch.ingest.blindness import BLIND_RECORDS
from turnwatch.offline.replay import trace_file
from turnwatch.transcripts.files import find, read

pytestmark = pytest.mark.agents

FILES = {
    "claude": ".claude/projects/**/*.jsonl",
    "codex": ".codex/sessions/**/*.jsonl",
    "gemini": ".gemini/tmp/*/chats/**/*.jsonl",
    "copilot": ".copilot/session-state/*/events.jsonl",
}
RESPONSE = 1050  # tokens


def only(*names):
    return pytest.mark.parametrize("rig", names, indirect=True)


def files(rig):
    if rig.driver.name == "opencode":
        return find([rig.home / rig.driver.sessions])
    return sorted(rig.home.glob(FILES[rig.driver.name]))


def runs_in(*paths):
    return [run for path in paths for run in trace_file(path, load_policy("default"))]


def printed(rig, agent, ending):
    """The agent's output as a file, once it has ended with a record that holds these words."""
    assert agent.wait() == 0
    rig.until(lambda: ending in agent.output)
    path = rig.home / "printed.jsonl"
    path.write_text(agent.output)
    return path


def longest_unknown(path):
    """The most records in a row that the reader made nothing of."""
    if not path.is_file():  # a session of a store, where such a streak is a skipped record
        return BLIND_RECORDS * any(isinstance(event, Skipped) for event in read(path).events)
    decoder, longest = LineDecoder(read(path).format), 0
    for line in path.read_bytes().splitlines(keepends=True):
        decoder.feed(line)
        longest = max(longest, decoder.unknown_records)
    return longest


def alter_replies(rig, monkeypatch, alter):
    reply = rig.model.reply
    monkeypatch.setattr(rig.model, "reply", lambda request: alter(reply(request)))


def test_a_loop_that_talks_before_each_call_is_stopped(rig, tmp_path):
    script = rig.script(Loop(Shell("cat weights.csv", say="Let me look again.")))
    rig.headless(script, run=["--policy", policy_file(tmp_path), *ENFORCE]).wait()
    assert [(stop["result"], stop["by"]) for stop in rig.entries("stop")] == [("stopped", "policy")]


@only("gemini", "copilot")
@pytest.mark.parametrize("cap", [("--max-turns", 3), ("--max-tokens", 3000)], ids=lambda c: c[0])
def test_a_cap_acts_while_the_agent_works(rig, cap):
    steps = (Shell(f"echo {n}", say=f"Step {n}.") for n in range(4))
    script = rig.script(*steps, Hold())
    rig.headless(script, run=[*cap, *ENFORCE]).wait()
    assert [stop["result"] for stop in rig.entries("stop")] == ["stopped"]


@every_agent
def test_the_stream_and_the_file_tell_of_the_same_run(rig):
    script = rig.script(Shell("exit 3", say="First."), Shell("echo 3", say="Next."), Say("Done."))
    agent = rig.start(*rig.driver.headless(script.prompt), *rig.driver.stream)
    last = {"codex": '"turn.completed"', "opencode": '"stop"'}.get(rig.driver.name, '"result"')
    stream = printed(rig, agent, last)
    (kept,) = files(rig)
    for path in (stream, kept):
        assert [(run.turns, run.ended) for run in runs_in(path)] == [(3, "finished")]
        assert [ran.command for ran in commands_in(path)] == ["exit 3", "echo 3"]
        assert longest_unknown(path) < BLIND_RECORDS / 2
    assert [run.tokens for run in runs_in(kept)] == [3 * RESPONSE]
    codes = [None, None] if rig.driver.name == "gemini" else [3, 0]
    assert [ran.exit_code for ran in commands_in(stream)] == codes


def test_a_subagent_is_one_run_with_its_own_tokens_and_a_parent(rig):
    helper = rig.script(Shell("exit 4"), Say("It fails."))
    script = rig.script(Delegate(helper), Say("It fails."))
    assert rig.headless(script).wait() == 0
    spent = sorted((run.subagent, run.tokens) for run in runs_in(*files(rig)))
    assert spent == [(False, len(script.requests) * RESPONSE), (True, 2 * RESPONSE)]
    if rig.driver.name in ("codex", "gemini", "opencode"):
        told = [e for path in files(rig) for e in read(path).events if isinstance(e, Session)]
        (parent,) = (each.parent for each in told if each.parent)
        assert [each.id for each in told if each.id and not each.at.agent] == [parent]
        assert not [each for each in told if each.shared or each.interactive]


@pytest.mark.parametrize("streaming", [False, True], ids=["plain", "streaming"])
def test_the_hint_resumes_a_stopped_session_and_the_run_stays_unfinished(rig, streaming):
    steps = (Shell(f"echo parcel-$((40 + {n}))", say="Weighing.") for n in range(3))
    script = rig.script(*steps, Hold())
    arguments = rig.driver.headless(script.prompt) + list(rig.driver.stream) * streaming
    stopped = rig.start(*arguments, run=["--max-turns", 2, *ENFORCE])
    stopped.wait()
    hint = rig.until(lambda: re.search(r"to resume: (.+)\n", stopped.output))[1]
    check_resuming(rig, script, hint)


def check_resuming(rig, script, hint):
    program, *arguments = shlex.split(hint)
    assert program == rig.driver.name

    sequel = rig.script(Say("They are in grams."))
    person = rig.start(*arguments, terminal=True)
    rig.until(lambda: "Weighing." in person.output)
    if "Resume anyway" in person.output:  # Copilot may not have removed its lock in time
        person.type("\r")
        time.sleep(2)
    person.type(sequel.marker)
    rig.until(lambda: sequel.marker in person.output)

    def enter():
        time.sleep(0.5)  # keys in quick succession pass for pasted text
        person.type("\r")

    rig.until(lambda: sequel.requests or enter())
    history = json.dumps(sequel.requests[0])
    assert script.marker in history
    assert "parcel-40" in history

    def both_runs():
        try:
            runs = runs_in(*files(rig))
        except UnreadableError:  # half-written
            return None
        return runs if len(runs) > 1 and runs[-1].ended else None

    first, second = rig.until(both_runs)
    assert first.ended in (None, "interrupted")
    assert (second.turns, second.ended) == (1, "finished")


@only("claude")
def test_compaction_is_neither_a_new_run_nor_blindness(rig, monkeypatch):
    def swell(reply):
        return dataclasses.replace(reply, input_tokens=190_000) if reply.text == "Full." else reply

    alter_replies(rig, monkeypatch, swell)
    script = rig.script(Shell("echo 1"), Shell("echo 2"), Shell("echo 3", say="Full."))
    assert rig.start(*rig.driver.headless(script.prompt), "--autocompact", 100_000).wait() == 0
    (kept,) = files(rig)
    assert "compact_boundary" in kept.read_text()
    assert [run.ended for run in runs_in(kept)] == ["finished"]
    assert longest_unknown(kept) < BLIND_RECORDS / 2


@only("claude")
@pytest.mark.parametrize("event", ["PreToolUse", "PostToolUse"])
def test_a_run_that_a_hook_halted_was_interrupted(rig, event):
    halt = {"type": "command", "command": """echo '{"continue": false, "stopReason": "No."}'"""}
    settings = json.dumps({"hooks": {event: [{"hooks": [halt]}]}})
    script = rig.script(Loop(Shell("echo 1")))
    arguments = [*rig.driver.headless(script.prompt), "--settings", settings, *rig.driver.stream]
    stream = printed(rig, rig.start(*arguments), '"result"')
    assert [run.ended for run in runs_in(stream, *files(rig))] == ["interrupted"] * 2


@only("claude")
def test_each_prompt_of_an_sdk_session_is_a_run(rig):
    scripts = [rig.script(Shell("echo 1"), Say("One.")), rig.script(Say("Two."))]
    options = ["--input-format", "stream-json", *rig.driver.stream, "--allowedTools", "Bash"]
    feed, stream = rig.home / "feed", rig.home / "printed.jsonl"
    os.mkfifo(feed)
    command = shlex.join([str(needs.agent("claude")), "-p", *options])
    agent = Program(
        ["sh", "-c", f"exec {command} <../{feed.name} >../{stream.name}"],
        terminal=False,
        cwd=rig.project,
        env=rig.environment,
    )
    with feed.open("w") as prompts:
        for number, script in enumerate(scripts, 1):
            message = {"role": "user", "content": script.prompt}
            print(json.dumps({"type": "user", "message": message}), file=prompts, flush=True)
            rig.until(lambda n=number: stream.exists() and _results(stream) == n)
    assert agent.wait() == 0
    assert [(run.turns, run.ended) for run in runs_in(stream)] == [(2, "finished"), (1, "finished")]


def _results(stream):
    return stream.read_text().count('"type":"result"')
