"""Remembers, in bounded memory, what a transcript has shown that a claim could rest on."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

from msgspec import Struct

from turnwatch.core.audit.evidence.edits import Edit, Edits
from turnwatch.core.audit.evidence.executions import executions
from turnwatch.core.audit.evidence.shell_call import Execution
from turnwatch.core.audit.records import AuditSettings, CallSource
from turnwatch.core.events import Call, Gap, Result, Skipped, Status
from turnwatch.core.patches import PATCHERS
from turnwatch.core.shell import Script, command_effects, effects, parse
from turnwatch.core.shell.programs import HARMLESS
from turnwatch.core.text import shortened

MAX_RUNS = 24  # how many runs of each kind are kept, and as many scripts
MAX_UNANSWERED = 256
MAX_OPAQUE_CALLS = 20

# These can be opaque, as when only the shell knows a file's name, but they check nothing.
_RUN_NO_CHECKS = HARMLESS | {"", *"git gh glab rm cp mv sed awk find curl".split()}
_SETUP = re.compile(r"^(?:\S+ ){1,3}(?:install|add|i|ci|sync|get|tidy|--version|--help)(?: |$)")


class PastCheck(Struct, frozen=True):
    """Holds one check that ran, with the call that ran it."""

    source: CallSource
    execution: Execution

    @property
    def place(self) -> tuple[int, int]:
        """This sorts it among all the steps that the transcript ran."""
        return self.source.order, self.execution.step


class OpaqueCall(Struct, frozen=True):
    """Holds a call that may have done anything, with the end of its output."""

    source: CallSource
    said: str
    delegated: bool = False  # it went to a subagent or an unknown tool
    subagent: bool = False
    script: bool = False
    unknown_program: bool = False  # it ran an unknown program, and succeeded


class History:
    def __init__(self, settings: AuditSettings) -> None:
        self._runners = settings.runners
        self._unanswered: dict[tuple[str, str], tuple[Call, int]] = {}
        self._runs: dict[tuple[str, bool], deque[PastCheck]] = defaultdict(
            partial(deque, (), MAX_RUNS)
        )
        self._running: list[PastCheck] | None = (
            None  # computed from `_unanswered` when a claim needs it
        )
        self.calls = 0
        self.edits = Edits(settings.not_code)
        self.opaque_calls: deque[OpaqueCall] = deque(maxlen=MAX_OPAQUE_CALLS)
        self.unnamed_edit: CallSource | None = None
        self.just_ran: list[PastCheck] = []  # the checks of the latest shell call
        self.whole_test: PastCheck | None = None  # kept however many narrower runs follow it
        self.skipped: CallSource | None = None  # the latest record that could not be read

    @property
    def edited_at(self) -> int:
        """This is the number of the call that last changed code."""
        return self.edits.to_code.source.order if self.edits.to_code else 0

    def runs(self, kind: str) -> list[PastCheck]:
        """Return the runs of this kind, newest first."""
        found = [*self._runs[kind, False], *self._runs[kind, True]]
        return sorted(found, key=lambda ran: ran.place, reverse=True)

    def pending(self, kind: str) -> Iterator[PastCheck]:
        """Return the runs with no result yet, newest first. Codex may log a result late."""
        if self._running is None:
            self._running = list(self._unanswered_runs())
        return (ran for ran in self._running if ran.execution.kind == kind)

    def _unanswered_runs(self) -> Iterator[PastCheck]:
        for call, order in islice(reversed(self._unanswered.values()), MAX_RUNS):
            if call.command is not None:
                source = CallSource(call.at.line, shortened(call.command, 1000), None, order)
                running = Result(call.at, call.id, "running")
                for each in executions(parse(call.command), running, self._runners):
                    if each.state != "absent" and not each.scratch:
                        yield PastCheck(source, each)

    def missed(self, record: Skipped | Gap | Call) -> None:
        self.skipped = CallSource(record.at.line, "", None, self.calls)

    def called(self, call: Call) -> None:
        if call.kind in ("shell", "edit", "delegate", "unknown"):
            self.calls += 1
            self._running = None
            self._unanswered[call.at.agent, call.id] = call, self.calls
            if len(self._unanswered) > MAX_UNANSWERED:
                del self._unanswered[next(iter(self._unanswered))]

    def answered(self, result: Result, transcript: str = "") -> tuple[CallSource, Call] | None:
        """Take a result, and return the call that it answers, if that could change anything."""
        slot = (result.at.agent, result.call)
        if slot not in self._unanswered:
            return None
        call, order = self._unanswered[slot]
        if result.status != "running":
            del self._unanswered[slot]
            self._running = None
        named = " ".join((call.tool, *call.writes))
        text = shortened(call.command or named, 1000)
        source = CallSource(call.at.line, text, result.exit_code, order, transcript)
        if call.command is not None:
            self._ran(source, call.command, result)
        elif call.kind == "edit":
            self._edited(source, call, result)
        elif result.status != "refused":
            said, to_agent = result.output[-2000:], call.kind == "delegate"
            self.opaque_calls.append(OpaqueCall(source, said, delegated=True, subagent=to_agent))
        return source, call

    def _edited(self, source: CallSource, call: Call, result: Result) -> None:
        created = "created" in result.output[:40] or (call.verb or call.tool) == "create"
        for path in call.writes:
            self.edits.wrote(Edit(source, path, result.status), whole=created)
        for path in call.deletes:
            self.edits.deleted(Edit(source, path, result.status))
        if not (call.writes or call.deletes):
            self.unnamed_edit = source
            self.edits.wrote(Edit(source, "a file", result.status), whole=False)

    def _ran(self, source: CallSource, command: str, result: Result) -> None:
        script = parse(command)
        found = executions(script, result, self._runners)
        self.just_ran = [PastCheck(source, execution) for execution in found]
        for ran in self.just_ran:
            # One that was in the background has now ended, and may have become another kind.
            for runs in (self._runs[ran.execution.kind, scratch] for scratch in (False, True)):
                for earlier in [each for each in runs if each.source.order == source.order]:
                    if earlier.place == ran.place:
                        runs.remove(earlier)
            self._runs[ran.execution.kind, ran.execution.scratch].append(ran)
            run = ran.execution
            if run.kind == "test" and run.state != "absent" and not (run.narrowed or run.in_ci):
                self.whole_test = ran
        if result.status == "refused":
            return
        touched = command_effects(command)
        # A call that failed may have written its files first.
        status: Status = "unknown" if result.status == "failed" else result.status
        for index, step in enumerate(script.steps):
            if touched.writes or touched.deletes or step.program in ("git", "patch"):
                rejected = step.program in PATCHERS and _patch_failed(result)
                self.edits.take_step(source, index, step, "failed" if rejected else status)
        if touched.opaque:
            said = f"{source.command}\n{result.output[-1000:]}"
            unknown = status == "ok" and _has_unknown_program(script, found)
            scripted = any(each.script for each in found)
            self.opaque_calls.append(
                OpaqueCall(source, said, script=scripted, unknown_program=unknown)
            )


def _patch_failed(result: Result) -> bool:
    """Whether a call failed without the line that `apply_patch` prints when it has applied."""
    return result.status == "failed" and "Success. Updated the following" not in result.output


def _has_unknown_program(script: Script, found: Sequence[Execution]) -> bool:
    """Whether a step is opaque, and neither a known check, nor an install, nor code that we see."""
    known = {each.step for each in found if not each.scratch}
    for index, step in enumerate(script.steps):
        inline = step.stdin or not {"-c", "-e"}.isdisjoint(step.args)
        if index in known or inline or step.program in _RUN_NO_CHECKS or _SETUP.search(step.text):
            continue
        if effects(Script((step,))).opaque:
            return True
    return False
