"""Reads each agent's tool results in ATIF, which has no field for an exit code or a job."""

import re
from collections.abc import Iterable, Iterator

import msgspec

from turnwatch.core.events import Call, Event, Origin, Result
from turnwatch.core.formats.base import Record
from turnwatch.core.formats.fields import integer, string
from turnwatch.core.formats.outcomes import (
    Jobs,
    ReportedStatus,
    command_outcome,
    exited,
    tool_status,
)
from turnwatch.core.formats.readers.claude_results import ToolResults
from turnwatch.core.formats.tools import make_call

_ONLY_JOB = "terminal"  # This names the job of an agent whose polls name none.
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
    """Reads the calls and results of any agent that has no subclass of its own."""

    def __init__(self) -> None:
        self._jobs = Jobs()

    def calls(self, at: Origin, id: str, tool: str, arguments: Record | str | None) -> list[Call]:
        """Return the calls that one request stands for. The first has the request's id."""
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
        """Return the results of earlier calls that a message in the user's name reports."""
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
        # The text is a screen, all of which the commands wrote.
        return ReportedStatus("unknown", text)


class _MiniReply(msgspec.Struct):
    returncode: int
    output: str = ""
    output_head: str = ""
    output_tail: str = ""
    exception_info: str | None = None


class MiniSwe(Tools):
    def finishes(self, call: Call, output: str) -> bool:
        """Whether the call submitted the work. That command has an exit code only if it failed."""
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
            # The same is said of the submitting command, which did run.
            return ReportedStatus("unknown")
        if reply.returncode == -1:  # it timed out or could not start
            return ReportedStatus("failed", "\n".join(filter(None, (output, reply.exception_info))))
        return exited(reply.returncode, output)


class ClaudeCode(Tools):
    """Separates a result's text from Claude Code's own fields, which Harbor appends to it."""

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
            yield from self._results.notices(at, message)


def _with_details(text: str) -> tuple[str, Record]:
    body, marker, last = text.rpartition("\n[metadata] ")
    try:
        return (body, msgspec.json.decode(last, type=Record)) if marker else (text, {})
    except (ValueError, RecursionError):
        return text, {}


def _said_once(body: str) -> str:
    """Return the output once, although it is recorded both as shown and as raw streams."""
    if not (streams := _CLAUDE_STREAMS.search(body)):
        return body
    shown, whole = body[: streams.start()], body[streams.end() :]
    if shown.startswith("<persisted-output>"):
        return whole
    return shown if whole.lstrip().startswith(shown.lstrip()[:1]) else body


class OpenClaw(Tools):
    """Takes a result's status and exit code from the `extra` field of its step."""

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
        elif status == "error":  # The tool failed before any command ran.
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
