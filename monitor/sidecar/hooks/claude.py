"""Claude Code's hooks."""

from typing import Any

from msgspec import Struct

from monitor.sidecar.hooks.answers import Answers

TOOL_EVENTS = ("PreToolUse", "PostToolUse", "PostToolUseFailure")


class Payload(Struct, frozen=True):
    """Its `transcript_path` is the agent's word, so it is never opened."""

    session_id: str
    hook_event_name: str
    agent_id: str | None = None
    stop_hook_active: bool | None = None
    last_assistant_message: str | None = None


async def answer(payload: Payload, answers: Answers) -> dict[str, Any]:
    session, event = payload.session_id, payload.hook_event_name
    if not session or not (root := await answers.run_of(session)):
        return {}
    if event == "Stop" and not payload.stop_hook_active:
        text = await answers.hand_back(root, payload.last_assistant_message or "")
        return {"decision": "block", "reason": text} if text else {}
    if event not in TOOL_EVENTS:
        return {}
    said: dict[str, Any] = {"hookEventName": event}
    if reason := await answers.halt(root):
        if event == "PreToolUse":
            said |= {"permissionDecision": "deny", "permissionDecisionReason": reason}
        return {"continue": False, "stopReason": reason, "hookSpecificOutput": said}
    caller = await answers.run_of(session, payload.agent_id) if payload.agent_id else root
    if caller and (advice := await answers.nudge(caller)):
        return {"hookSpecificOutput": said | {"additionalContext": advice}}
    return {}
