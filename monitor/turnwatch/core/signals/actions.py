"""Reduces a call to the few facts about it that the signals need."""

from collections.abc import Mapping
from typing import Any
from zlib import crc32

import msgspec
from msgspec import Struct

from turnwatch.core.events import Call, CallKind
from turnwatch.core.shell import parse, scored_effects

MAX_TEXT = 160
MAX_FILES = 32

# These programs only prepare for the one that matters.
_PRELUDE = frozenset({"", "cd", "pushd", "export", "source", ".", "set", "unset", "conda", "mkdir"})
_SLEEPS = frozenset({"sleep", "wait"})
# These arguments hold the agent's own wording, which may change while the call does not.
_WORDING = frozenset({"description", "explanation", "justification", "summary", "security_risk"})


class Action(Struct, frozen=True, gc=False):
    name: str  # the program run, the editor's verb, or else the tool
    kind: CallKind
    key: int  # equal for equal calls
    text: str  # the whole call, not redacted
    changes: tuple[str, ...] = ()
    waits: bool = False  # it sleeps, or polls a job


def action_of(call: Call) -> Action:
    if call.command is not None:
        return _shell_action(call.command)
    arguments = {key: value for key, value in call.input.items() if key not in _WORDING}
    try:
        recorded = msgspec.json.encode(arguments, order="sorted")
    except (TypeError, ValueError, OverflowError, RecursionError):
        recorded = ascii(arguments).encode()  # such as lone surrogates
    name = f"{call.tool} {call.verb}".rstrip()[:MAX_TEXT]
    key = crc32(recorded, crc32(name.encode(errors="replace")))
    text = _only_command(arguments) or f"{call.tool} {recorded.decode(errors='ignore')}"
    if call.kind == "edit":
        changes = (*call.writes, *call.deletes)[:MAX_FILES] or ("",)  # a file that it does not name
        return Action(name, "edit", key, text, changes)
    return Action(name, call.kind, key, text, waits=call.kind == "wait")


def _shell_action(command: str) -> Action:
    script = parse(command)
    programs = [step.program for step in script.steps]
    touched = scored_effects(command)
    return Action(
        name=next((name for name in programs if name not in _PRELUDE), "cd")[:MAX_TEXT],
        kind="shell",
        key=crc32(command.strip().encode(errors="replace")),
        text=command,
        changes=(touched.writes + touched.deletes)[:MAX_FILES],
        waits=not _SLEEPS.isdisjoint(programs),
    )


def _only_command(arguments: Mapping[str, Any]) -> str:
    command = arguments.get("command")
    return command if len(arguments) == 1 and isinstance(command, str) else ""
