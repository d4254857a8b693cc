"""What a call does, in the few terms that the signals need."""

from collections.abc import Mapping
from typing import Any
from zlib import crc32

import msgspec
from msgspec import Struct

from monitor.events import Call, CallKind
from monitor.shell import effects, parse

MAX_TEXT = 160
MAX_FILES = 32

# Programs that only prepare for the one that matters.
_PRELUDE = frozenset({"", "cd", "pushd", "export", "source", ".", "set", "unset", "conda", "mkdir"})
_SLEEPS = frozenset({"sleep", "wait"})
_IN_PLACE = frozenset({"sed", "perl", "patch", "git", "ed", "awk"})
_CREATES = frozenset({"create", "write", "write_file", "create_file"})
_PATH_KEYS = ("file_path", "path", "target_file", "filePath", "absolute_path")
# The agent's own wording, which may change while the call does not.
_WORDING = frozenset({"description", "explanation", "justification", "summary", "security_risk"})


class Action(Struct, frozen=True, gc=False):
    name: str  # the program run, the editor's verb, or else the tool
    kind: CallKind
    key: int  # equal for equal calls
    text: str  # its beginning, for people to read
    reads: str = ""
    changes: tuple[str, ...] = ()
    creates: bool = False  # it writes whole files, which may not have existed
    lines: int = 0  # of text that it writes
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
    shown = _only_command(arguments) or f"{call.tool} {recorded[:MAX_TEXT].decode(errors='ignore')}"
    text = shown[:MAX_TEXT]
    if call.kind == "edit":
        changes = (*call.writes, *call.deletes)[:MAX_FILES] or ("",)  # a file that it does not name
        creates = (call.verb or call.tool).lower() in _CREATES
        return Action(name, "edit", key, text, "", changes, creates, _lines_written(arguments))
    path = next((arguments[key] for key in _PATH_KEYS if key in arguments), "")
    reads = path if call.kind == "read" and isinstance(path, str) else ""
    return Action(name, call.kind, key, text, reads, waits=call.kind == "wait")


def _shell_action(command: str) -> Action:
    script = parse(command)
    programs = [step.program for step in script.steps]
    touched = effects(script)
    changes = tuple(path for path in touched.writes if not path.startswith("/dev/"))
    return Action(
        name=next((name for name in programs if name not in _PRELUDE), "cd")[:MAX_TEXT],
        kind="shell",
        key=crc32(command.strip().encode(errors="replace")),
        text=command[:MAX_TEXT],
        changes=(changes + touched.deletes)[:MAX_FILES],
        creates=_IN_PLACE.isdisjoint(programs),
        lines=command.count("\n") + 1,
        waits=not _SLEEPS.isdisjoint(programs),
    )


def _only_command(arguments: Mapping[str, Any]) -> str:
    command = arguments.get("command")
    return command if len(arguments) == 1 and isinstance(command, str) else ""


def _lines_written(arguments: Mapping[str, Any]) -> int:
    """Each agent names the new text differently, but all call the text that goes `old`."""
    edits = arguments.get("edits")
    parts = [part for part in edits if isinstance(part, dict)] if isinstance(edits, list) else []
    return 1 + sum(
        value.count("\n")
        for part in (arguments, *parts)
        for key, value in part.items()
        if isinstance(value, str) and not key.startswith("old")
    )
