"""Reads Codex's results in ATIF, which keeps what scripts printed but not how commands ended."""

import re
from collections.abc import Iterable, Iterator

import msgspec

from turnwatch.core.events import Call, Event, Origin, Result, Status
from turnwatch.core.formats.base import Record
from turnwatch.core.formats.fields import Recent
from turnwatch.core.formats.outcomes import ReportedStatus, exited
from turnwatch.core.formats.readers.atif_tools import Tools
from turnwatch.core.formats.readers.codex_calls import outcome_of
from turnwatch.core.formats.readers.codex_scripts import (
    prints_whole_results,
    script_calls,
    unescape,
)

# Harbor writes a list of content blocks as Python would print it.
_BLOCK = re.compile(r"""\{'type': '\w+', 'text': ('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")\}""", re.S)
_ESCAPE = re.compile(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5}|U0010[0-9a-f]{4}|.)", re.S)
_CELL = re.compile(r"Script running with cell ID (\w+)")
_INJECTED = re.compile(r"<[a-z]+(?:_[a-z]+)+>|# AGENTS\.md instructions")


class _Script(msgspec.Struct):
    calls: list[Call]
    prints_whole: bool
    printed: str = ""


class _Scripts(Recent[_Script]):
    LIMIT = 64


class _CommandResult(msgspec.Struct):
    wall_time_seconds: float
    output: str
    exit_code: int | None = None
    session_id: int | str | None = None


class Codex(Tools):
    def __init__(self) -> None:
        super().__init__()
        self._scripts = _Scripts()  # These are kept by the id of their call.
        # These scripts still run, and are kept by the id that `wait` takes.
        self._cells = _Scripts()

    def calls(self, at: Origin, id: str, tool: str, arguments: Record | str | None) -> list[Call]:
        source = arguments.get("input") if isinstance(arguments, dict) else arguments
        if tool != "exec" or not isinstance(source, str):
            return super().calls(at, id, tool, arguments)
        calls = script_calls(at, id, source)
        self._scripts.put(id, _Script(calls, prints_whole_results(source)))
        return calls

    def results(self, at: Origin, call: Call, text: str, extra: Record) -> Iterator[Event]:
        text = _unlisted(text)
        if script := self._scripts.pop(call.id, None):
            yield from self._script_printed(at, script, text)
            if _CELL.match(text):
                yield from (Result(at, each.id, "running") for each in script.calls)
        elif script := self._cells.pop(str(call.input.get("cell_id")), None):
            status: Status = "running" if _CELL.match(text) else "ok"
            yield Result(at, call.id, status, outcome_of(text).output)
            yield from self._script_printed(at, script, text)
        else:
            yield from super().results(at, call, text, extra)

    def unanswered(self, at: Origin, call: Call) -> Iterable[Event]:
        script = self._scripts.pop(call.id, None)
        return [Result(at, each.id, "unknown") for each in (script.calls if script else [call])]

    def is_prompt(self, message: str) -> bool:
        return not _INJECTED.match(message)

    def _outcome(self, text: str) -> ReportedStatus:
        return outcome_of(text)

    def _script_printed(self, at: Origin, script: _Script, text: str) -> Iterator[Event]:
        said = outcome_of(text)
        script.printed += said.output
        if cell := _CELL.match(text):
            self._cells.put(cell[1], script)
            return
        acting = [call for call in script.calls if call.kind != "inert"]
        for call in script.calls:
            outcome = ReportedStatus("unknown")
            if call.kind == "edit" and text.startswith("Script completed"):
                outcome = ReportedStatus("ok")  # A patch that fails would have thrown an error.
            elif acting == [call]:  # With several calls, nothing shows whose the output is.
                outcome = _own_outcome(call, script, said)
            if call.kind == "wait":
                job = str(call.input.get("session_id"))
                yield from self._jobs.polled(at, call.id, job, outcome)
            else:
                yield from self._jobs.started(at, call.id, outcome)


def _own_outcome(call: Call, script: _Script, said: ReportedStatus) -> ReportedStatus:
    output = script.printed
    if said.status == "refused":
        return ReportedStatus("refused", output)
    if call.kind == "edit" and "Script error:\napply_patch" in output:
        return ReportedStatus("failed", output)
    if script.prints_whole:
        try:
            result = msgspec.json.decode(output, type=_CommandResult)
        except (ValueError, RecursionError):
            return ReportedStatus("unknown", output)
        if result.exit_code is None and result.session_id is not None:
            return ReportedStatus("running", result.output, job=str(result.session_id))
        return exited(result.exit_code, result.output)
    return ReportedStatus("unknown", output)


def _unlisted(text: str) -> str:
    if not (text.startswith("[{'type': '") and (blocks := _BLOCK.findall(text))):
        return text
    return "".join(_ESCAPE.sub(unescape, block[1:-1]) for block in blocks)
