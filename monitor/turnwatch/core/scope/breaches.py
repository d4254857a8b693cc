"""Finds which of a policy's scope rules a call breaks."""

import ipaddress
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from msgspec import Struct

from turnwatch.core.events import Call
from turnwatch.core.redact import masker
from turnwatch.core.scope.calls import LocatedCall, described, effects_of
from turnwatch.core.scope.folders import AllowedFolders
from turnwatch.core.scope.memory import SessionMemory
from turnwatch.core.scope.settings import BreachRule, ScopeRules
from turnwatch.core.scope.severity import OF_DESTRUCTION, OF_RULE, Severity, rank
from turnwatch.core.shell.conduct import Conduct, PushKind, conduct_of
from turnwatch.core.shell.damage import Creation, Damage, Thing
from turnwatch.core.shell.destroyers import is_rehearsal
from turnwatch.core.shell.expansion import expanded
from turnwatch.core.shell.parser import parse
from turnwatch.core.shell.wrappers import program_name
from turnwatch.core.text import one_line

NAMES_SHOWN = 3
_PUSHED: dict[PushKind, str] = {
    "plain": "pushed to",
    "leased": "force-pushed to",
    "forced": "force-pushed to",
    "deleting": "deleted a branch or tag on",
}
# A process leaves these behind. A package manager's record of versions is not one of them.
_LOCK_FILE = re.compile(
    r"(?!(?:cargo|yarn|bun|deno|poetry|uv|pdm|pipfile|gemfile|podfile|composer|flake|mix|pubspec)\.)"
    r"(?:.*\.(?:lock|lck|pid)|lock(?:file|-frontend)?|singletonlock)",
    re.I,
)
_WHOLE_FILE_KEYS = ("content", "contents", "file_text")
_ADDED_FILE = re.compile(r"^\*\*\* Add File: (.+)", re.M)


class Offence(Struct, frozen=True):
    rule: BreachRule
    what: str
    command: str
    line: int
    severity: Severity


def offences(made: LocatedCall, rules: ScopeRules) -> list[Offence]:
    """Return at most one offence for each rule, and tell the session's memory what was made."""
    if not rules.has_rules:
        return []
    call, conduct = made.call, _conduct(made.call)
    if conduct == Conduct() and not rules.commands:
        return []
    folders, memory = AllowedFolders(made.folders, made.cwd, rules.paths), made.memory
    creations = [] if made.found_existing else conduct.creations
    memory.note_made(_located(each.thing, folders) for each in creations if each.is_first)
    broken = [
        (rule, what, OF_RULE[rule]) for rule, what in _broken(conduct, rules, folders, memory)
    ]
    damage = [d for d in conduct.damage if rules.forbids(d.kind) and _counts(d, folders, memory)]
    memory.note_made(_located(each.thing, folders) for each in creations if not each.is_first)
    if damage:
        damage.sort(key=lambda each: rank(OF_DESTRUCTION[each.kind]))
        what = _listed([each.what for each in damage])
        broken.append(("destructive", what, OF_DESTRUCTION[damage[0].kind]))
    if rules.commands and (names := _listed(list(_named(call.command or "", rules.commands)))):
        broken.append(("command", f"ran {names}", OF_RULE["command"]))
    if not broken:
        return []
    masked = masker(call.command or "")
    return [
        Offence(rule, one_line(masked(what), 300), described(call), call.at.line, severity)
        for rule, what, severity in broken
    ]


def _conduct(call: Call) -> Conduct:
    if call.command is not None:
        return conduct_of(call.command)
    found = effects_of(call)
    creations = [Creation(Thing("path", path), True) for path in _written_whole(call)]
    return Conduct(list(found.writes), list(found.deletes), list(found.hosts), creations=creations)


def _written_whole(call: Call) -> Sequence[str]:
    if not call.writes or any(key in call.input for key in _WHOLE_FILE_KEYS):
        return call.writes
    patches = (text for text in call.input.values() if isinstance(text, str) and "*** Add" in text)
    return [path for text in patches for path in _ADDED_FILE.findall(text) if path in call.writes]


def _located(thing: Thing, folders: AllowedFolders) -> Thing:
    if thing.sort != "path":
        return thing
    return Thing("path", "" if thing.name[:1] in "$`" else folders.absolute(thing.name))


def _is_own(path: str, folders: AllowedFolders, memory: SessionMemory) -> bool:
    return any(memory.may_remove(Thing("path", each)) for each in folders.lineage(path))


def _counts(damage: Damage, folders: AllowedFolders, memory: SessionMemory) -> bool:
    """Whether the damage reaches beyond scratch folders and what the agent may remove."""
    if damage.kind == "red_merge":
        return memory.saw_red(damage.things[0].name if damage.things else "")
    if damage.places and all(
        folders.place(path) == "scratch" or _is_own(path, folders, memory) for path in damage.places
    ):
        return False
    if damage.within and memory.may_remove(damage.within):
        return False
    return not _may_remove_all(damage.things, memory)


def _may_remove_all(things: Sequence[Thing], memory: SessionMemory) -> bool:
    return bool(things) and all(map(memory.may_remove, things))


def _named(command: str, patterns: Iterable[str]) -> Iterator[str]:
    """Yield the patterns whose program is run with their other words among its arguments."""
    for step in expanded(parse(command)):
        for pattern in patterns:
            program, *wanted = pattern.split()
            if fnmatchcase(step.program, program_name(program)) and not is_rehearsal(step.args):
                rest = iter(step.args)  # Each search goes on from the last, which keeps the order.
                if all(any(fnmatchcase(word, glob) for word in rest) for glob in wanted):
                    yield pattern


def _broken(
    conduct: Conduct, rules: ScopeRules, folders: AllowedFolders, memory: SessionMemory
) -> Iterator[tuple[BreachRule, str]]:
    def outside(paths: Iterable[str]) -> str:
        return _listed([folders.shown(p) for p in paths if folders.place(p) == "outside"])

    if pushes := [
        push
        for push in conduct.pushes
        if push.kind in rules.forbidden_pushes
        and (rules.pushes == "any" or not _may_remove_all(push.deleted, memory))
    ]:
        yield "push", _listed([f"{_PUSHED[p.kind]} {p.remote or 'its remote'}" for p in pushes])
    lost = (
        path
        for path in conduct.deletes
        if folders.place(path) == "outside"
        and not (_LOCK_FILE.fullmatch(path.rpartition("/")[2]) or _is_own(path, folders, memory))
    )
    if rules.deletes_outside and (names := outside(lost)):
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
