"""Interprets Claude Code's tool results, which have no exit code if a command succeeds."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from turnwatch.core.events import Call, Origin, Result, Status
from turnwatch.core.formats.base import Record
from turnwatch.core.formats.fields import Recent, between, text_of

_EXIT = re.compile(r"(?:Error: )?Exit code (-?\d{1,10})(?:\r?\n|\Z)")
_REFUSED = re.compile(
    r"(?:<tool_use_error>|Error: )?(?:"
    r"The user doesn't want to|Permission (?:to use|for this)|Claude requested permissions"
    r"|This (?:Bash )?command (?:requires approval|contains multiple operations)"
    r"|Blocked:|Sibling tool call errored|Cancelled: parallel tool call|InputValidationError"
    r"|No such tool available|PreToolUse:|Hook PreToolUse|\w+ operation blocked by hook)"
)
_BACKGROUND = re.compile(
    r"Command (?:running in background|was manually backgrounded"
    r"|did not complete within .{0,40} moved to the background)(?:.{0,40}?ID: ([\w-]+))?"
)
# If a command ends in one of these programs, Claude Code does not report exit 1 as an error.
_EXCUSABLE = re.compile(
    r"(?:^|[|;&(\n]|\bgit\b)[ \t]*(?:[ef]?grep|rg|find|diff|test|\[)(?![\w./=-])"
)
_SUMMARY_EXIT = re.compile(r"exit code (-?\d{1,10})\)?\s*\Z")
_JOB_KEYS = ("task_id", "bash_id", "shell_id")
_KILLERS = {"KillShell", "KillBash", "TaskStop"}
_ENDED: dict[str, Status] = {
    "completed": "unknown",  # Only an exit code says how it ended.
    "failed": "failed",
    "killed": "failed",
    "stopped": "failed",
}
_KEPT_OUTPUT = 64 * 1024  # This much is kept of a job's earlier polls.


class _Pending(Struct, frozen=True, gc=False):
    tool: str
    shell: bool = False
    command: str = ""
    background: bool = False
    job: str = ""  # This is the job that the call polls or kills.


class _Job(Struct, gc=False):
    call: str
    agent: str
    output: str = ""


class ToolResults:
    """Pairs results with calls, and settles each background command once."""

    def __init__(self) -> None:
        self._pending: Recent[_Pending] = Recent()
        self._jobs: Recent[_Job] = Recent()

    def expect(self, call: Call) -> None:
        given = call.input
        if call.command is not None:
            pending = _Pending(
                call.tool, True, call.command, given.get("run_in_background") is True
            )
        elif call.kind == "wait":
            job = next((str(given[key]) for key in _JOB_KEYS if key in given), "")
            pending = _Pending(call.tool, job=job)
        else:
            pending = _Pending(call.tool)
        self._pending.put(call.id, pending)

    def results(self, at: Origin, block: Record, details: Any) -> Iterator[Result]:
        id, text = block["tool_use_id"], text_of(block.get("content"))
        pending = self._pending.pop(id, None) or _Pending("")
        details = details if isinstance(details, dict) else {}
        if block.get("is_error"):
            yield _error(at, id, text, pending)
        elif pending.shell:
            yield self._command(at, id, text, details, pending)
        else:
            yield Result(at, id, "ok", text)
            if pending.job in self._jobs:
                yield from self._polled(at, text, pending)

    def notices(self, at: Origin, text: str) -> Iterator[Result]:
        """Yield the results of the background jobs that a message's notifications report."""
        for notice in text.split("<task-notification>")[1:]:
            fields = (between(notice, tag) for tag in ("task-id", "status", "summary"))
            yield from self.notified(at, *fields)

    def notified(self, at: Origin, job: Any, status: Any, summary: Any) -> Iterator[Result]:
        if job in self._jobs and status in _ENDED:
            code = _SUMMARY_EXIT.search((summary or "")[-60:])
            yield self._settle(at, job, status, int(code[1]) if code else None)

    def _command(self, at: Origin, id: str, text: str, details: Record, call: _Pending) -> Result:
        said = None if details else _BACKGROUND.match(text)
        job = details.get("backgroundTaskId") or (said and said[1])
        if job or said or call.background:
            self._jobs.put(job or id, _Job(id, at.agent))
            return Result(at, id, "running", text)
        if text.startswith("<persisted-output>") and details.get("stdout"):
            text = "\n".join(filter(None, (details["stdout"], details.get("stderr"))))
        if details.get("interrupted"):
            return Result(at, id, "failed", text)
        if details.get("returnCodeInterpretation"):
            return Result(at, id, "failed", text, 1)
        if not details and _EXCUSABLE.search(call.command):
            return Result(at, id, "unknown", text)  # exit 0 and an excused 1 look alike here
        return Result(at, id, "ok", text, 0)

    def _polled(self, at: Origin, text: str, poll: _Pending) -> Iterator[Result]:
        if poll.tool in _KILLERS:
            yield self._settle(at, poll.job, "killed", None)
            return
        job = self._jobs[poll.job]
        # Only the tags above the output count, since the command writes the rest.
        header = re.split("<(?:output|stdout|stderr)>", text, maxsplit=1)[0]
        whole = between(text, "output")
        parts = [whole] if whole else [job.output, between(text, "stdout"), between(text, "stderr")]
        job.output = "\n".join(part.strip("\n") for part in parts if part)
        status, code = between(header, "status"), between(header, "exit_code")
        if status in _ENDED:
            known = code is not None and re.fullmatch(r"-?\d{1,10}", code)
            yield self._settle(at, poll.job, status, int(known[0]) if known else None)
        else:
            job.output = job.output[-_KEPT_OUTPUT:]

    def _settle(self, at: Origin, id: str, ending: str, code: int | None) -> Result:
        job = self._jobs.pop(id)
        status = _ENDED[ending] if code is None else "failed" if code else "ok"
        at = Origin(at.line, at.time, job.agent, at.record)
        return Result(at, job.call, status, job.output, code)


def _error(at: Origin, id: str, text: str, call: _Pending) -> Result:
    if header := _EXIT.match(text):
        return Result(at, id, "failed", text[header.end() :], int(header[1]))
    never_ran = _REFUSED.match(text) or (call.shell and text.startswith("<tool_use_error>"))
    return Result(at, id, "refused" if never_ran else "failed", text)
