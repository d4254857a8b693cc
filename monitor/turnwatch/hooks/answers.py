"""Decides what a hook is told: a halt, advice or a false claim. Each is recorded first."""

import time
from pathlib import Path
from typing import Any, Literal

import anyio
from msgspec import Struct

from turnwatch.core.lifecycle.effects import Halt
from turnwatch.core.lifecycle.inputs import AdviceAsked, FinishingWith, HookAsked, Input
from turnwatch.core.records import Told
from turnwatch.core.redact import redact
from turnwatch.core.text import shortened
from turnwatch.ingest.reader import Reader
from turnwatch.runs.registry import Registry
from turnwatch.store.journal import Journal

WAIT_SECONDS = 1.0  # The agent waits at most this long for each step of an answer.
# A transcript gets this long to show the final reply. The hook gives up at three seconds.
FINISH_SECONDS = 2.0
MAX_REPLY_CHARACTERS = 100_000


class Payload(Struct, frozen=True):
    """Holds what a hook sends. It has no transcript path, since the agent could forge one."""

    session_id: str
    hook_event_name: str
    agent: Literal["claude", "codex", "gemini", "copilot"] = "claude"
    agent_id: str | None = None  # Only a subagent has one.
    stop_hook_active: bool | None = None
    last_assistant_message: str | None = None


class Answers:
    def __init__(self, registry: Registry, reader: Reader, journal: Journal) -> None:
        self._registry = registry
        self._reader = reader
        self._journal = journal

    async def run_in(self, path: Path) -> str | None:
        """Read a transcript to its end, and return its open root run."""
        await self._reader.catch_up(path, WAIT_SECONDS)
        runs = self._reader.open[path].runs if path in self._reader.open else ()
        states = filter(None, map(self._registry.states.get, runs))
        return next((s.run.id for s in states if not (s.run.closed or s.run.subagent)), None)

    async def to_task(self, path: Path) -> dict[str, Any]:
        """Answer a task that has just posted records to this transcript."""
        if (run := await self.run_in(path)) is None:
            return {"run": None, "stop": False}
        reason = await self.halt(run)
        advice = None if reason else await self.nudge(run)
        await self._journal.catch_up()
        return {"run": run, "stop": bool(reason), "reason": reason, "advice": advice}

    async def run_of(self, session: str, agent: str = "") -> str | None:
        """Read a session's transcript to its end, and return its current run."""
        if (run := self._find(session, agent)) and (path := self._registry.path_of(run)):
            await self._reader.catch_up(path, WAIT_SECONDS)
        return self._find(session, agent)

    def delegates_of(self, root: str) -> list[str]:
        """Return the subagents that have been at work since this run last wrote."""
        states = self._registry.states
        if (above := states.get(root)) is None:
            return []
        return [
            state.run.id
            for state in states.values()
            if state.run.subagent and state.run.parent == above.run.session
            if state.unfinished and state.activity.updated >= above.activity.updated
        ]

    async def halt(self, run: str) -> str | None:
        registry, until = self._registry, time.monotonic() + WAIT_SECONDS
        while True:
            path = registry.path_of(run)
            asked = HookAsked(unread=not (path and await self._reader.catch_up(path, WAIT_SECONDS)))
            if reason := await self._ask(run, asked):
                return f"turnwatch stopped this run: {reason}."
            state = registry.states.get(run)
            if not (state and state.attempt.stage) or time.monotonic() > until:
                return None
            await anyio.sleep(0.01)

    async def nudge(self, run: str) -> str | None:
        return await self._ask(run, AdviceAsked())

    async def hand_back(self, payload: Payload) -> str | None:
        """Return what to tell an agent whose final reply is contradicted, even if not yet saved."""
        if payload.stop_hook_active or payload.agent_id:
            return None
        run = await self._run_that_replied(payload.session_id)
        path = self._registry.path_of(run) if run else None
        if not (run and path and (each := self._reader.open.get(path))):
            return None
        last_words = payload.last_assistant_message or ""
        claim = await anyio.to_thread.run_sync(
            each.transcript.contradiction, shortened(last_words, MAX_REPLY_CHARACTERS)
        )
        return await self._ask(run, FinishingWith(claim)) if claim else None

    async def _run_that_replied(self, session: str) -> str | None:
        """Wait for the transcript to show the final reply, since the hook may come before it."""
        with anyio.move_on_after(FINISH_SECONDS):
            while True:
                state = self._registry.states.get(await self.run_of(session) or "")
                if state and (state.run.over or not state.run.calling):
                    break
                await anyio.sleep(0.02)
        return self._find(session, "")

    async def _ask(self, run: str, question: Input) -> str | None:
        for effect in self._registry.apply(run, question):
            if isinstance(effect, Halt | Told) and await self._journal.try_commit():
                return redact(effect.reason if isinstance(effect, Halt) else effect.text)
        return None

    def _find(self, session: str, agent: str) -> str | None:
        fitting = (
            state
            for state in self._registry.states.values()
            if state.run.agent == agent and session in (state.run.session, agent)
            if not state.run.closed and not state.is_posted
        )
        # If a session has two transcripts, prefer the one whose run is to be stopped.
        found = max(
            fitting, key=lambda state: (state.stop_pending, state.activity.updated), default=None
        )
        return found.run.id if found else None
