"""What a hook sends, in the same words for every agent."""

from typing import Literal

from msgspec import Struct


class Payload(Struct, frozen=True):
    """A transcript's path would be the agent's word, so none is taken."""

    session_id: str
    hook_event_name: str
    agent: Literal["claude", "codex", "gemini", "copilot"] = "claude"
    agent_id: str | None = None  # of a subagent
    stop_hook_active: bool | None = None
    last_assistant_message: str | None = None
