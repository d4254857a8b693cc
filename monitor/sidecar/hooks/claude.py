"""Claude Code's hooks. A halt ends whoever fetched it: the root, or one subagent."""

from typing import Any

from monitor.sidecar.hooks.answers import Answers
from monitor.sidecar.hooks.payload import Payload

TOOL_EVENTS = ("PreToolUse", "PostToolUse", "PostToolUseFailure")


async def answer(payload: Payload, answers: Answers) -> dict[str, Any]:
    session, event = payload.session_id, payload.hook_event_name
    if event == "Stop":
        text = await answers.hand_back(payload)
        return {"decision": "block", "reason": text} if text else {}
    if event not in TOOL_EVENTS:
        return {}
    caller = root = await answers.run_of(session)
    reason = await answers.halt(root) if root else None
    if payload.agent_id and not reason:
        caller = await answers.run_of(session, payload.agent_id)
        reason = await answers.halt(caller) if caller else None
    said: dict[str, Any] = {"hookEventName": event}
    if reason:
        if event == "PreToolUse":
            said |= {"permissionDecision": "deny", "permissionDecisionReason": reason}
        return {"continue": False, "stopReason": reason, "hookSpecificOutput": said}
    if caller and (advice := await answers.nudge(caller)):
        return {"hookSpecificOutput": said | {"additionalContext": advice}}
    return {}
