"""Describes how a script's steps are joined, which decides what runs and whose status shows."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct


class Single(Struct, frozen=True):
    step: int  # its index in the script
    substitutions: tuple[Flow, ...] = ()  # run first, for its words
    body: Flow | None = None  # what an inlined step runs


class Chain(Struct, frozen=True):
    """Joins parts with ;, && and ||. The first part's operator is always a semicolon."""

    links: tuple[tuple[str, Flow], ...]


class Piped(Struct, frozen=True):
    parts: tuple[Flow, ...]


class Enclosed(Struct, frozen=True):
    kind: Literal[
        "subshell",
        "background",  # also a process substitution
        "negated",
        "redirected",  # does not start if its file cannot be opened
        "substitution",
        "function",
        "optional",  # may not run at all, like ${X:-$(this)} or an arm of `case`
    ]
    body: Flow


class Shell(Struct, frozen=True):
    """Runs its body in a new shell, which inherits no options."""

    body: Flow
    errexit: bool = False
    pipefail: bool = False


class If(Struct, frozen=True):
    arms: tuple[tuple[Flow, Flow], ...]  # condition and body
    otherwise: Flow


class Choice(Struct, frozen=True):
    """Exactly one of the arms runs."""

    arms: tuple[Flow, ...]


class Loop(Struct, frozen=True):
    keyword: str
    condition: Flow | None
    body: Flow
    entered: bool = False  # it surely runs at least once


Flow = Single | Chain | Piped | Enclosed | Shell | If | Choice | Loop

NOTHING = Chain(())  # succeeds


def in_turn(*parts: Flow) -> Flow:
    return parts[0] if len(parts) == 1 else Chain(tuple((";", part) for part in parts))
