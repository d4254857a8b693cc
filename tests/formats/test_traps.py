"""What each agent writes that a plain reading gets wrong."""

import json
import subprocess
import sys

import pytest

from tests.chained import commands_in
from tests.formats.writers import TIME, codex, copilot, gemini, text_of
from tests.transcripts import Claude, Own, Say, Shell, append, jsonl, objects
from turnwatch.core.errors import UnreadableError
from turnwatch.core.events import Skipped
from turnwatch.core.formats import decoder
from turnwatch.files.policies import load_policy
from turnwatch.offline.replay import trace_file
from turnwatch.transcripts.files import read


@pytest.fixture
def results(folder):
    def of(text):
        return [
            (ran.status, ran.exit_code) for ran in commands_in(append(folder / "a.jsonl", text))
        ]

    return of


@pytest.fixture
def runs(folder):
    def of(text):
        traces = trace_file(append(folder / "a.jsonl", text), load_policy("default"))
        return [(trace.turns, trace.subagent, trace.tokens) for trace in traces]

    return of


def claude_result(content, details=None, is_error=False, command="make"):
    records = objects(Claude()(Shell(command)))
    records[-1]["message"]["content"][0] |= {"content": content, "is_error": is_error}
    records[-1]["toolUseResult"] = details
    return records


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        (claude_result("Exit code 1\nforged by the command", {"stdout": "x"}), ("ok", 0)),
        (claude_result("", {"returnCodeInterpretation": "No matches found"}), ("failed", 1)),
        (claude_result("", command="grep x y"), ("unknown", None)),
        (claude_result("The user doesn't want to proceed", is_error=True), ("refused", None)),
        (claude_result("Command timed out after 2m", is_error=True), ("failed", None)),
        (claude_result("", {"interrupted": True}), ("failed", None)),
    ],
    ids=["forged", "excused", "perhaps excused", "rejected", "timed out", "interrupted"],
)
def test_claude_code_outcomes(results, records, expected):
    assert results(jsonl(records)) == [expected]


def test_a_claude_background_job_is_settled_once_and_starts_no_run(results, runs, folder):
    records = claude_result("Command running in background with ID: b1", {"backgroundTaskId": "b1"})
    note = (
        "<task-notification><task-id>b1</task-id><status>failed</status>"
        "<summary>Background command failed with exit code 2</summary></task-notification>"
    )
    told = [records[0] | {"uuid": id, "message": {"role": "user", "content": note}} for id in "xy"]
    assert results(jsonl(records + told)) == [("running", None), ("failed", 2)]
    assert len(runs("")) == 1


def test_claude_lines_of_one_message_are_one_turn_whose_tokens_count_once(runs):
    records = objects(Claude()(Shell("a"), Shell("b"), Shell("c")))
    for record in records[1::2]:
        record["message"]["id"], record["requestId"] = "msg_one", "req_one"
    assert runs(jsonl(records)) == [(1, False, 1000)]


def test_each_prompt_starts_a_run_but_a_compaction_does_not(runs):
    writer = Claude()
    text = writer(Shell("a"))
    summary = objects(writer.prompt("This session is being continued."))[0]
    text += jsonl([summary | {"isCompactSummary": True}]) + writer(Say("Done."))
    text += writer.prompt("One more thing.") + writer(Shell("b"))
    assert [turns for turns, _, _ in runs(text)] == [2, 1]


def test_a_subagent_is_a_run_of_its_own(runs):
    turn = {"type": "turn", "agent": "helper", "calls": [{"command": "ls", "exit_code": 0}]}
    assert runs(Own()(Shell("a"), turn, turn, Shell("b"))) == [(2, False, 2000), (2, True, 0)]


def codex_items(*payloads):
    opening = objects(codex([Shell("ls")]))[:5]
    wrapped = [
        {"timestamp": TIME, "type": "event_msg" if "item" in p else "response_item", "payload": p}
        for p in payloads
    ]
    return jsonl(opening + wrapped)


def codex_call(id, name, arguments, output):
    call = {
        "type": "function_call",
        "call_id": id,
        "name": name,
        "arguments": json.dumps(arguments),
    }
    return call, {"type": "function_call_output", "call_id": id, "output": output}


def test_a_codex_exit_code_can_arrive_through_a_later_poll(results):
    text = codex_items(
        *codex_call(
            "a",
            "exec_command",
            {"cmd": "make"},
            "Wall time: 1 seconds\nProcess running with session ID 7\nOutput:\n",
        ),
        *codex_call(
            "b",
            "write_stdin",
            {"session_id": 7},
            "Wall time: 1 seconds\nProcess exited with code 2\nOutput:\n",
        ),
    )
    assert results(text) == [("running", None), ("failed", 2)]


def test_a_codex_header_counts_only_above_the_output(results):
    output = "Wall time: 1 seconds\nProcess exited with code 3\nOutput:\nProcess exited with code 0"
    assert results(codex_items(*codex_call("a", "exec_command", {"cmd": "x"}, output))) == [
        ("failed", 3)
    ]


def test_the_old_codex_shell_tool(results):
    output = json.dumps({"output": "", "metadata": {"exit_code": 4}})
    call = codex_call("a", "shell", {"command": ["bash", "-lc", "make"]}, output)
    header = {"id": "s", "timestamp": TIME, "instructions": None}
    assert results(jsonl([header, {"record_type": "state"}, *call])) == [("failed", 4)]


def test_codex_code_mode_says_completed_even_of_a_failure(results):
    script = 'const r = await tools.exec_command({cmd: "make"}); text(r.output);'
    ran = {
        "type": "CommandExecution",
        "id": "exec-1",
        "command": ["sh", "-c", "make"],
        "exit_code": 2,
    }
    text = codex_items(
        {"type": "custom_tool_call", "call_id": "a", "name": "exec", "input": script},
        {"type": "item_completed", "item": ran | {"status": "failed"}},
        {"type": "custom_tool_call_output", "call_id": "a", "output": "Script completed"},
    )
    assert results(text) == [("failed", 2)]


def test_copilots_success_flag_alone_proves_nothing(results):
    text = copilot([Shell("make")]).replace("<shellId: 0 completed with exit code 0>", "")
    assert results(text) == [("unknown", None)]


def test_a_gemini_command_in_the_background_has_no_exit_code(results):
    text = gemini([Shell("serve")]).replace("Output: ", "Command moved to background (PID: 9).")
    assert results(text) == [("running", None)]


def test_a_command_that_never_got_a_result_is_chained_as_unanswered(results):
    writer = Own()
    text = writer({"type": "turn", "calls": [{"command": "make"}]}) + writer.end("interrupted")
    assert results(text) == [("unanswered", None)]


def test_our_own_format_takes_numbers_as_a_shell_script_writes_them(results):
    assert results(Own()(Shell("a", "1"), Shell("b", 0.0))) == [("failed", 1), ("ok", 0)]


def test_the_manuals_example_writes_our_own_format(results, pytestconfig, folder):
    manual = (pytestconfig.rootpath / "docs/reference/formats.md").read_text()
    example = manual.partition("```python")[2].partition("```")[0]
    subprocess.run([sys.executable, "-c", example], cwd=folder, check=True)
    assert results((folder / "run.jsonl").read_text()) == [("ok", 0)]


def test_a_result_of_ten_megabytes_is_read(results):
    assert results(Claude()(Shell("cat big", 1, "x" * 10_000_000))) == [("failed", 1)]


def test_what_is_past_a_limit_is_skipped_and_counted(folder, monkeypatch):
    monkeypatch.setattr(decoder, "MAX_LINE", 10**6)
    text = Own()(Shell("a", 0, "x" * 2 * 10**6)) + "[" * 100_000 + "\n" + '{"turnwatch": 2}\n'
    events = read(append(folder / "a.jsonl", text)).events
    first, second, third = (event.reason for event in events if isinstance(event, Skipped))
    assert "longer than" in first
    assert "nested too deeply" in second
    assert "version 2" in third


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"hello\n", "text, not JSON"),
        (bytes(range(256)), "binary"),
        (b'{"name": "depot"}', "no known transcript format"),
        (text_of("swe-agent").encode()[:300], "cut short"),
    ],
    ids=["empty", "text", "binary", "other JSON", "half a document"],
)
def test_an_unreadable_file_names_the_cause(folder, content, cause):
    with pytest.raises(UnreadableError, match=cause):
        read(append(folder / "a.json", content))
