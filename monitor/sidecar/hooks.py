"""Answering an agent that asks: a nudge, a halt, or a claim handed back. Nothing is granted."""

import time
from typing import Any

import anyio
from msgspec import Struct

from monitor.core.findings import digest
from monitor.core.redact import redact
from monitor.sidecar.context import Context
from monitor.sidecar.enforcer import SETTLE_SECONDS, Enforcer
from monitor.sidecar.intake import Intake
from monitor.sidecar.tasks import Report, Tasks
from monitor.sidecar.tracked import Tracked

TOOL_EVENTS = ("PreToolUse", "PostToolUse", "PostToolUseFailure")
CATCH_UP_SECONDS = 1.0


class Payload(Struct, frozen=True):
    """Of Claude Code's. Its `transcript_path` is the agent's word, so it is never opened."""

    session_id: str
    hook_event_name: str
    agent_id: str | None = None
    stop_hook_active: bool | None = None
    last_assistant_message: str | None = None


class Hooks:
    def __init__(self, context: Context, intake: Intake, enforcer: Enforcer) -> None:
        self._context = context
        self._intake = intake
        self._enforcer = enforcer
        self._tasks = Tasks(context.store.folder)

    async def answer_task(self, report: Report) -> dict[str, Any]:
        path = self._tasks.append(report)
        with anyio.move_on_after(CATCH_UP_SECONDS):
            await self._intake.catch_up(path)
        followed = self._intake.followed.get(path)
        tracked = followed.latest("") if followed else None
        if tracked is None:
            return {"run": None, "stop": False}
        reason = self._halt(tracked)
        advice = None if reason else self._nudge(tracked)
        return {"run": tracked.run.id, "stop": bool(reason), "reason": reason, "advice": advice}

    async def answer_claude(self, payload: Payload) -> dict[str, Any]:
        if not payload.session_id or not (root := self._find(payload.session_id, "")):
            return {}
        with anyio.move_on_after(CATCH_UP_SECONDS):
            await self._intake.catch_up(root.path)
        root = self._find(payload.session_id, "") or root
        event = payload.hook_event_name
        if event == "Stop":
            text = None if payload.stop_hook_active else self._hand_back(root, payload)
            return {"decision": "block", "reason": text} if text else {}
        if event not in TOOL_EVENTS:
            return {}
        root.hook = root.hook or "agent"
        said: dict[str, Any] = {"hookEventName": event}
        if reason := self._halt(root):
            if event == "PreToolUse":
                said |= {"permissionDecision": "deny", "permissionDecisionReason": reason}
            return {"continue": False, "stopReason": reason, "hookSpecificOutput": said}
        caller = self._find(payload.session_id, payload.agent_id or "")
        if caller and (advice := self._nudge(caller)):
            return {"hookSpecificOutput": said | {"additionalContext": advice}}
        return {}

    def _find(self, session: str, agent: str) -> Tracked | None:
        fitting = (
            tracked
            for tracked in self._context.runs.values()
            if tracked.run.facts.session == session and tracked.run.facts.agent == agent
            if not tracked.run.closed and tracked.hook != "task"
        )
        # Of one session's two transcripts, the one that is condemned answers.
        return max(fitting, key=lambda t: (t in self._context.condemned, t.updated), default=None)

    def _halt(self, tracked: Tracked) -> str | None:
        self._enforcer.halt_if_due(tracked)
        ladder = tracked.run.ladder
        # Parallel calls all ask, but a session that a person resumes later is left to run.
        recent = tracked.hook == "task" or time.time() < (ladder.stopped_at or 0) + SETTLE_SECONDS
        if ladder.phase == "stopped" and recent and self._context.journal.commit():
            return redact(
                f"turnwatch stopped this run: {tracked.condemned_for or 'see its ledger'}."
            )
        return None

    def _nudge(self, tracked: Tracked) -> str | None:
        advice, tracked.advice = tracked.advice, None
        if not advice or tracked.run.over:
            return None
        text = (
            f"turnwatch: you seem to be going in circles: {advice}. Doing it again will not help. "
            "If the task is done, finish now; if not, say what blocks you and try another way."
        )
        tracked.run.ladder.nudged = True
        return self._tell_once(tracked, "nudge", text, tracked.run.ladder.episode)

    def _hand_back(self, tracked: Tracked, payload: Payload) -> str | None:
        run, followed = tracked.run, self._intake.followed.get(tracked.path)
        if "contradicted_claim" not in run.policy.tier2.rules or run.ladder.phase == "stopped":
            return None
        # The last message may not have reached the disk, and it is the one with the claims.
        message = (payload.last_assistant_message or "")[:100_000]
        claims = [*(followed.judge(message) if followed else ()), *tracked.latest_claims]
        claim = next((each for each in claims if each.verdict == "contradicted"), None)
        if claim is None:
            return None
        command = f" (`{claim.evidence.command}`)" if claim.evidence else ""
        text = (
            f'turnwatch: you said "{claim.text}", but {claim.reason}{command}. '
            "Fix it and run it again, or correct your report."
        )
        return self._tell_once(tracked, "handback", text)

    def _tell_once(self, tracked: Tracked, kind: str, text: str, episode: int = 0) -> str | None:
        journal, run, told = self._context.journal, tracked.run, []
        fields = {"run": run.id, "path": tracked.shown_path, "turn": run.turn, "text": text}
        journal.entry(kind, fields, key=digest(kind, run.id, episode), then=lambda: told.append(1))
        journal.touch(tracked)
        journal.commit()
        return redact(text) if told else None
