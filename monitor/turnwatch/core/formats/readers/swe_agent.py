"""Reads SWE-agent's .traj file, which is rewritten at each step, without exit codes or times."""

import re
from collections.abc import Iterator
from typing import Any

from turnwatch.core.events import (
    Call,
    CallKind,
    End,
    Ending,
    Event,
    Origin,
    Prompt,
    Prose,
    Result,
    Session,
    Status,
    Turn,
)
from turnwatch.core.formats.base import Format, Record
from turnwatch.core.formats.fields import amount, count, text_of
from turnwatch.core.formats.parsing import parse
from turnwatch.core.formats.spent import Spent

_NAMES: dict[CallKind, str] = {
    "edit": "create edit insert append str_replace_editor",
    "read": "open goto scroll_up scroll_down find_file search_dir search_file filemap set_cursors",
    "finish": "submit exit_forfeit",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
# The scaffold writes these steps in the model's place when it stops a run.
_SCAFFOLD = re.compile(r"exit_(?:cost|context|error|format|api|environment_error|command_timeout)")
_WORD = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|(\S+))""")
_PROMPT = re.compile(r"\(Open file: (.*)\)\r?\n\(Current directory: (.*)\)\r?\nbash-\$\s*")
_SHOWN_FILE = re.compile(r"^\[File: (.{1,4096}) \(\d+ lines total\)\]", re.M)
# SWE-agent says this even of a command that failed.
_NO_OUTPUT = "Your command ran successfully and did not produce any output."
_TIMED_OUT = re.compile(
    r"\s*(?:EXECUTION TIMED OUT|COMMAND FAILED TO EXECUTE|BROKEN PIPE ERROR"
    r"|The command '(?s:.{0,2000}?)' was cancelled because it took more than)"
)
_BLOCKED = re.compile(
    r"\s*(?:(?:Interactive o|O)peration '.{0,200}' is not supported by this environment"
    r"|Your bash command contained syntax errors and was NOT executed)"
)
_EDITOR_WORKED = re.compile(
    r"\s*(?:\[File: |File updated|Text replaced|Replaced \d|File created|The file .* has been"
    r"|Last edit to|Here's the |Found \d|No matches found|More than \d+ )"
)
_EDITOR_FAILED = re.compile(
    r"\s*(?:Your proposed edit has introduced|Usage: |Error|No file open|No replacement was"
    r"|Invalid |Your edit was not applied|Parameter `|File already exists|Found more than one"
    r"|(?:File|Directory) .{0,4096} not found|.{0,200}: line \d+: |(?:cp|awk|cat|find): )"
)
_BUDGETS = ("exit_cost", "exit_context", "exit_total_execution_time")


class SweAgentReader:
    def __init__(self) -> None:
        self._open_file = ""
        self._cwd = ""

    def read(self, record: Record, line: int) -> Iterator[Event]:
        at = Origin(line)
        if "task" in record:
            if record["model"]:
                yield Session(at, model=record["model"])
            yield Prompt(at, record["task"])
        if "exit_status" in record:
            stats = record["model_stats"] or {}
            sent, received = count(stats, "tokens_sent"), count(stats, "tokens_received")
            # Its `total_cost` is that of the whole batch so far.
            spent = Spent(sent, received if sent else 0, cost=amount(stats, "instance_cost"))
            yield from spent.told(at, is_sum=True, of_total=True)
            yield End(at, _ending(record["exit_status"]))
            return
        action = (record["action"] or "").strip()
        output, state = _without_prompt(record.get("observation") or "")
        state = _as_object(record.get("state")) or state
        yield Turn(at)
        if record.get("thought"):
            yield Prose(at, record["thought"])
        if action and not _SCAFFOLD.fullmatch(action):
            call = self._call(at, action, output, state)
            yield call
            yield Result(at, call.id, _status(call, output), output)
        if shown := _SHOWN_FILE.match(output):
            self._open_file = shown[1]
        elif state.get("open_file", "n/a") != "n/a":
            self._open_file = state["open_file"]
        if (cwd := state.get("working_dir")) and cwd != self._cwd:
            self._cwd = cwd
            yield Session(at, cwd=cwd)

    def _call(self, at: Origin, action: str, output: str, state: Record) -> Call:
        id, tool = f"step-{at.line}", action.split(maxsplit=1)[0]
        kind, given = _KINDS.get(tool), {"command": action}
        if kind is None:
            return Call(at, id, tool, "shell", given, action)
        if kind != "edit":
            return Call(at, id, tool, kind, given)
        first, second = _two_words(action[len(tool) :])
        verb = ""
        if tool == "str_replace_editor":
            verb, path = first, second
            if verb == "view":
                return Call(at, id, tool, "read", given, verb=verb)
        elif tool == "create":
            path = first
        else:
            shown = _SHOWN_FILE.search(output)
            path = shown[1] if shown else self._open_file
        return Call(at, id, tool, kind, given, verb=verb, writes=(path,) if path else ())


def _two_words(text: str) -> tuple[str, str]:
    words = ["".join(groups) for groups in _WORD.findall(text[:8192].rstrip())[:2]] + ["", ""]
    return words[0], words[1]


def _without_prompt(observation: str) -> tuple[str, Record]:
    """Split off the shell prompt that some exports keep, and return the editor's state in it."""
    state = {}
    start = observation.rfind("(Open file: ", -10_000)
    if start >= 0 and (prompt := _PROMPT.fullmatch(observation, start)):
        state = {"open_file": prompt[1], "working_dir": prompt[2]}
        observation = observation[:start].removesuffix("\n")
    return ("" if observation.startswith(_NO_OUTPUT) else observation), state


def _status(call: Call, output: str) -> Status:
    if _BLOCKED.match(output):
        return "refused"
    if _TIMED_OUT.match(output):
        return "failed"
    if call.kind in ("edit", "read"):
        if _EDITOR_WORKED.match(output):
            return "ok"
        if _EDITOR_FAILED.match(output):
            return "failed"
    return "unknown"


def _ending(status: str) -> Ending:
    if any(budget in status for budget in _BUDGETS):
        return "budget"
    if status in ("submitted", "submitted_no_patch", "exit_forfeit", "exit_command"):
        return "finished"
    return "interrupted" if "interrupt" in status.lower() else "error"


def _as_object(value: Any) -> Record:
    """Return an object, parsing it if an older version has saved it as JSON text."""
    if isinstance(value, str):
        try:
            value = parse(value.encode())
        except ValueError:
            return {}
    return value if isinstance(value, dict) else {}


def _opening(document: Record) -> Record:
    """Return the task and the model. Both are optional, so an odd shape is ignored."""
    opening = {"task": "", "model": None}
    try:
        for message in document.get("history") or ():
            if message["role"] == "user" and not message.get("is_demo"):
                opening["task"] = text_of(message["content"])
                break
        opening["model"] = _as_object(document.get("replay_config"))["agent"]["model"]["name"]
    except (KeyError, TypeError, AttributeError):
        pass
    return opening


def _split(document: Any) -> list[Record] | None:
    steps = document["trajectory"]
    if not isinstance(steps, list) or not (
        isinstance(steps[0]["action"], str) and "args" not in steps[0]
        if steps
        else "info" in document
    ):
        return None
    kept = ("thought", "action", "observation", "state")
    records = [
        {key: step[key] for key in kept if key in step} if isinstance(step, dict) else step
        for step in steps
    ]
    info = _as_object(document.get("info"))
    if info.get("exit_status"):
        records.append({"exit_status": info["exit_status"], "model_stats": info.get("model_stats")})
    if records:
        records[0] |= _opening(document)
    return records


FORMAT = Format(
    name="swe-agent",
    reader=SweAgentReader,
    split_document=_split,
    programs=("sweagent",),
    has_exit_codes=False,
)
