"""Copilot CLI's hooks. It ignores a halt, so none is asked for, and signals do not wait for one."""

from typing import Any

from monitor.sidecar.hooks.answers import Answers
from monitor.sidecar.hooks.payload import Payload


async def answer(payload: Payload, answers: Answers) -> dict[str, Any]:
    event = payload.hook_event_name
    if event == "agentStop":
        text = await answers.hand_back(payload)
        return {"decision": "block", "reason": text} if text else {}
    if event != "preToolUse":  # after the call, advice would be mixed into its output
        return {}
    caller = await answers.run_of(payload.session_id, payload.agent_id or "")
    advice = await answers.nudge(caller) if caller else None
    return {"additionalContext": advice} if advice else {}
