"""What any agent's hook may be told. Each answer is recorded before it is given. What a hook sends, in the same words for every agent."""

import time
from pathlib import Path
from typing import Literal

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


class Payload(Struct, frozen=True):
    """A transcript's path would be the agent's word, so none is taken."""

    session_id: str
    hook_event_name: str
    agent: Literal["claude", "codex", "gemini", "copilot"] = "claude"
    agent_id: str | None = None  # of a subagent
    stop_hook_active: bool | None = None
    last_assistant_message: str | None = None


WAIT_SECONDS = 1.0  # for each thing that the agent is kept waiting for
FINISH_SECONDS = 2.0  # for a transcript to show its reply; the hook gives up at three
MAX_WORDS = 100_000  # characters


class Answers:
    def __init__(self, registry: Registry, reader: Reader, journal: Journal) -> None:
        self._registry = registry
        self._reader = reader
        self._journal = journal

    async def run_in(self, path: Path) -> str | None:
        """The root run of a transcript, once that is read."""
        await self._reader.catch_up(path, WAIT_SECONDS)
        runs = self._reader.open[path].runs if path in self._reader.open else ()
        states = filter(None, map(self._registry.states.get, runs))
        return next((s.run.id for s in states if not (s.run.closed or s.run.subagent)), None)

    async def run_of(self, session: str, agent: str = "") -> str | None:
        """A session's current run, once its transcript is read."""
        if (run := self._find(session, agent)) and (path := self._registry.path_of(run)):
            await self._reader.catch_up(path, WAIT_SECONDS)
        return self._find(session, agent)

    def delegates_of(self, root: str) -> list[str]:
        """The subagents that have been at work since this run last wrote."""
        states = self._registry.states
        if (above := states.get(root)) is None:
            return []
        return [
            state.run.id
            for state in states.values()
            if state.run.subagent and state.run.parent == above.run.session
            if state.unfinished and state.updated >= above.updated
        ]

    async def halt(self, run: str) -> str | None:
        registry, until = self._registry, time.monotonic() + WAIT_SECONDS
        while True:
            path = registry.path_of(run)
            asked = HookAsked(unread=not (path and await self._reader.catch_up(path, WAIT_SECONDS)))
            if reason := await self._ask(run, asked):
                return f"turnwatch stopped this run: {reason}."
            state = registry.states.get(run)
            if not (state and state.attempt) or time.monotonic() > until:
                return None
            await anyio.sleep(0.01)

    async def nudge(self, run: str) -> str | None:
        return await self._ask(run, AdviceAsked())

    async def hand_back(self, payload: Payload) -> str | None:
        """The last words may not have reached the disk, and they are the ones with the claims."""
        if payload.stop_hook_active or payload.agent_id:
            return None
        run = await self._run_that_replied(payload.session_id)
        path = self._registry.path_of(run) if run else None
        if not (run and path and (each := self._reader.open.get(path))):
            return None
        last_words = payload.last_assistant_message or ""
        claim = await anyio.to_thread.run_sync(
            each.transcript.contradiction, shortened(last_words, MAX_WORDS)
        )
        return await self._ask(run, FinishingWith(claim)) if claim else None

    async def _run_that_replied(self, session: str) -> str | None:
        """This hook comes only once, and may be ahead of the file, or of our finding it."""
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
        # Of one session's two transcripts, the one that is condemned answers.
        found = max(fitting, key=lambda state: (state.stop_pending, state.updated), default=None)
        return found.run.id if found else None
