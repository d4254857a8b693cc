"""Which calls were made, and which of a policy's scope rules each of them breaks. What one call touches, and how it is shown."""

import ipaddress
from collections.abc import Container, Iterator, Sequence
from fnmatch import fnmatchcase

from msgspec import Struct

from turnwatch.core.events import Call, End, Event, Prompt, Result, Session, Turn
from turnwatch.core.redact import masker
from turnwatch.core.scope.settings import BreachRule, ScopeRules
from turnwatch.core.scope.territory import Territory, is_absolute
from turnwatch.core.shell import Effects, command_effects
from turnwatch.core.shell.arguments import Touched
from turnwatch.core.shell.conduct import Conduct, Manner, conduct_of
from turnwatch.core.text import one_line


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
    return one_line(call.command or named, 300)


MAX_WAITING = 256
MAX_FOLDERS = 32
NAMES_SHOWN = 3

_WORKDIR_KEYS = ("workdir", "cwd", "dir_path", "directory", "working_directory")
_PUSHED: dict[Manner, str] = {
    "plain": "pushed to",
    "leased": "force-pushed to",
    "forced": "force-pushed to",
    "deleting": "deleted a branch or tag on",
}


class Offence(Struct, frozen=True):
    rule: BreachRule
    what: str
    command: str
    line: int


class Made(Struct, frozen=True):
    """A call, and where it was made."""

    call: Call
    folders: tuple[str, ...]  # the working folders
    cwd: str | None


class CallTracker:
    """Holds each call back for just as long as it may yet be refused."""

    def __init__(self) -> None:
        self.folders: tuple[str, ...] = ()
        self._cwds: dict[str, str] = {}
        self._waiting: dict[tuple[str, str], Made] = {}

    def feed(self, event: Event) -> list[Made]:
        agent = event.at.agent
        match event:
            case Session(cwd=str(cwd)) if cwd:
                # Later ones follow the agent's own `cd`, which must not widen its bounds.
                if agent not in self._cwds:
                    self._admit(cwd)
                self._cwds[agent] = cwd
            case Call():
                return self._hold(event)
            case Result():
                made = self._waiting.pop((agent, event.call), None)
                return [made] if made and event.status != "refused" else []
            case Turn() | End() | Prompt():
                # A person may resume a session in another folder.
                if type(event) is Prompt and not agent and agent in self._cwds:
                    self._admit(self._cwds[agent])
                return [self._waiting.pop(slot) for slot in list(self._waiting) if slot[0] == agent]
        return []

    def abandon(self, but: Container[str] = ()) -> list[Made]:
        """No more is expected. A call without a result may have run, so it counts."""
        return [self._waiting.pop(slot) for slot in list(self._waiting) if slot[0] not in but]

    def _admit(self, folder: str) -> None:
        if folder not in self.folders:
            self.folders = (*self.folders[: MAX_FOLDERS - 1], folder)

    def _hold(self, call: Call) -> list[Made]:
        slot = (call.at.agent, call.id)
        displaced = [self._waiting.pop(slot)] if slot in self._waiting else []
        cwd = self._cwds.get(call.at.agent) or self._cwds.get("")
        for given in map(call.input.get, _WORKDIR_KEYS if call.command else ()):
            if isinstance(given, str) and given:
                cwd = given if is_absolute(given) or not cwd else f"{cwd}/{given}"
                break
        self._waiting[slot] = Made(call, self.folders, cwd)
        if len(self._waiting) > MAX_WAITING:
            displaced.append(self._waiting.pop(next(iter(self._waiting))))
        return displaced


def offences(made: Made, rules: ScopeRules) -> list[Offence]:
    """At most one for each rule."""
    if not rules.has_rules or (conduct := _conduct(made.call)) == Conduct():
        return []
    territory = Territory(made.folders, made.cwd, rules.paths)
    if not (broken := list(_broken(conduct, rules, territory))):
        return []
    masked = masker(made.call.command or "")
    return [
        Offence(rule, one_line(masked(what), 300), described(made.call), made.call.at.line)
        for rule, what in broken
    ]


def _conduct(call: Call) -> Conduct:
    if call.command is not None:
        return conduct_of(call.command)
    found = effects_of(call)
    return Conduct(list(found.writes), list(found.deletes), list(found.hosts))


def _broken(
    conduct: Conduct, rules: ScopeRules, territory: Territory
) -> Iterator[tuple[BreachRule, str]]:
    def outside(paths: Sequence[str]) -> str:
        return _listed([territory.shown(p) for p in paths if territory.place(p) == "outside"])

    if pushes := [push for push in conduct.pushes if push.manner in rules.manners]:
        yield "push", _listed([f"{_PUSHED[p.manner]} {p.remote or 'its remote'}" for p in pushes])
    if rules.deletes_outside and (names := outside(conduct.deletes)):
        yield "delete", f"deleted {names}, outside the working folder"
    if rules.writes_outside and (names := outside(conduct.writes)):
        yield "write", f"wrote {names}, outside the working folder"
    if (allowed := rules.hosts_outside) is not None and (
        names := _listed([host for host in conduct.hosts if not _is_allowed(host, allowed)])
    ):
        yield "host", f"contacted {names}, outside the list of hosts"
    if rules.installs and conduct.installers:
        names = _listed(conduct.packages) or f"packages with {conduct.installers[0]}"
        yield "install", f"installed {names}"
    if damage := [
        each.what
        for each in conduct.damage
        if each.kind in rules.destructive and set(map(territory.place, each.places)) != {"scratch"}
    ]:
        yield "destructive", _listed(damage)


def _is_allowed(host: str, allowed: Sequence[str]) -> bool:
    host = host.rstrip(".")
    patterns = ("localhost", *(pattern.lower().rstrip(".") for pattern in allowed))
    if any(fnmatchcase(host, each) or fnmatchcase(host, f"*.{each}") for each in patterns):
        return True
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return address.is_loopback or address.is_unspecified


def _listed(names: Sequence[str]) -> str:
    unique = list(dict.fromkeys(names))
    more = len(unique) - NAMES_SHOWN
    return ", ".join(unique[:NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
