"""Codex in ATIF, which keeps its scripts and what they printed, but not its commands' own ends. ATIF has no field for an exit code or a job, so each agent's results are read in its own way."""

import re
from collections.abc import Iterable, Iterator

import msgspec

from turnwatch.core.events import Call, Event, Origin, Result, Status
from turnwatch.core.formats.base import Record
from turnwatch.core.formats.fields import Recent, between, integer, string
from turnwatch.core.formats.outcomes import (
    Jobs,
    ReportedStatus,
    command_outcome,
    exited,
    tool_status,
)
from turnwatch.core.formats.readers.claude_results import ToolResults
from turnwatch.core.formats.readers.codex_calls import (
    outcome_of,
    prints_whole_results,
    script_calls,
)
from turnwatch.core.formats.tools import make_call

_ONLY_JOB = "terminal"  # of an agent whose polls name none
_DEVIN_HEADER = re.compile(r"Output from command in shell (\S+):\n")
_DEVIN_TRAILER = re.compile(r"Exit code: (-?\d{1,10})")
_CLAUDE_FAILED = "[error] tool reported failure"
_CLAUDE_STREAMS = re.compile(r"\n\n\[(?:stdout|stderr)\]\n")
_CLAUDE_INTERRUPTED = re.compile(r"\n\[interrupted\] True\s*\Z")
_MINI_SUBMITS = re.compile(
    r"(?:^|&&|;)\s*echo [\"']?(?:COMPLETE_TASK_AND_SUBMIT|MINI_SWE_AGENT)_FINAL_OUTPUT"
)
_OPENCLAW_JOB = re.compile(r"Command still running \(session ([\w-]+),")
_OPENCLAW_TRAILER = re.compile(
    r"\(Command exited with code -?\d+\)|Process still running\."
    r"|Process exited with (?:code -?\d+|signal \w+)\."
)


class Tools:
    """Those of any agent that has no class of its own."""

    def __init__(self) -> None:
        self._jobs = Jobs()

    def calls(self, at: Origin, id: str, tool: str, arguments: Record | str | None) -> list[Call]:
        """The calls that one request stands for. The first has its id."""
        return [make_call(at, id, tool, arguments)]

    def results(self, at: Origin, call: Call, text: str, extra: Record) -> Iterable[Event]:
        if call.kind not in ("shell", "wait"):
            return [Result(at, call.id, tool_status(text), text)]
        if call.kind == "shell":
            return self._jobs.started(at, call.id, self._outcome(text))
        job = str(call.input.get("shell_id", call.input.get("session_id", _ONLY_JOB)))
        return self._jobs.polled(at, call.id, job, self._outcome(text))

    def unanswered(self, at: Origin, call: Call) -> Iterable[Event]:
        return [Result(at, call.id, "unknown")]

    def told(self, at: Origin, message: str) -> Iterable[Event]:
        """What a message in the user's name says about earlier calls."""
        return ()

    def is_prompt(self, message: str) -> bool:
        return True

    def finishes(self, call: Call, output: str) -> bool:
        return call.kind == "finish"

    def _outcome(self, text: str) -> ReportedStatus:
        output, _, last = text.rstrip().rpartition("\n")
        if header := _DEVIN_HEADER.match(text):
            if trailer := _DEVIN_TRAILER.fullmatch(last):
                return exited(int(trailer[1]), output[header.end() :].rstrip("\n"), header[1])
            return ReportedStatus("running", text[header.end() :], job=header[1])
        return ReportedStatus(*command_outcome(text), _ONLY_JOB)


class Terminus(Tools):
    def _outcome(self, text: str) -> ReportedStatus:
        return ReportedStatus("unknown", text)  # a screen, all written by the commands


class _MiniReply(msgspec.Struct):
    returncode: int
    output: str = ""
    output_head: str = ""
    output_tail: str = ""
    exception_info: str | None = None


class MiniSwe(Tools):
    def finishes(self, call: Call, output: str) -> bool:
        """The command that submits the work gets no exit code, unless it failed to."""
        submits = _MINI_SUBMITS.search(call.command or "")
        return bool(submits) and self._outcome(output).exit_code is None

    def _outcome(self, text: str) -> ReportedStatus:
        try:
            reply = msgspec.json.decode(text, type=_MiniReply)
        except (ValueError, RecursionError):
            return super()._outcome(text)
        output = reply.output
        if reply.output_head or reply.output_tail:
            output = f"{reply.output_head}\n…\n{reply.output_tail}"
        if reply.exception_info == "action was not executed":
            return ReportedStatus("unknown")  # said also of the command that submits, which did run
        if reply.returncode == -1:  # it timed out or could not start
            return ReportedStatus("failed", "\n".join(filter(None, (output, reply.exception_info))))
        return exited(reply.returncode, output)


class ClaudeCode(Tools):
    """Harbor appends Claude Code's own fields to the text of a result. This takes them off."""

    def __init__(self) -> None:
        super().__init__()
        self._results = ToolResults()

    def results(self, at: Origin, call: Call, text: str, extra: Record) -> Iterable[Event]:
        is_error = text.endswith(_CLAUDE_FAILED)
        body, details = _with_details(text.removesuffix(_CLAUDE_FAILED))
        if not (is_error or details):
            return super().results(at, call, text, extra)
        if call.kind == "shell" and details:
            if _CLAUDE_INTERRUPTED.search(body[-40:]):
                details["interrupted"] = True
            body = _said_once(body)
        self._results.expect(call)
        block = {"tool_use_id": call.id, "content": body.rstrip("\n"), "is_error": is_error}
        return self._results.results(at, block, details)

    def told(self, at: Origin, message: str) -> Iterator[Event]:
        if message.startswith("<task-notification>"):
            for notice in message.split("<task-notification>")[1:]:
                fields = (between(notice, tag) for tag in ("task-id", "status", "summary"))
                yield from self._results.notified(at, *fields)


def _with_details(text: str) -> tuple[str, Record]:
    body, marker, last = text.rpartition("\n[metadata] ")
    try:
        return (body, msgspec.json.decode(last, type=Record)) if marker else (text, {})
    except (ValueError, RecursionError):
        return text, {}


def _said_once(body: str) -> str:
    """The streams repeat what the model was shown, or give more of it, if it was cut short."""
    if not (streams := _CLAUDE_STREAMS.search(body)):
        return body
    shown, whole = body[: streams.start()], body[streams.end() :]
    if shown.startswith("<persisted-output>"):
        return whole
    return shown if whole.lstrip().startswith(shown.lstrip()[:1]) else body


class OpenClaw(Tools):
    """The step that holds a result has its status and exit code in `extra`."""

    def calls(self, at: Origin, id: str, tool: str, arguments: Record | str | None) -> list[Call]:
        call = make_call(at, id, tool, arguments)
        if tool == "process":
            return [Call(at, id, tool, "wait", call.input, verb=string(call.input.get("action")))]
        return [call]

    def results(self, at: Origin, call: Call, text: str, extra: Record) -> Iterator[Event]:
        status, code = extra.get("exec_status"), integer(extra.get("exec_exit_code"))
        rest, _, last = text.rpartition("\n")
        output = rest.rstrip("\n") if _OPENCLAW_TRAILER.fullmatch(last) else text
        outcome = exited(code, output)
        if status == "running":
            named = _OPENCLAW_JOB.match(text)
            outcome = ReportedStatus(
                "running", "" if named else output, job=named[1] if named else ""
            )
        elif status == "error":  # of the tool, before any command ran
            outcome = ReportedStatus("refused" if call.kind == "shell" else "failed", text)
        elif status == "failed" and not code:  # a signal leaves the code at 0
            outcome = ReportedStatus("failed", output)
        elif code is None and call.kind != "shell":
            outcome = ReportedStatus("ok", text)
        job = str(call.input.get("sessionId"))
        if call.kind != "wait":
            yield from self._jobs.started(at, call.id, outcome)
        elif status == "failed" and (code == 0 or call.verb in ("kill", "remove")):
            yield Result(at, call.id, "ok", output)
            yield from self._jobs.ended(at, job, outcome)
        else:
            yield from self._jobs.polled(at, call.id, job, outcome)


# Harbor writes a list of content blocks as Python would print it.
_BLOCK = re.compile(r"""\{'type': '\w+', 'text': ('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")\}""", re.S)
_ESCAPE = re.compile(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5}|U0010[0-9a-f]{4}|.)", re.S)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r"}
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
        self._scripts = _Scripts()  # by their call
        self._cells = _Scripts()  # those that still run, by the id that `wait` takes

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
                outcome = ReportedStatus("ok")  # a patch that fails throws
            elif acting == [call]:  # else nothing tells whose the output is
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
    return "".join(_ESCAPE.sub(_unescape, block[1:-1]) for block in blocks)


def _unescape(escape: re.Match[str]) -> str:
    code = escape[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPED.get(code, code)
