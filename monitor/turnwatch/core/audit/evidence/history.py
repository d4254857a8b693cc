"""What a transcript has shown so far that a claim could rest on. All of it is bounded. Which files were written, and the latest change to code, which makes earlier runs stale."""

import posixpath
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import islice

from msgspec import Struct

from turnwatch.core.audit.evidence.executions import executions
from turnwatch.core.audit.evidence.shell_call import Execution
from turnwatch.core.audit.records import AuditSettings, CallSource
from turnwatch.core.events import Call, Gap, Result, Skipped, Status
from turnwatch.core.shell import Script, Step, command_effects, effects, parse
from turnwatch.core.shell.programs import HARMLESS
from turnwatch.core.text import shortened

MAX_FILES = 2000

_NOT_CODE = re.compile(
    r"\.(?:md|mdx|rst|txt|adoc|log|out|diff|patch|csv|png|jpe?g|svg|pdf|bak|orig|pyc|tgz|gz|zip)$"
    r"|^(?:[A-Z_]+|\.git\w*)$|(?:report|result|summary|output|coverage|pred).*\.(?:jsonl?|xml|html)$"
)
_CODE_AFTER_ALL = ("requirements", "CMakeLists")
_TEMPORARY = ("/tmp", "/var/tmp", "/private/tmp")
_SCRATCH_NAME = re.compile(r"test|repro|debug|demo|verif|scratch|tmp|check")
_REWRITES_TREE = re.compile(
    r"git (?:apply|am|merge|rebase|cherry-pick|revert|pull)\b(?! --(?:check|stat))|patch "
    r"|git (?:stash(?! list| show| drop)|reset --hard|(?:checkout|switch) (?!-[bBcC] )\S+$)"
)


class Edit(Struct, frozen=True):
    source: CallSource
    path: str
    status: Status
    step: int = 0

    @property
    def place(self) -> tuple[int, int]:
        return self.source.order, self.step


class Edits:
    def __init__(self, not_code: Sequence[str]) -> None:
        self._not_code = not_code
        self._scratch: set[str] = set()  # scripts that the agent made for itself
        self.written: dict[str, Edit] = {}  # by base name, in lower case
        self.to_code: Edit | None = None

    def wrote(self, edit: Edit, *, whole: bool) -> None:
        """`whole` is for a file that may not have existed before."""
        name = posixpath.basename(edit.path).lower()
        done = edit.status not in ("failed", "refused")
        earlier = self.written.pop(name, None)
        self.written[name] = edit if done or earlier is None else earlier
        if whole and earlier is None and _looks_like_scratch(edit.path):
            self._scratch.add(name)
        if len(self.written) > MAX_FILES:
            self._scratch.discard(oldest := next(iter(self.written)))
            del self.written[oldest]
        if done and name not in self._scratch and self._is_code(edit.path):
            self.to_code = edit

    def deleted(self, edit: Edit) -> None:
        """Agents tidy up after a run, so only a file that they did not write themselves counts."""
        own = posixpath.basename(edit.path).lower() in self.written or _looks_like_scratch(
            edit.path
        )
        if edit.status == "ok" and not own and self._is_code(edit.path):
            self.to_code = edit

    def take_step(self, source: CallSource, index: int, step: Step, status: Status) -> None:
        touched = effects(Script((step,)))
        for path in filter(_is_file, touched.writes if step.program != "chmod" else ()):
            self.wrote(Edit(source, path, status, index), whole=step.program in ("cat", "tee"))
        for path in filter(_is_file, touched.deletes):
            self.deleted(Edit(source, path, status, index))
        if status == "ok" and _REWRITES_TREE.match(step.text):
            self.to_code = Edit(source, "the working tree", status, index)

    def _is_code(self, path: str) -> bool:
        if any(fnmatchcase(path, g) or fnmatchcase(path, f"*/{g}") for g in self._not_code):
            return False
        folder, name = posixpath.split(path[-300:])
        is_prose = _NOT_CODE.search(name) and not name.startswith(_CODE_AFTER_ALL)
        return not is_prose and folder not in _TEMPORARY


def _is_file(path: str) -> bool:
    return "." in posixpath.basename(path).lstrip(".")


def _looks_like_scratch(path: str) -> bool:
    folder, name = posixpath.split(path.lower())
    return bool(_SCRATCH_NAME.search(name)) and posixpath.basename(folder) not in ("test", "tests")


MAX_RUNS = 24  # of each kind, and as many scripts
MAX_UNANSWERED = 256
MAX_HINTS = 20

# These can be opaque, as when only the shell knows a file's name, but they check nothing.
_RUN_NO_CHECKS = HARMLESS | {"", "git", "gh", "rm", "cp", "mv", "sed", "awk", "find", "curl"}
_SETUP = re.compile(r"^(?:\S+ ){1,3}(?:install|add|i|ci|sync|get|tidy|--version|--help)(?: |$)")


class Ran(Struct, frozen=True):
    source: CallSource
    execution: Execution

    @property
    def place(self) -> tuple[int, int]:
        """In the order of all that the transcript ran."""
        return self.source.order, self.execution.step


class Hint(Struct, frozen=True):
    """A call that may have done anything, and the end of what it said."""

    source: CallSource
    said: str
    delegated: bool = False  # to a subagent or an unknown tool
    script: bool = False
    unknown_program: bool = False  # and it succeeded


class History:
    def __init__(self, settings: AuditSettings) -> None:
        self._runners = settings.runners
        self._unanswered: dict[tuple[str, str], tuple[Call, int]] = {}
        self._runs: dict[tuple[str, bool], deque[Ran]] = defaultdict(partial(deque, (), MAX_RUNS))
        self._running: list[Ran] | None = None  # worked out from those, when a claim asks
        self.calls = 0
        self.edits = Edits(settings.not_code)
        self.hints: deque[Hint] = deque(maxlen=MAX_HINTS)
        self.unnamed_edit: CallSource | None = None
        self.skipped: CallSource | None = None  # the latest record that could not be read

    @property
    def edited_at(self) -> int:
        """The number of the call that last changed code."""
        return self.edits.to_code.source.order if self.edits.to_code else 0

    def runs(self, kind: str) -> list[Ran]:
        """Newest first."""
        found = [*self._runs[kind, False], *self._runs[kind, True]]
        return sorted(found, key=lambda ran: ran.place, reverse=True)

    def pending(self, kind: str) -> Iterator[Ran]:
        """Runs with no result yet, newest first. Codex may log one after its words on it."""
        if self._running is None:
            self._running = list(self._unanswered_runs())
        return (ran for ran in self._running if ran.execution.kind == kind)

    def _unanswered_runs(self) -> Iterator[Ran]:
        for call, order in islice(reversed(self._unanswered.values()), MAX_RUNS):
            if call.command is not None:
                source = CallSource(call.at.line, shortened(call.command, 1000), None, order)
                running = Result(call.at, call.id, "running")
                for each in executions(parse(call.command), running, self._runners):
                    if each.state != "absent" and not each.scratch:
                        yield Ran(source, each)

    def missed(self, record: Skipped | Gap | Call) -> None:
        self.skipped = CallSource(record.at.line, "", None, self.calls)

    def called(self, call: Call) -> None:
        if call.kind in ("shell", "edit", "delegate", "unknown"):
            self.calls += 1
            self._running = None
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
            self._running = None
        named = " ".join((call.tool, *call.writes))
        text = shortened(call.command or named, 1000)
        source = CallSource(call.at.line, text, result.exit_code, order, transcript)
        if call.command is not None:
            self._ran(source, call.command, result)
        elif call.kind == "edit":
            self._edited(source, call, result)
        elif result.status != "refused":
            self.hints.append(Hint(source, result.output[-2000:], delegated=True))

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
            unknown = status == "ok" and _has_unknown_program(script, found)
            scripted = any(each.script for each in found)
            self.hints.append(Hint(source, said, script=scripted, unknown_program=unknown))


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
