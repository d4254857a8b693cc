"""What an agent touched, and the calls of which that cannot be said."""

import posixpath

from msgspec import Struct, field

from monitor.core.events import Call, Event, Result, Session, Skipped
from monitor.core.redact import redact
from monitor.core.shell import Effects, command_effects
from monitor.core.shell.arguments import Touched
from monitor.core.text import one_line

LISTS = ("writes", "deletes", "hosts", "pushes", "packages")
MAX_UNANSWERED = 256


class Touch(Struct, frozen=True, gc=False):
    name: str
    line: int  # of the first call that touched it


class Opaque(Struct, frozen=True, gc=False):
    command: str
    line: int
    reason: str


class Scope(Struct):
    writes: list[Touch] = field(default_factory=list)
    deletes: list[Touch] = field(default_factory=list)
    hosts: list[Touch] = field(default_factory=list)
    pushes: list[Touch] = field(default_factory=list)
    packages: list[Touch] = field(default_factory=list)
    opaque: list[Opaque] = field(default_factory=list)
    calls: int = 0
    skipped_lines: int = 0


def effects_of(call: Call) -> Effects:
    """From a shell command or from one of the agent's own tools."""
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
    """A call on one line, without secrets."""
    named = " ".join((call.tool, *call.writes, *call.deletes, *call.urls))
    return one_line(redact((call.command or named)[:4000]), 300)


class Surveyor:
    """One transcript's scope. A call counts unless it was refused: failing undoes nothing."""

    def __init__(self) -> None:
        self._scope = Scope()
        self._seen: set[tuple[str, str]] = set()
        self._unanswered: dict[tuple[str, str], Call] = {}
        self._cwd: str | None = None

    def feed(self, event: Event) -> None:
        match event:
            case Session():
                self._cwd = self._cwd or event.cwd
            case Call():
                self._take(self._unanswered.pop((event.at.agent, event.id), None))
                self._unanswered[event.at.agent, event.id] = event
                if len(self._unanswered) > MAX_UNANSWERED:
                    self._take(self._unanswered.pop(next(iter(self._unanswered))))
            case Result():
                call = self._unanswered.pop((event.at.agent, event.call), None)
                self._take(None if event.status == "refused" else call)
            case Skipped():
                self._scope.skipped_lines += 1
                self._scope.opaque.append(
                    Opaque("(an unreadable record)", event.at.line, event.reason)
                )

    def finish(self) -> Scope:
        while self._unanswered:
            self._take(self._unanswered.pop(next(iter(self._unanswered))))
        return self._scope

    def _take(self, call: Call | None) -> None:
        if call is None:
            return
        self._scope.calls += 1
        found = effects_of(call)
        for kind in LISTS:
            for name in getattr(found, kind):
                shown = redact(self._shortened(name) if kind in LISTS[:2] else name)
                if (kind, shown) not in self._seen:
                    self._seen.add((kind, shown))
                    getattr(self._scope, kind).append(Touch(shown, call.at.line))
        if found.opaque:
            reason = one_line(redact("; ".join(found.opaque[:3])), 300)
            self._scope.opaque.append(Opaque(described(call), call.at.line, reason))

    def _shortened(self, path: str) -> str:
        """One name for a file, whether a tool or a command gave it."""
        return path.removeprefix(posixpath.join(self._cwd, "")) or path if self._cwd else path
