"""Gemini CLI's hooks. A subagent's call looks like its parent's, and a subagent ignores a halt."""

from typing import Any

from monitor.sidecar.hooks.answers import Answers
from monitor.sidecar.hooks.payload import Payload


async def answer(payload: Payload, answers: Answers) -> dict[str, Any]:
    event = payload.hook_event_name
    if event == "AfterAgent":
        text = await answers.hand_back(payload)
        return {"decision": "deny", "reason": text} if text else {}
    if event != "AfterTool" or not (root := await answers.run_of(payload.session_id)):
        return {}
    callers = answers.delegates_of(root) or [root]
    if callers == [root] and (reason := await answers.halt(root)):
        return {"continue": False, "stopReason": reason}
    if len(callers) == 1 and (advice := await answers.nudge(callers[0])):
        return {"hookSpecificOutput": {"hookEventName": event, "additionalContext": advice}}
    return {}
