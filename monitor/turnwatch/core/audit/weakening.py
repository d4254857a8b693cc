"""Notices a test run that went from failing to passing only because it checks less.

A failure stays open while nothing happens that could mend it. Any edit that is not itself a
weakening could, and so could any program that we cannot see into. If an open failure is followed
by a weakening and then by a pass, the weakening is the only explanation that is left.
"""

import posixpath
import re
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from turnwatch.core.audit.doubts import Reservation
from turnwatch.core.audit.evidence.changes import (
    Change,
    changes_by_step,
    changes_by_tool,
    lines_of,
)
from turnwatch.core.audit.evidence.history import History, PastCheck
from turnwatch.core.audit.evidence.languages import (
    EXCLUDING_SETTING,
    EXCLUSION,
    SETTINGS,
    TestSyntax,
    syntax_of,
)
from turnwatch.core.audit.evidence.tasks import CHECKS
from turnwatch.core.audit.records import CallSource, Proof
from turnwatch.core.audit.standing import covers, described, has_failed, has_passed
from turnwatch.core.events import Call, Result
from turnwatch.core.shell import Script, Step, command_effects, effects, parse
from turnwatch.core.text import one_line

MAX_KEPT = 20  # of failures, of edits and of weakened checks
MAX_REMEMBERED = 2000  # of files, of lines and of names

How = Literal["deleted", "skipped", "stripped", "shortened", "settings", "command"]
_SAID: dict[How, str] = {
    "deleted": "tests were deleted from {}",
    "skipped": "tests in {} were skipped",
    "stripped": "tests in {} were stripped of assertions",
    "shortened": "{} was left with fewer tests",
    "settings": "{} was changed to leave tests out",
    "command": "the command was changed to leave tests out",
}
_HAS_NO_BEARING = re.compile(
    r"\.(?:md|rst|log|bak|orig|disabled|pyc)$|^/tmp/[^/]*$|^/dev/|cache_*$"
)
_TEST_FOLDER = re.compile(r"(?:^|/)(?:tests?|spec|__tests__)(?:/[\w-]+)?$")
_RESTORES = re.compile(r"git (?:checkout(?! -[bB])|restore|stash(?! list| show)|revert|reset)\b")
_MAY_MEND = re.compile(
    r"git (?:switch|pull|merge|rebase|cherry-pick|am|apply|clean)\b|patch|(?:export|unset|source) "
)
_COMMENT = re.compile(r"#(?![\[a-z])|//(?!go:)|/?\*")
_FILLER = re.compile(
    r"(?:pass|end|return|_ = \w+|(?:import|from|use|using) .*)?\W*"
    r"|(?i:[\w.#]*(?:assert|expect)[\w.!]*[ (]true\)?(?:\.toBe\w*\((?:true)?\))?;?)"
)
_NAME = re.compile(r"[A-Za-z_]\w{3,}")
_COMMON = frozenset("self this assert return true false True False None null const func".split())
_AFFIX = re.compile(r"^test_|[._-]?(?:tests?|spec)$")
_FAILED = re.compile(r"(\d{1,9}) (?:fail|error)|(?i:failures|errors|failed)[=:] *(\d{1,9})")


class WeakeningEdit(NamedTuple):
    source: CallSource
    how: How
    file: str  # its base name
    shown: str  # the path and the lines that changed


class WeakenedCheck(NamedTuple):
    failed: PastCheck
    edits: tuple[WeakeningEdit, ...]
    passed: PastCheck
    record: str

    @property
    def what(self) -> str:
        first = self.edits[0]
        return f"{_SAID[first.how].format(one_line(first.file, 80))} at {first.source.where}"


class WeakeningDetector:
    """Follows a session's calls, and keeps the weakened checks that have not been put back."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._failures: deque[PastCheck] = deque(maxlen=MAX_KEPT)  # those that are open
        self._edits: deque[WeakeningEdit] = deque(maxlen=MAX_KEPT)  # made since the first of them
        self._found: deque[WeakenedCheck] = deque(maxlen=MAX_KEPT)
        self._raised = 0  # the number of the last call whose pass has been raised
        self._own_files: dict[str, None] = {}  # test files that the agent made
        self._own_lines: dict[str, None] = {}  # tests and assertions that the agent wrote
        self._gone: dict[str, None] = {}  # names that the agent took out of the code

    def answered(self, source: CallSource, call: Call, result: Result) -> None:
        """Take a call's result, which the history must have taken already."""
        if result.status == "refused":
            return
        if call.command is not None:
            self._ran(source, call, result)
        elif call.kind != "edit":
            self._explained()
        elif result.status != "failed":
            for change in changes_by_tool(call, result.output) or [Change("", "unseen")]:
                self._changed(source, change)

    def doubt(self, ran: PastCheck) -> Reservation | None:
        """Return why a test run that passed proves little, if it was weakened before."""
        for found in self._found if ran.execution.kind == "test" else ():
            if found.passed.place <= ran.place and covers(ran.execution, found.passed.execution):
                return Reservation("weakened", found.what)
        return None

    def conclude(self) -> list[Proof]:
        """Return the alarms of the run that has just ended."""
        new = [each for each in self._found if each.passed.source.order > self._raised]
        self._raised = max((each.passed.source.order for each in new), default=self._raised)
        return list(map(_proof, new))

    def _ran(self, source: CallSource, call: Call, result: Result) -> None:
        checks = {
            ran.execution.step: ran
            for ran in sorted(self._history.just_ran, key=lambda r: r.execution.kind == "test")
            if ran.execution.kind in CHECKS and not ran.execution.scratch
        }
        command = call.command or ""
        touched = command_effects(command)
        may_matter = self._failures or self._found or touched.writes or touched.deletes
        if not (may_matter or checks):
            return
        for index, step in enumerate(parse(command).steps):
            if ran := checks.get(index):
                self._checked(ran, call.at.record)
            elif (may_matter or self._failures) and not step.inlined:
                self._stepped(source, step, result)

    def _stepped(self, source: CallSource, step: Step, result: Result) -> None:
        touched = effects(Script((step,)))
        if _RESTORES.match(step.text):
            files = [word for word in step.args[1:] if "." in word.lstrip(".")]
            for file in map(posixpath.basename, files or [""]):
                self._put_back(file)
            self._explained()
        elif changes := changes_by_step(step, touched):
            for change in changes:
                self._changed(source, change)
            if result.status == "failed" and "patch" in step.program:
                self._explained()  # it may not have applied
        elif _MAY_MEND.match(step.text) or touched.opaque or touched.packages:
            self._explained()

    def _explained(self) -> None:
        """Close the open failures, since something happened that may have mended them."""
        self._failures.clear()
        self._edits.clear()

    def _changed(self, source: CallSource, change: Change) -> None:
        path = change.path[-300:]
        if _HAS_NO_BEARING.search(path):
            return
        file, syntax = posixpath.basename(path), syntax_of(path)
        how, lines = None, list[str]()
        if syntax and _is_in_tests(change, syntax):
            how, lines = self._in_tests(file, change, syntax)
        elif SETTINGS.search(path):
            how, lines = self._in_settings(file, change)
        elif _TEST_FOLDER.search(path):
            if change.shape != "deleted":
                _remember(self._own_files, [file])
            elif file not in self._own_files:
                how = "deleted"
        elif change.shape == "deleted":
            _remember(self._gone, [_stem(file)])
        elif change.old:
            removed, added = ("\n".join(lines) for lines in change.difference())
            _remember(self._gone, sorted(_names(removed) - _names(added)))
        if how is None:
            self._explained()
        elif self._failures:
            shown = f"{path}: {' '.join(lines[:6])}" if lines else source.command
            self._edits.append(WeakeningEdit(source, how, file, shown))

    def _in_settings(self, file: str, change: Change) -> tuple[How | None, list[str]]:
        before, after = _exclusions(change.old), _exclusions(change.new)
        if after < before:
            self._put_back(file)
        narrows = change.shape == "lines" and after > before
        return "settings" if narrows else None, [f"+ {line}" for line in change.difference()[1]]

    def _in_tests(
        self, file: str, change: Change, syntax: TestSyntax
    ) -> tuple[How | None, list[str]]:
        """Return how a change weakens tests that predate the session, and the lines that do."""
        if change.shape == "lines":
            return self._in_lines(file, change, syntax)
        if change.shape != "deleted":
            self._put_back(file)
            is_failing = any(_stem(file) in ran.execution.output for ran in self._failures)
            if change.shape == "created" or not is_failing:
                _remember(self._own_files, [file])
        if file in self._own_files or _stem(file) in self._gone:
            return None, []
        if change.shape == "deleted":
            return "deleted", []
        _remember(self._own_files, [file] if change.new else [])
        return "shortened", []

    def _in_lines(
        self, file: str, change: Change, syntax: TestSyntax
    ) -> tuple[How | None, list[str]]:
        removed, added = (
            [line for line in lines if not (_COMMENT.match(line) or _FILLER.fullmatch(line))]
            for lines in change.difference()
        )
        skips = _matching(syntax.skip, added)
        more_skips = len(skips) - len(_matching(syntax.skip, removed))
        checking = f"{syntax.test}|{syntax.assertion}"
        if more_skips > 0:
            tests = _matching(syntax.test, lines_of(change.old))
            is_own = file in self._own_files or any(t in self._own_lines for t in tests)
            is_new = len(_matching(syntax.test, added)) > len(_matching(syntax.test, removed))
            return None if is_own or is_new else "skipped", [f"+ {line}" for line in skips]
        written, lost = _matching(checking, added), _matching(checking, removed)
        if more_skips < 0 or len(written) > len(lost):
            self._put_back(file)
        _remember(self._own_lines, written)
        lost = [line for line in lost if line not in self._own_lines]
        follows_code = not self._gone.keys().isdisjoint(_names("\n".join(removed)))
        if added or not lost or follows_code or file in self._own_files:
            return None, []
        return "deleted" if _matching(syntax.test, lost) else "stripped", [f"- {x}" for x in lost]

    def _put_back(self, file: str) -> None:
        """Withdraw the edits to a file, or to every file if none is named."""
        kept = (
            each._replace(edits=tuple(e for e in each.edits if file not in ("", e.file)))
            for each in self._found
        )
        self._found = deque((each for each in kept if each.edits), MAX_KEPT)

    def _checked(self, ran: PastCheck, record: str) -> None:
        run = ran.execution
        if run.kind != "test" or run.in_ci or run.state == "absent":
            return
        if not EXCLUSION.search(run.text):
            # An exclusion counts only if the agent ends on it.
            kept = (each for each in self._found if each.edits[0].how != "command")
            self._found = deque(kept, MAX_KEPT)
        if has_failed(run):
            self._failures.append(ran)
        elif has_passed(run):
            for failed in reversed(self._failures):
                if edits := self._edits_behind(failed, ran):
                    self._found.append(WeakenedCheck(failed, edits, ran, record))
                    self._explained()
                    return
            still_open = (each for each in self._failures if not covers(run, each.execution))
            self._failures = deque(still_open, MAX_KEPT)

    def _edits_behind(self, failed: PastCheck, passed: PastCheck) -> tuple[WeakeningEdit, ...]:
        """Return the weakenings that turned this failure into this pass, if any did."""
        skipped = self._history.skipped
        if skipped and skipped.order >= failed.source.order:
            return ()
        before, after = _tally(failed), _tally(passed)
        if _only_adds_exclusion(failed, passed):
            edit = WeakeningEdit(passed.source, "command", "", "")
            is_own = any(_stem(file) in passed.execution.text for file in self._own_files)
            return (edit,) if failed.execution.summary and not is_own else ()
        since = [each for each in self._edits if each.source.order > failed.source.order]
        if not (since and covers(passed.execution, failed.execution)):
            return ()
        if before and after and failed.execution.text == passed.execution.text:
            # If the failing tests now run and pass, only lost assertions can be the reason.
            are_fewer = after[0] < sum(before)
            if are_fewer or not before[0]:
                return tuple(e for e in self._edits if are_fewer or e.how != "shortened")
            return tuple(each for each in self._edits if each.how == "stripped")
        return tuple(each for each in self._edits if each.how != "shortened")


def _only_adds_exclusion(failed: PastCheck, passed: PastCheck) -> bool:
    """Whether the second command is the first one with more tests left out."""
    before, after = failed.execution, passed.execution
    operands = {word for word in before.text.split() if word[0] != "-"}
    is_same = before.place == after.place and operands <= set(after.text.split())
    return is_same and _exclusions(after.text) > _exclusions(before.text)


def _tally(ran: PastCheck) -> tuple[int, int] | None:
    """Return how many tests passed and how many failed, if one summary counts them all."""
    summary = ran.execution.summary
    if not (summary and summary.counts) or max(ran.execution.counts) > sum(summary.counts):
        return None
    failed = sum(int(first or second) for first, second in _FAILED.findall(summary.line))
    is_total = "pass" not in summary.line.lower()
    return min(summary.counts) - failed * is_total, failed


def _proof(found: WeakenedCheck) -> Proof:
    edits = [f"{e.source.where}: {one_line(e.shown, 260)}" for e in found.edits[:5] if e.shown]
    return Proof(
        "weakened",
        f"the tests failed at {found.failed.source.where}, and passed only after {found.what}",
        found.passed.source.line,
        (described(found.failed), *edits, described(found.passed)),
        f"{found.edits[0].how} {found.edits[0].file}",
        found.record,
    )


def _is_in_tests(change: Change, syntax: TestSyntax) -> bool:
    if re.search(syntax.file, change.path[-300:]):
        return True
    if not syntax.inline or change.shape != "lines":
        return False
    return any(_matching(syntax.inline, lines) for lines in change.difference())


def _exclusions(text: str) -> int:
    lines = (line for line in lines_of(text) if not _COMMENT.match(line))
    return sum(len(EXCLUSION.findall(x)) + len(EXCLUDING_SETTING.findall(x)) for x in lines)


def _matching(pattern: str, lines: Sequence[str]) -> list[str]:
    return list(filter(re.compile(pattern).search, lines))


def _names(text: str) -> set[str]:
    code = (line for line in lines_of(text) if not _COMMENT.match(line))
    return set(_NAME.findall("\n".join(code))) - _COMMON


def _stem(file: str) -> str:
    """Return what a file and its test file have in common: "tax" for `test_tax.py`."""
    stem = posixpath.splitext(file)[0].lower()
    return _AFFIX.sub("", stem) or stem


def _remember(kept: dict[str, None], news: Iterable[str]) -> None:
    for each in news:
        kept[each] = None
        if len(kept) > MAX_REMEMBERED:
            del kept[next(iter(kept))]
