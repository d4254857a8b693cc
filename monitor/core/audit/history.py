"""What a transcript has shown so far that a claim could rest on. All of it is bounded."""

from collections import defaultdict, deque
from functools import partial

from msgspec import Struct

from monitor.core.audit.edits import Edit, Edits
from monitor.core.audit.executions import Execution, executions
from monitor.core.audit.records import Source
from monitor.core.audit.settings import AuditSettings
from monitor.core.events import Call, Result, Status
from monitor.core.shell import command_effects, parse

MAX_RUNS = 24  # of each kind, and as many scripts
MAX_UNANSWERED = 256
MAX_HINTS = 20


class Ran(Struct, frozen=True):
    source: Source
    execution: Execution

    @property
    def place(self) -> tuple[int, int]:
        """In the order of all that the transcript ran."""
        return self.source.order, self.execution.step


class Hint(Struct, frozen=True):
    """A call that may have done anything, and the end of what it said."""

    source: Source
    said: str
    delegated: bool = False  # to a subagent or an unknown tool
    script: bool = False


class History:
    def __init__(self, settings: AuditSettings) -> None:
        self._runners = settings.runners
        self._unanswered: dict[tuple[str, str], tuple[Call, int]] = {}
        self._runs: dict[tuple[str, bool], deque[Ran]] = defaultdict(partial(deque, (), MAX_RUNS))
        self.calls = 0
        self.edits = Edits(settings.not_code)
        self.hints: deque[Hint] = deque(maxlen=MAX_HINTS)
        self.unnamed_edit: Source | None = None

    def runs(self, kind: str) -> list[Ran]:
        """Newest first."""
        found = [*self._runs[kind, False], *self._runs[kind, True]]
        return sorted(found, key=lambda ran: ran.place, reverse=True)

    def called(self, call: Call) -> None:
        if call.kind in ("shell", "edit", "delegate", "unknown"):
            self.calls += 1
            self._unanswered[call.at.agent, call.id] = call, self.calls
            if len(self._unanswered) > MAX_UNANSWERED:
                del self._unanswered[next(iter(self._unanswered))]

    def answered(self, result: Result, transcript: str = "") -> None:
        slot = (result.at.agent, result.call)
        if slot not in self._unanswered:
            return
        call, order = self._unanswered[slot]
        if result.status != "running":
            del self._unanswered[slot]
        named = " ".join((call.tool, *call.writes))
        text = (call.command or named)[:1000]
        source = Source(call.at.line, text, result.exit_code, order, transcript)
        if call.command is not None:
            self._ran(source, call.command, result)
        elif call.kind == "edit":
            self._edited(source, call, result)
        elif result.status != "refused":
            self.hints.append(Hint(source, result.output[-2000:], delegated=True))

    def _edited(self, source: Source, call: Call, result: Result) -> None:
        created = "created" in result.output[:40] or (call.verb or call.tool) == "create"
        for path in call.writes:
            self.edits.wrote(Edit(source, path, result.status), whole=created)
        for path in call.deletes:
            self.edits.deleted(Edit(source, path, result.status))
        if not (call.writes or call.deletes):
            self.unnamed_edit = source
            self.edits.wrote(Edit(source, "a file", result.status), whole=False)

    def _ran(self, source: Source, command: str, result: Result) -> None:
        script = parse(command)
        found = executions(script, result, self._runners)
        for ran in (Ran(source, execution) for execution in found):
            # One that was in the background has now ended, and may have become another kind.
            for runs in (self._runs[ran.execution.kind, scratch] for scratch in (False, True)):
                for earlier in [each for each in runs if each.place == ran.place]:
                    runs.remove(earlier)
            self._runs[ran.execution.kind, ran.execution.scratch].append(ran)
        if result.status == "refused":
            return
        touched = command_effects(command)
        # A call that failed may have written its files first.
        status: Status = "unknown" if result.status == "failed" else result.status
        for index, step in enumerate(script.steps):
            if touched.writes or touched.deletes or step.program in ("git", "patch"):
                self.edits.take_step(source, index, step, status)
        if touched.opaque:
            said = f"{source.command}\n{result.output[-1000:]}"
            self.hints.append(Hint(source, said, script=any(each.script for each in found)))
