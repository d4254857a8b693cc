"""Lists what an agent touched, and the calls whose effects are unknown."""

import posixpath

from msgspec import Struct, field

from turnwatch.core.events import Call, Event, Result, Session, Skipped
from turnwatch.core.redact import masker
from turnwatch.core.scope.breaches import Offence, offences
from turnwatch.core.scope.calls import CallTracker, LocatedCall, described, effects_of
from turnwatch.core.scope.folders import is_absolute
from turnwatch.core.scope.settings import ScopeRules
from turnwatch.core.shell import Effects
from turnwatch.core.text import one_line

LISTS = ("writes", "deletes", "hosts", "pushes", "packages")
MAX_UNANSWERED = 256


class Touch(Struct, frozen=True, gc=False):
    name: str
    line: int  # the line of the first call that touched it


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
    breaches: list[Offence] = field(default_factory=list)
    folder_known: bool = False  # without a working folder, few paths are surely outside it


class Surveyor:
    """Gathers one transcript's scope. A failed call counts, and a refused one does not."""

    def __init__(self, rules: ScopeRules | None = None) -> None:
        self._rules = rules or ScopeRules()
        self._call_tracker = CallTracker()
        self._scope = Scope()
        self._seen: set[tuple[str, str]] = set()
        self._unanswered: dict[tuple[str, str], Call] = {}
        self._cwd: str | None = None

    def feed(self, event: Event) -> None:
        self._judge(self._call_tracker.feed(event))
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
        self._judge(self._call_tracker.abandon())
        self._scope.folder_known = any(map(is_absolute, self._call_tracker.folders))
        return self._scope

    def _judge(self, calls: list[LocatedCall]) -> None:
        for made in calls:
            self._scope.breaches += offences(made, self._rules)

    def _take(self, call: Call | None) -> None:
        if call is None:
            return
        self._scope.calls += 1
        if (found := effects_of(call)) == Effects():
            return
        masked = masker(call.command or "")
        for kind in LISTS:
            for name in getattr(found, kind):
                shown = masked(self._shortened(name) if kind in LISTS[:2] else name)
                if (kind, shown) not in self._seen:
                    self._seen.add((kind, shown))
                    getattr(self._scope, kind).append(Touch(shown, call.at.line))
        if found.opaque:
            reason = one_line(masked("; ".join(found.opaque[:3])), 300)
            self._scope.opaque.append(Opaque(described(call), call.at.line, reason))

    def _shortened(self, path: str) -> str:
        """Make a path relative to the working folder, so that each file has one name."""
        return path.removeprefix(posixpath.join(self._cwd, "")) or path if self._cwd else path
