"""Which module answers which agent. Gemini CLI's hooks. A subagent's call looks like its parent's, and a subagent ignores a halt. Copilot CLI's hooks. It ignores a halt, so none is asked for, and signals do not wait for one. Codex's hooks. It ignores a halt, so none is asked for, and signals do not wait for one. Claude Code's hooks. A halt ends whoever fetched it: the root, or one subagent."""

from typing import Any

from turnwatch.hooks.answers import Answers, Payload

TOOL_EVENTS = ("PreToolUse", "PostToolUse", "PostToolUseFailure")


async def _for_claude(payload: Payload, answers: Answers) -> dict[str, Any]:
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


async def _for_codex(payload: Payload, answers: Answers) -> dict[str, Any]:
    event, agent = payload.hook_event_name, payload.agent_id or ""
    if event == "Stop":
        text = await answers.hand_back(payload)
        return {"decision": "block", "reason": text} if text else {}
    caller = event == "PostToolUse" and await answers.run_of(agent or payload.session_id, agent)
    if caller and (advice := await answers.nudge(caller)):
        return {"hookSpecificOutput": {"hookEventName": event, "additionalContext": advice}}
    return {}


async def _for_copilot(payload: Payload, answers: Answers) -> dict[str, Any]:
    event = payload.hook_event_name
    if event == "agentStop":
        text = await answers.hand_back(payload)
        return {"decision": "block", "reason": text} if text else {}
    if event != "preToolUse":  # after the call, advice would be mixed into its output
        return {}
    caller = await answers.run_of(payload.session_id, payload.agent_id or "")
    advice = await answers.nudge(caller) if caller else None
    return {"additionalContext": advice} if advice else {}


async def _for_gemini(payload: Payload, answers: Answers) -> dict[str, Any]:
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


_ANSWERS = {
    "claude": _for_claude,
    "codex": _for_codex,
    "gemini": _for_gemini,
    "copilot": _for_copilot,
}


async def answer(payload: Payload, answers: Answers) -> dict[str, Any]:
    return await _ANSWERS[payload.agent](payload, answers) if payload.session_id else {}
