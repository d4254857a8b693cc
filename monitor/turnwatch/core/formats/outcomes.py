"""Works out how commands ended, from the text of their results or from later polls."""

import re
from collections.abc import Iterator

from msgspec import Struct

from turnwatch.core.events import Event, Origin, Result, Status
from turnwatch.core.formats.fields import Recent

# This many characters are kept from the end, where runners print their summaries.
_KEPT_OUTPUT = 32_000

_Unwrapped = tuple[Status, str, int | None]  # This is a status, the bare output and the exit code.

_HEADERS = (
    re.compile(r"<returncode>(-?\d{1,10})</returncode>\s*"),
    re.compile(r"Exit code:? (-?\d{1,10})(?:\r?\n|\Z)"),
)
_EXIT_TRAILER = re.compile(
    r"\[(?:Command finished with exit code (-?\d{1,10})"
    r"|The command completed with exit code (-?\d{1,10})\.[^\]]*)\]"
)
_NOTES = ("[Current working directory: ", "[Python interpreter: ")
_STILL_RUNNING = ("[The command has no new output after", "[The command timed out after")
_NOT_RUN = " is NOT executed. The previous command is still running"
_TOOL_FAILED = ("ERROR:", "Error:", "Error ", "Invalid `", "Ran into ", "No replacement was")
_TOOL_WORKED = re.compile(r"File created successfully|The file .* has been edited|Here's the ")


class ReportedStatus(Struct, frozen=True):
    status: Status
    output: str = ""
    exit_code: int | None = None
    job: str = ""  # This is the agent's handle on the process, if the record names one.

    def result(self, at: Origin, call: str) -> Result:
        return Result(at, call, self.status, self.output, self.exit_code)


def exited(code: int | None, output: str, job: str = "") -> ReportedStatus:
    status: Status = "unknown" if code is None else "failed" if code else "ok"
    return ReportedStatus(status, output, code, job)


class _Running(Recent[tuple[str, str]]):
    """Holds the call and the output so far of each background job."""

    LIMIT = 64


class Jobs:
    def __init__(self) -> None:
        self._running = _Running()

    def started(self, at: Origin, call: str, outcome: ReportedStatus) -> Iterator[Event]:
        """Yield a call's first result, and remember the call if its command still runs."""
        if outcome.status == "running":
            self._running.put(outcome.job or call, (call, outcome.output[-_KEPT_OUTPUT:]))
        elif outcome.exit_code is not None:
            self._running.pop(outcome.job, None)  # the handle now names another process
        yield outcome.result(at, call)

    def polled(self, at: Origin, poll: str, job: str, outcome: ReportedStatus) -> Iterator[Event]:
        """Yield a poll's result. An exit code in it belongs to the call that started the job."""
        is_over = outcome.exit_code is not None
        yield Result(at, poll, "ok" if is_over else outcome.status, outcome.output)
        if is_over:
            yield from self.ended(at, job, outcome)
        elif outcome.status == "running" and job in self._running:
            call, earlier = self._running[job]
            self._running.put(job, (call, _continued(earlier, outcome.output)[-_KEPT_OUTPUT:]))

    def ended(self, at: Origin, job: str, outcome: ReportedStatus) -> Iterator[Event]:
        if job in self._running:
            call, earlier = self._running.pop(job)
            output = _continued(earlier, outcome.output)
            yield Result(at, call, outcome.status, output, outcome.exit_code)

    def job_of(self, call: str) -> str | None:
        return next((job for job, (owner, _) in self._running.items() if owner == call), None)


def _continued(earlier: str, later: str) -> str:
    """Join a job's outputs. Some agents repeat all of it, and others give only what is new."""
    return later if earlier in later else earlier + later


def command_outcome(text: str) -> _Unwrapped:
    """Read the outcome from the text's first and last lines, which the command did not write."""
    if _NOT_RUN in text[-600:] and text.rstrip().endswith("]"):
        return "refused", text, None
    if outcome := _from_trailers(text):
        return outcome
    for pattern in _HEADERS:
        if header := pattern.match(text):
            code = int(header[1])
            return "failed" if code else "ok", _untagged(text[header.end() :]), code
    return "unknown", text, None


def tool_status(text: str) -> Status:
    if text.startswith(_TOOL_FAILED):
        return "failed"
    return "ok" if _TOOL_WORKED.match(text) else "unknown"


def _from_trailers(text: str) -> _Unwrapped | None:
    code, running = None, False
    text = text.rstrip()
    for _ in range(4):  # There may be an exit code, two notes, and the exit code again.
        rest, _, last = text.rpartition("\n")
        last = last.rstrip("\r")
        if trailer := _EXIT_TRAILER.fullmatch(last):
            code = int(trailer[1] or trailer[2]) if code is None else code
        elif last.startswith(_STILL_RUNNING):
            running = True
        elif not last.startswith(_NOTES):
            break
        text = rest
    if running or code == -1:
        return "running", text, None
    return None if code is None else ("failed" if code else "ok", text, code)


def _untagged(text: str) -> str:
    """Remove the tags that mini-swe-agent puts around output, or around its two ends."""
    if text.startswith("<output>"):
        return text.removeprefix("<output>").removeprefix("\n").rstrip().removesuffix("</output>")
    if text.startswith("<warning>") and "<output_head>" in text:
        head, _, rest = text.partition("<output_head>\n")[2].partition("\n</output_head>")
        tail = rest.partition("<output_tail>\n")[2].rstrip().removesuffix("\n</output_tail>")
        return f"{head}\n…\n{tail}"
    return text
