"""ATIF carries each agent's own tools and results, and each has its own traps."""

import json

import pytest

from turnwatch.core.events import Call, End, Prompt, Prose, Result, Skipped, Turn, Usage
from turnwatch.transcripts.files import read
from turnwatch.transcripts.follower import Follower

TASK = {"source": "user", "message": "Fix the weights."}
PATCH = "*** Begin Patch\n*** Add File: ship.py\n+GRAMS = 1000\n*** End Patch"
FAILED = "\n\n[error] tool reported failure"


def document(agent, *steps, **more):
    top = {"schema_version": "ATIF-v1.7", "agent": {"name": agent}, "steps": steps}
    return json.dumps(top | more)


def step(tool, arguments, output=None, id="c1"):
    call = {"tool_call_id": id, "function_name": tool, "arguments": arguments}
    seen = {"observation": {"results": [{"source_call_id": id, "content": output}]}}
    return {"source": "agent", "tool_calls": [call]} | ({} if output is None else seen)


@pytest.fixture
def events(tmp_path):
    def of(agent, *steps, **more):
        (tmp_path / "a.json").write_text(document(agent, *steps, **more))
        found = list(read(tmp_path / "a.json").events)
        assert not only(Skipped, found)
        return found

    return of


def only(kind, events):
    return [event for event in events if type(event) is kind]


def outcome(events, id="c1"):
    last = [result for result in only(Result, events) if result.call == id][-1]
    return last.status, last.exit_code, last.output


def tokens(events):
    return sum(usage.input_tokens + usage.output_tokens for usage in only(Usage, events))


def printed(ending, *texts):
    header = f"Script {ending}\nWall time 0.1 seconds\nOutput:\n"
    return repr([{"type": "input_text", "text": text} for text in (header, *texts)])


def script(source, ending="completed", *texts):
    return step("exec", {"input": source}, printed(ending, *texts))


MAKE = 'const r = await tools.exec_command({"cmd": "make"});'
WHOLE = json.dumps({"chunk_id": "a1", "wall_time_seconds": 1, "exit_code": 2, "output": "no\n"})


@pytest.mark.parametrize(
    ("prints", "text", "expected"),
    [
        ("text(r.output);", 'it\'s "odd"\t\xa0é\n', ("unknown", None, 'it\'s "odd"\t\xa0é\n')),
        ("text(JSON.stringify(r));", WHOLE, ("failed", 2, "no\n")),
        ("text(r);", WHOLE, ("failed", 2, "no\n")),
        ("text(r.output);", WHOLE, ("unknown", None, WHOLE)),  # the command printed that
    ],
)
def test_a_codex_script_is_its_command(events, prints, text, expected):
    found = events("codex", TASK, script(MAKE + prints, "completed", text))
    assert [call.command for call in only(Call, found)] == ["make"]
    assert outcome(found) == expected


@pytest.mark.parametrize(
    ("ending", "text", "status"),
    [
        ("completed", "{}", "ok"),
        ("failed", "Script error:\napply_patch verification failed: no such lines", "failed"),
        ("failed", "Script error:\nReferenceError: x is not defined", "unknown"),
    ],
)
def test_a_codex_patch(events, ending, text, status):
    source = f"const patch = {json.dumps(PATCH)};\ntext(await tools.apply_patch(patch));"
    found = events("codex", TASK, script(source, ending, text))
    (call,) = only(Call, found)
    assert (call.kind, call.writes, call.input) == ("edit", ("ship.py",), {"input": PATCH})
    assert outcome(found)[0] == status


def test_a_slow_codex_script_ends_in_a_wait(events):
    running = "Script running with cell ID 7\nWall time 10.0 seconds\nOutput:\n"
    slow = step("exec", {"input": MAKE + "text(r.output);"}, running)
    assert outcome(events("codex", TASK, slow))[0] == "running"
    wait = step("wait", {"cell_id": "7"}, printed("completed", "3 passed"), "c2")
    assert outcome(events("codex", TASK, slow, wait)) == ("unknown", None, "3 passed")


def test_one_output_of_several_codex_commands_is_given_to_none(events):
    source = f'{MAKE} await tools.exec_command({{cmd: "ls"}}); text(r.output);'
    found = events("codex", TASK, script(source, "completed", "3 passed"))
    assert [call.command for call in only(Call, found)] == ["make", "ls"]
    assert [result.output for result in only(Result, found)] == ["", ""]


def test_what_codex_tells_its_model_is_no_prompt(events):
    told = {"source": "user", "message": "<environment_context>/app</environment_context>"}
    assert [each.text for each in only(Prompt, events("codex", told, TASK))] == [TASK["message"]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('done\n\n[stdout]\ndone\n[metadata] {"noOutputExpected": false}', ("ok", 0, "done")),
        ("Exit code 2\nno" + FAILED, ("failed", 2, "no")),
        ('\n\n[metadata] {"returnCodeInterpretation": "No matches found"}', ("failed", 1, "")),
        ("cut short", ("unknown", None, "cut short")),
    ],
)
def test_a_claude_command(events, text, expected):
    assert outcome(events("claude-code", TASK, step("Bash", {"command": "make"}, text))) == expected


def test_a_claude_edit_can_fail(events):
    edit = step("Edit", {"file_path": "a"}, "<tool_use_error>Not found</tool_use_error>" + FAILED)
    assert outcome(events("claude-code", TASK, edit))[0] == "failed"


def test_a_claude_job_ends_in_a_notification(events):
    job = step("Bash", {"command": "make"}, 'Started\n\n[metadata] {"backgroundTaskId": "b1"}')
    assert outcome(events("claude-code", TASK, job))[0] == "running"
    notice = (
        "<task-notification><task-id>b1</task-id><status>failed</status>"
        "<summary>It failed (exit code 2)</summary></task-notification>"
    )
    found = events("claude-code", TASK, job, {"source": "user", "message": notice})
    assert outcome(found)[:2] == ("failed", 2)


def test_a_response_in_two_steps_is_one_turn(events):
    words = {"source": "agent", "message": "Looking.", "extra": {"stop_reason": "tool_use"}}
    found = events("claude-code", TASK, words, step("Skill", {}, "Launching"))
    assert (len(only(Turn, found)), only(End, found)) == (1, [])


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ({"returncode": 0, "output": "a\nb"}, ("ok", 0, "a\nb")),
        ({"returncode": 1, "output_head": "a", "output_tail": "z"}, ("failed", 1, "a\n…\nz")),
        ({"returncode": -1, "output": "a", "exception_info": "slow"}, ("failed", None, "a\nslow")),
    ],
)
def test_a_mini_swe_command(events, reply, expected):
    ran = step("bash", {"command": "make"}, json.dumps(reply, indent=2))
    assert outcome(events("mini-swe-agent", TASK, ran)) == expected
    assert outcome(events("another", TASK, ran))[0] == "unknown"


def test_mini_swe_ends_by_submitting(events):
    submit = step("bash", {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"}, "")
    assert [end.reason for end in only(End, events("mini-swe-agent", TASK, submit))] == ["finished"]


def answer(text, status=None, code=None, id="c1"):
    extra = {"openclaw_role": "toolResult", "tool_call_id": id}
    extra |= {"exec_status": status, "exec_exit_code": code}
    seen = {"results": [{"content": text}]}
    return {"source": "agent", "message": text, "observation": seen, "extra": extra}


def test_openclaw_results_are_no_turns(events):
    both = step("exec", {"command": "make"})
    both["tool_calls"] += step("write", {"path": "a", "content": "b"}, id="c2")["tool_calls"]
    both["metrics"] = {"prompt_tokens": 10, "cached_tokens": 200, "completion_tokens": 3}
    found = events("openclaw", TASK, both, answer("ok", "completed", 0), answer("Wrote", id="c2"))
    assert (len(only(Turn, found)), only(Prose, found), only(End, found)) == (1, [], [])
    assert (outcome(found), outcome(found, "c2")) == (("ok", 0, "ok"), ("ok", None, "Wrote"))
    assert tokens(found) == 213


@pytest.mark.parametrize(
    ("action", "reply", "expected"),
    [
        ("poll", ("no\n\nProcess exited with code 1.", "completed", 1), ("failed", 1)),
        ("poll", ("\n\nProcess exited with signal SIGTERM.", "failed", 0), ("failed", None)),
        ("poll", ("\n\nProcess still running.", "running"), ("running", None)),
        ("poll", ("No session found", "failed"), ("running", None)),
        ("kill", ("Termination requested for session calm-oak.", "failed"), ("failed", None)),
    ],
)
def test_an_openclaw_job(events, action, reply, expected):
    started = answer("Command still running (session calm-oak, pid 31). Use process.", "running")
    poll = step("process", {"action": action, "sessionId": "calm-oak"}, id="c2")
    make = step("exec", {"command": "make"})
    found = events("openclaw", TASK, make, started, poll, answer(*reply, id="c2"))
    assert [call.kind for call in only(Call, found)] == ["shell", "wait"]
    assert outcome(found)[:2] == expected


def test_totals_count_where_steps_have_no_tokens(events):
    totals = {"total_prompt_tokens": 900, "total_completion_tokens": 50}
    reply = {"source": "agent", "message": "Done."}
    found = events("any", TASK, reply, final_metrics=totals)
    assert (tokens(found), type(found[-1])) == (950, End)
    counted = reply | {"metrics": {"prompt_tokens": 900, "completion_tokens": 50}}
    assert tokens(events("any", TASK, counted, final_metrics=totals)) == 950


def test_growing_totals_are_no_rewrite(tmp_path):
    path, steps = tmp_path / "a.json", [TASK]
    follower = Follower(path)
    for turn in (1, 2, 3):
        steps.append(step("bash", {"command": "ls"}, "a", f"c{turn}"))
        path.write_text(document("any", *steps, final_metrics={"total_prompt_tokens": 100 * turn}))
        batch = follower.poll()
        assert (tokens(batch.events), batch.history) == (100, False)
