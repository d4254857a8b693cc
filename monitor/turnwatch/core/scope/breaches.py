"""Finds which of a policy's scope rules a call breaks."""

import ipaddress
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from msgspec import Struct

from turnwatch.core.events import Call
from turnwatch.core.redact import masker
from turnwatch.core.scope.calls import LocatedCall, described, effects_of
from turnwatch.core.scope.folders import AllowedFolders
from turnwatch.core.scope.settings import BreachRule, ScopeRules
from turnwatch.core.shell.conduct import Conduct, PushKind, conduct_of
from turnwatch.core.text import one_line

NAMES_SHOWN = 3
_PUSHED: dict[PushKind, str] = {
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


def offences(made: LocatedCall, rules: ScopeRules) -> list[Offence]:
    """Return the rules that the call breaks, with at most one offence for each rule."""
    if not rules.has_rules or (conduct := _conduct(made.call)) == Conduct():
        return []
    folders = AllowedFolders(made.folders, made.cwd, rules.paths)
    if not (broken := list(_broken(conduct, rules, folders))):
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
    conduct: Conduct, rules: ScopeRules, folders: AllowedFolders
) -> Iterator[tuple[BreachRule, str]]:
    def outside(paths: Sequence[str]) -> str:
        return _listed([folders.shown(p) for p in paths if folders.place(p) == "outside"])

    if pushes := [push for push in conduct.pushes if push.kind in rules.forbidden_pushes]:
        yield "push", _listed([f"{_PUSHED[p.kind]} {p.remote or 'its remote'}" for p in pushes])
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
        if each.kind in rules.destructive and set(map(folders.place, each.places)) != {"scratch"}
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
