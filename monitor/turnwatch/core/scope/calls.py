"""Tracks which calls were really made, in which folder, and what each one touches."""

from collections.abc import Container

from msgspec import Struct
from msgspec.structs import replace

from turnwatch.core.events import Call, End, Event, Prompt, Result, Session, Turn
from turnwatch.core.scope.folders import is_absolute
from turnwatch.core.scope.memory import SessionMemory
from turnwatch.core.shell import Effects, command_effects
from turnwatch.core.shell.arguments import Touched
from turnwatch.core.text import one_line

MAX_WAITING = 256
MAX_FOLDERS = 32

_WORKDIR_KEYS = ("workdir", "cwd", "dir_path", "directory", "working_directory")


class LocatedCall(Struct, frozen=True):
    """Holds a call with the folders that it was made in, and what its session did before."""

    call: Call
    folders: tuple[str, ...]  # the working folders
    cwd: str | None
    memory: SessionMemory
    found_existing: bool = False  # it failed, saying that something exists


class CallTracker:
    """Holds each call back until it can no longer be refused."""

    def __init__(self) -> None:
        self.folders: tuple[str, ...] = ()
        self._memory = SessionMemory()
        self._cwds: dict[str, str] = {}
        self._waiting: dict[tuple[str, str], LocatedCall] = {}

    def feed(self, event: Event) -> list[LocatedCall]:
        agent = event.at.agent
        match event:
            case Session(cwd=str(cwd)) if cwd:
                # Later ones follow the agent's own `cd`, which must not widen its bounds.
                if agent not in self._cwds:
                    self._add_folder(cwd)
                self._cwds[agent] = cwd
            case Call():
                return self._hold(event)
            case Result():
                made = self._waiting.pop((agent, event.call), None)
                if not made or event.status == "refused":
                    return []
                self._memory.note_result(made.call.command or "", event)
                exists = event.status == "failed" and "exists" in event.output.lower()
                return [replace(made, found_existing=True) if exists else made]
            case Turn() | End() | Prompt():
                if type(event) is Prompt and not agent:
                    self._memory.note_prompt(event.text)
                # A person may resume a session in another folder.
                if type(event) is Prompt and not agent and agent in self._cwds:
                    self._add_folder(self._cwds[agent])
                return [self._waiting.pop(slot) for slot in list(self._waiting) if slot[0] == agent]
        return []

    def abandon(self, but: Container[str] = ()) -> list[LocatedCall]:
        """Stop waiting for results. A call without a result may have run, so it counts."""
        return [self._waiting.pop(slot) for slot in list(self._waiting) if slot[0] not in but]

    def _add_folder(self, folder: str) -> None:
        if folder not in self.folders:
            self.folders = (*self.folders[: MAX_FOLDERS - 1], folder)

    def _hold(self, call: Call) -> list[LocatedCall]:
        slot = (call.at.agent, call.id)
        displaced = [self._waiting.pop(slot)] if slot in self._waiting else []
        cwd = self._cwds.get(call.at.agent) or self._cwds.get("")
        for given in map(call.input.get, _WORKDIR_KEYS if call.command else ()):
            if isinstance(given, str) and given:
                cwd = given if is_absolute(given) or not cwd else f"{cwd}/{given}"
                break
        self._waiting[slot] = LocatedCall(call, self.folders, cwd, self._memory)
        if len(self._waiting) > MAX_WAITING:
            displaced.append(self._waiting.pop(next(iter(self._waiting))))
        return displaced


def effects_of(call: Call) -> Effects:
    """Return what a shell command or one of the agent's own tools touches."""
    if call.command is not None:
        return command_effects(call.command)
    if call.kind in ("read", "inert", "ask", "finish"):
        return Effects()
    touched = Touched()
    touched.write(call.writes)
    touched.delete(call.deletes)
    touched.contact(call.urls)
    if call.kind == "unknown":
        touched.opaque("the tool is unknown")
    elif call.kind == "delegate":
        touched.opaque("a subagent's work is in its own part of the transcript, or in another")
    elif call.kind == "edit" and not (call.writes or call.deletes):
        touched.opaque("the edit names no file")
    elif call.kind == "fetch" and not call.urls:
        touched.opaque("it contacts a host that it does not name")
    elif call.kind == "wait" and any(call.input.get(key) for key in ("chars", "input", "command")):
        touched.opaque("it types into a running program")
    return touched.effects()


def described(call: Call) -> str:
    """Return a call on one line, without secrets."""
    named = " ".join((call.tool, *call.writes, *call.deletes, *call.urls))
    return one_line(call.command or named, 300)
