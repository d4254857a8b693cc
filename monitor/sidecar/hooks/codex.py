"""Codex's hooks. It ignores a halt, so none is asked for, and signals do not wait for one."""

from typing import Any

from monitor.sidecar.hooks.answers import Answers
from monitor.sidecar.hooks.payload import Payload


async def answer(payload: Payload, answers: Answers) -> dict[str, Any]:
    event, agent = payload.hook_event_name, payload.agent_id or ""
    if event == "Stop":
        text = await answers.hand_back(payload)
        return {"decision": "block", "reason": text} if text else {}
    caller = event == "PostToolUse" and await answers.run_of(agent or payload.session_id, agent)
    if caller and (advice := await answers.nudge(caller)):
        return {"hookSpecificOutput": {"hookEventName": event, "additionalContext": advice}}
    return {}
