"""Outcomes of commands, and the background jobs whose outcome arrives through a later call."""

from collections.abc import Iterator

from msgspec import Struct

from monitor.core.events import Event, Origin, Result, Status
from monitor.core.formats.content import Recent

_KEPT_OUTPUT = 32_000  # characters from the end, where runners print their summaries


class Reported(Struct, frozen=True):
    status: Status
    output: str = ""
    exit_code: int | None = None
    job: str = ""  # the agent's handle on the process, if the record names one

    def result(self, at: Origin, call: str) -> Result:
        return Result(at, call, self.status, self.output, self.exit_code)


def exited(code: int | None, output: str, job: str = "") -> Reported:
    status: Status = "unknown" if code is None else "failed" if code else "ok"
    return Reported(status, output, code, job)


class _Running(Recent[tuple[str, str]]):
    """For each job, its call and its output so far."""

    LIMIT = 64


class Jobs:
    def __init__(self) -> None:
        self._running = _Running()

    def started(self, at: Origin, call: str, outcome: Reported) -> Iterator[Event]:
        """The first result of a call. One that still runs is remembered."""
        if outcome.status == "running":
            self._running.put(outcome.job or call, (call, outcome.output[-_KEPT_OUTPUT:]))
        elif outcome.exit_code is not None:
            self._running.pop(outcome.job, None)  # the handle now names another process
        yield outcome.result(at, call)

    def polled(self, at: Origin, poll: str, job: str, outcome: Reported) -> Iterator[Event]:
        """The result of a poll. An exit code in it belongs to the call that started the job."""
        is_over = outcome.exit_code is not None
        yield Result(at, poll, "ok" if is_over else outcome.status, outcome.output)
        if is_over:
            yield from self.ended(at, job, outcome)
        elif outcome.status == "running" and job in self._running:
            call, earlier = self._running[job]
            self._running.put(job, (call, _continued(earlier, outcome.output)[-_KEPT_OUTPUT:]))

    def ended(self, at: Origin, job: str, outcome: Reported) -> Iterator[Event]:
        if job in self._running:
            call, earlier = self._running.pop(job)
            output = _continued(earlier, outcome.output)
            yield Result(at, call, outcome.status, output, outcome.exit_code)

    def job_of(self, call: str) -> str | None:
        return next((job for job, (owner, _) in self._running.items() if owner == call), None)


def _continued(earlier: str, later: str) -> str:
    """Some agents repeat a job's output from its start, and others give only what is new."""
    return later if earlier in later else earlier + later
