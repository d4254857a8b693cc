"""What stands for a subagent's reply, in formats that give it no message of its own."""

from tests.transcripts import append, jsonl
from turnwatch.core.events import Prose, Turn
from turnwatch.transcripts.files import read


def events(folder, records, kind):
    found = read(append(folder / "a.jsonl", jsonl(records))).events
    return [event for event in found if isinstance(event, kind)]


def test_a_gemini_subagents_reply_is_in_its_last_call(folder):
    given = {"result": {"response": "All tests pass."}}
    call = {"id": "c", "name": "complete_task", "args": given, "status": "success"}
    records = [
        {"sessionId": "s", "projectHash": "p", "kind": "subagent"},
        {"id": "m", "type": "gemini", "content": "", "toolCalls": [call]},
    ]
    assert [prose.text for prose in events(folder, records, Prose)] == ["All tests pass."]


def test_copilot_fetching_a_subagents_answer_is_no_turn(folder):
    fetch = {"toolCallId": "c", "name": "read_agent", "arguments": {"agent_id": "a"}}
    said = [
        ("session.start", {"producer": "copilot-agent", "sessionId": "s"}),
        ("assistant.message", {"model": "m", "content": "It is under way."}),
        ("assistant.turn_end", {}),
        ("assistant.message", {"content": "", "toolRequests": [fetch]}),
        ("tool.execution_start", {"toolCallId": "c", "toolName": "read_agent"}),
        ("tool.execution_complete", {"toolCallId": "c", "success": True}),
        ("assistant.message", {"model": "m", "content": "It is done."}),
    ]
    assert len(events(folder, [{"type": t, "data": data} for t, data in said], Turn)) == 2
