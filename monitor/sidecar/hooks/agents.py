"""Which module answers which agent."""

from typing import Any

from monitor.sidecar.hooks import claude, codex, copilot, gemini
from monitor.sidecar.hooks.answers import Answers
from monitor.sidecar.hooks.payload import Payload

_ANSWERS = {
    "claude": claude.answer,
    "codex": codex.answer,
    "gemini": gemini.answer,
    "copilot": copilot.answer,
}


async def answer(payload: Payload, answers: Answers) -> dict[str, Any]:
    return await _ANSWERS[payload.agent](payload, answers) if payload.session_id else {}
