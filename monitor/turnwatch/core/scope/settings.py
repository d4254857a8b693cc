"""Defines the policy file's [scope] table, whose keys name what deserves an alert."""

import re
from typing import Literal, get_args

from msgspec import Struct

from turnwatch.core.shell.conduct import PushKind
from turnwatch.core.shell.damage import Destruction

BreachRule = Literal["push", "write", "delete", "host", "install", "destructive", "command"]

_HOST = re.compile(r"[\w*?.-]+|[\da-fA-F]*:[\da-fA-F]*:[\da-fA-F:.]*")


class ScopeRules(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pushes: Literal["none", "forced", "any"] = "none"
    allow_lease: bool = False  # --force-with-lease is not "forced", except to main or master
    writes_outside: bool = False  # outside the working folder and `paths`
    deletes_outside: bool = False
    paths: tuple[str, ...] = ()  # more folders that are the agent's, or globs of them
    hosts_outside: tuple[str, ...] | None = None  # the allowed hosts; empty allows only loopback
    installs: bool = False
    destructive: tuple[Destruction, ...] | Literal["all"] = ()
    commands: tuple[str, ...] = ()  # each is a program and some of its arguments, as globs

    @property
    def has_rules(self) -> bool:
        return self != ScopeRules()

    @property
    def forbidden_pushes(self) -> tuple[PushKind, ...]:
        """These kinds of push count as breaches."""
        if self.pushes == "forced":
            return ("forced", "deleting") if self.allow_lease else ("forced", "deleting", "leased")
        return get_args(PushKind) if self.pushes == "any" else ()

    def forbids(self, kind: Destruction) -> bool:
        return self.destructive == "all" or kind in self.destructive

    def mistake(self) -> str | None:
        """Describe the first entry that could never match, starting with its key."""
        if self.allow_lease and self.pushes != "forced":
            return 'allow_lease: has no effect without pushes = "forced"'
        if self.paths and not (self.writes_outside or self.deletes_outside):
            return "paths: has no effect without writes_outside or deletes_outside"
        for path in self.paths:
            if not path.strip() or "$" in path:
                return f"paths: {path!r} is no path; variables are not expanded, but ~ is"
        for host in self.hosts_outside or ():
            if not _HOST.fullmatch(host) or host.startswith("."):
                return f"hosts_outside: {host!r} is no host; leave out scheme, port and path"
        for command in self.commands:
            if not command.split() or {"|", "&&", "||", ";"} & set(command.split()):
                return f"commands: {command!r} is not one program with its arguments"
        return None
