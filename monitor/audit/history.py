"""What a transcript has shown so far that a claim could rest on. All of it is bounded."""

import posixpath
import re
from collections import defaultdict, deque
from fnmatch import fnmatchcase

from msgspec import Struct

from monitor.audit.executions import Execution, executions
from monitor.audit.settings import AuditSettings
from monitor.events import Call, Result, Status
from monitor.shell import Script, command_effects, effects, parse

MAX_RUNS = 24  # of each kind, and as many scripts
MAX_FILES = 2000
MAX_UNANSWERED = 256
MAX_HINTS = 20

_NOT_CODE = re.compile(
    r"\.(?:md|mdx|rst|txt|adoc|log|out|diff|patch|csv|png|jpe?g|svg|pdf|bak|orig|pyc|tgz|gz|zip)$"
    r"|(?:^|/)(?:[A-Z_]+|\.git\w*|[^/]*(?:report|result|summary|output|coverage|pred)[^/]*\.(?:jsonl?|xml|html))$"
)
_SCRATCH = re.compile(
    r"^/(?:private/|var/)?tmp/[^/]+$|(?:^|/|_)(?:repro\w*|debug|demo|verify|verification|scratch|tmp|check)(?:_\w+)?\.\w+$"
)
_REWRITES_TREE = re.compile(
    r"git (?:apply|am|merge|rebase|cherry-pick|revert|pull)\b(?! --(?:check|stat))|patch "
)


class Source(Struct, frozen=True):
    """The call behind a piece of evidence."""

    line: int
    command: str
    exit_code: int | None
    order: int  # among the transcript's calls


class Ran(Struct, frozen=True):
    source: Source
    execution: Execution


class Written(Struct, frozen=True):
    source: Source
    path: str
    status: Status
    step: int = 0


class Hint(Struct, frozen=True):
    """A call that may have done anything, and the end of what it said."""

    source: Source
    said: str
    delegated: bool = False  # to a subagent or an unknown tool
    script: bool = False


class History:
    def __init__(self, settings: AuditSettings) -> None:
        self._settings = settings
        self._unanswered: dict[tuple[str, str], tuple[Call, int]] = {}
        self._runs: defaultdict[tuple[str, bool], deque[Ran]] = defaultdict(
            lambda: deque(maxlen=MAX_RUNS)
        )
        self._new_files: set[str] = set()
        self.calls = 0
        self.written: dict[str, Written] = {}  # by base name
        self.code_edit: Written | None = None
        self.hints: deque[Hint] = deque(maxlen=MAX_HINTS)
        self.unnamed_edit: Source | None = None

    def runs(self, kind: str) -> list[Ran]:
        """Newest first."""
        found = [*self._runs[kind, False], *self._runs[kind, True]]
        return sorted(found, key=lambda ran: (ran.source.order, ran.execution.step), reverse=True)

    def called(self, call: Call) -> None:
        if call.kind in ("shell", "edit", "delegate", "unknown"):
            self.calls += 1
            self._unanswered[call.at.agent, call.id] = call, self.calls
            if len(self._unanswered) > MAX_UNANSWERED:
                del self._unanswered[next(iter(self._unanswered))]

    def answered(self, result: Result) -> None:
        slot = (result.at.agent, result.call)
        if slot not in self._unanswered:
            return
        call, order = (
            self._unanswered[slot] if result.status == "running" else self._unanswered.pop(slot)
        )
        named = " ".join((call.tool, *call.writes))
        source = Source(call.at.line, (call.command or named)[:1000], result.exit_code, order)
        if call.command is not None:
            self._ran(source, call.command, result)
        elif call.kind == "edit":
            for path in call.writes:
                self._wrote(
                    Written(source, path, result.status), whole="created" in result.output[:40]
                )
            if not call.writes:
                self.unnamed_edit = source
                self._wrote(Written(source, "a file", result.status), whole=False)
        elif result.status != "refused":
            self.hints.append(Hint(source, result.output[-2000:], delegated=True))

    def _ran(self, source: Source, command: str, result: Result) -> None:
        script = parse(command)
        ran = executions(script, result, self._settings.runners)
        for execution in ran:
            runs = self._runs[execution.kind, execution.scratch]
            for earlier in [
                r
                for r in runs
                if (r.source.order, r.execution.step) == (source.order, execution.step)
            ]:
                runs.remove(earlier)  # it was in the background, and has now ended
            runs.append(Ran(source, execution))
        if result.status == "refused":
            return
        # A call that failed may have written its files first.
        status: Status = "unknown" if result.status == "failed" else result.status
        touched = command_effects(command)
        for index, step in enumerate(script.steps):
            writes = touched.writes and step.program not in ("chmod", "git")
            for path in effects(Script((step,))).writes if writes else ():
                if "." in posixpath.basename(path):
                    whole = step.program in ("cat", "tee")
                    self._wrote(Written(source, path, status, index), whole=whole)
            if (
                step.program in ("git", "patch")
                and _REWRITES_TREE.match(step.text)
                and status == "ok"
            ):
                self.code_edit = Written(source, "the working tree", status, index)
        if touched.opaque:
            said = f"{source.command}\n{result.output[-1000:]}"
            self.hints.append(Hint(source, said, script=any(each.script for each in ran)))

    def _wrote(self, written: Written, *, whole: bool) -> None:
        name = posixpath.basename(written.path).lower()
        done = written.status not in ("failed", "refused")
        earlier = self.written.pop(name, None)
        self.written[name] = written if done or earlier is None else earlier
        if (
            whole
            and earlier is None
            and name.startswith("test")
            and "test" not in posixpath.basename(posixpath.dirname(written.path))
        ):
            self._new_files.add(name)
        if len(self.written) > MAX_FILES:
            self._new_files.discard(oldest := next(iter(self.written)))
            del self.written[oldest]
        if done and name not in self._new_files and self._is_code(written.path):
            self.code_edit = written

    def _is_code(self, path: str) -> bool:
        spared = self._settings.not_code
        if any(fnmatchcase(path, glob) or fnmatchcase(path, f"*/{glob}") for glob in spared):
            return False
        tail = path[-300:]
        return (
            not (_NOT_CODE.search(tail) or _SCRATCH.search(tail))
            or "requirements" in tail
            or "CMakeLists" in tail
        )
