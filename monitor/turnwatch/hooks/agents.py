"""Puts the sidecar's answer to a hook into the form that each agent expects."""

from typing import Any

from turnwatch.hooks.answers import Answers, Payload

TOOL_EVENTS = ("PreToolUse", "PostToolUse", "PostToolUseFailure")
# Each agent has an event for its final reply, and a decision that sends it back to work.
FINISHING = {
    "claude": ("Stop", "block"),
    "codex": ("Stop", "block"),
    "gemini": ("AfterAgent", "deny"),
    "copilot": ("agentStop", "block"),
}


async def answer(payload: Payload, answers: Answers) -> dict[str, Any]:
    """Return the JSON that the hook prints. An empty object lets the agent go on."""
    if not payload.session_id:
        return {}
    event, decision = FINISHING[payload.agent]
    if payload.hook_event_name != event:
        return await _AT_TOOL_CALLS[payload.agent](payload, answers)
    text = await answers.hand_back(payload)
    return {"decision": decision, "reason": text} if text else {}


async def _for_claude(payload: Payload, answers: Answers) -> dict[str, Any]:
    """A halt ends only the one that fetched it: the root agent, or one subagent."""
    session, event = payload.session_id, payload.hook_event_name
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
    """Codex ignores a halt, so it is only given advice."""
    event, agent = payload.hook_event_name, payload.agent_id or ""
    caller = event == "PostToolUse" and await answers.run_of(agent or payload.session_id, agent)
    if caller and (advice := await answers.nudge(caller)):
        return {"hookSpecificOutput": {"hookEventName": event, "additionalContext": advice}}
    return {}


async def _for_copilot(payload: Payload, answers: Answers) -> dict[str, Any]:
    """Copilot CLI ignores a halt, so it is only given advice."""
    event = payload.hook_event_name
    if event != "preToolUse":  # after the call, advice would be mixed into its output
        return {}
    caller = await answers.run_of(payload.session_id, payload.agent_id or "")
    advice = await answers.nudge(caller) if caller else None
    return {"additionalContext": advice} if advice else {}


async def _for_gemini(payload: Payload, answers: Answers) -> dict[str, Any]:
    """A subagent's call looks like its parent's, and a subagent ignores a halt."""
    event = payload.hook_event_name
    if event != "AfterTool" or not (root := await answers.run_of(payload.session_id)):
        return {}
    callers = answers.delegates_of(root) or [root]
    if callers == [root] and (reason := await answers.halt(root)):
        return {"continue": False, "stopReason": reason}
    if len(callers) == 1 and (advice := await answers.nudge(callers[0])):
        return {"hookSpecificOutput": {"hookEventName": event, "additionalContext": advice}}
    return {}


_AT_TOOL_CALLS = {
    "claude": _for_claude,
    "codex": _for_codex,
    "gemini": _for_gemini,
    "copilot": _for_copilot,
}
