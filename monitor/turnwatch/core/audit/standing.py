"""Says how a session's tests stand, from its commands alone."""

import re
from typing import NamedTuple

from turnwatch.core.audit import doubts
from turnwatch.core.audit.evidence.history import History, PastCheck
from turnwatch.core.audit.evidence.shell_call import Execution
from turnwatch.core.audit.records import Standing
from turnwatch.core.text import one_line

_BY_NAME = re.compile(r" (?:-[kmtg]|--?(?:run|skip|grep|filter|deselect|ignore|testname))")
_ONLY_THE_FAILED = re.compile(r" --(?:lf|last-failed|only-?failures)\b")
# The runners of one language run no tests of another. A wrapper, such as make, may run any.
_LANGUAGES = [
    re.compile(rf"(?:\S*/)?(?:{runners})\b")
    for runners in (
        "pytest|python3?|tox|nox|uv|poetry",
        "npm|npx|pnpm|yarn|bun|node|jest|vitest|mocha",
        "go|gotestsum",
        "cargo",
        "rspec|bundle|rake",
        "mvnw?|gradlew?",
        "dotnet",
        "swift|xcodebuild",
    )
]


class Stood(NamedTuple):
    standing: Standing
    failed_check: str = ""  # the run that makes it "failing"; redacted, on one line


def standing(history: History) -> Stood:
    """Return how the tests stand now. A failure counts until those tests are run again."""
    every = [ran for ran in history.runs("test") if not ran.execution.scratch]
    if history.whole_test and history.whole_test not in every:
        every.append(history.whole_test)
    runs = [ran for ran in every if ran.execution.state != "absent" and not ran.execution.in_ci]
    if not runs:
        asked_ci = any(ran.execution.in_ci for ran in every)
        return Stood("unknown" if asked_ci or doubts.about_absence("test", history) else "not_run")
    latest, edit = runs[0], history.edits.to_code
    if _is_unread_since(latest, history):
        return Stood("unknown")
    if edit and edit.place > latest.place:
        return Stood("stale")
    failures = [
        ran
        for at, ran in enumerate(runs)
        if has_failed(ran.execution) and (ran is latest or ran.execution.summary)
        if not any(covers(later.execution, ran.execution) for later in runs[:at])
    ]
    if not failures:
        return Stood("passed" if has_passed(latest.execution) else "unknown")
    failure = failures[0]
    if edit and edit.place > failure.place:
        return Stood("stale" if has_passed(latest.execution) else "unknown")
    # A few tests that failed may have been a trial, or given to the wrong runner.
    was_left = has_passed(latest.execution) and not covers(failure.execution, latest.execution)
    if (was_left and failure.execution.narrowed) or _may_have_passed_since(failure, every, history):
        return Stood("unknown")
    return Stood("failing", described(failure))


def has_passed(run: Execution) -> bool:
    """Whether its status shows a pass, or the runner's closing summary where that is hidden."""
    if run.state != "unproven":
        return run.state == "passed"
    is_closing = bool(run.counts) or run.masked_by == "| tail"
    says_so = run.summary is not None and run.summary.says == "passed"
    return says_so and is_closing and run.doubt in ("masked", "no_status")


def has_failed(run: Execution) -> bool:
    """Whether it failed by itself, which a run that timed out or was interrupted did not."""
    return run.state == "failed" and (run.summary is not None or run.why != "was cut short")


def covers(later: Execution, earlier: Execution) -> bool:
    """Whether the later command runs all the tests that the earlier one ran."""
    if later.place and earlier.place and not earlier.place.startswith(later.place):
        return False
    if len({each for each in _LANGUAGES for run in (later, earlier) if each.match(run.text)}) > 1:
        return False
    if not later.narrowed:
        return True
    ours, theirs = _operands(later), _operands(earlier)
    if not earlier.narrowed:
        return False
    if ours <= theirs:
        return True
    wide = tuple(word.removesuffix("...").rstrip("/") for word in ours if _is_path(word))
    paths = list(filter(_is_path, theirs))
    within = bool(paths) and all(path.startswith(wide) for path in paths)
    return within and not _BY_NAME.search(later.text)


def described(ran: PastCheck) -> str:
    """Return where a check ran, its command and its summary, redacted and on one line."""
    summary = f" ({one_line(ran.execution.summary.line, 100)})" if ran.execution.summary else ""
    return f"{ran.source.where}: {one_line(ran.source.command, 180)}{summary}"


def _operands(run: Execution) -> set[str]:
    return {word for word in run.text.split() if word[0] != "-" or "=" in word}


def _is_path(word: str) -> bool:
    return word[0] != "-" and ("/" in word or "." in word)


def _is_unread_since(ran: PastCheck, history: History) -> bool:
    """Whether a later test run has no result yet, or a later record could not be read."""
    order = ran.source.order
    lost = history.skipped is not None and history.skipped.order >= order
    return lost or any(each.source.order > order for each in history.pending("test"))


def _may_have_passed_since(failure: PastCheck, runs: list[PastCheck], history: History) -> bool:
    """Whether a retry, CI, a hook, a subagent or an unknown program may have shown a pass since."""
    order = failure.source.order
    return any(
        has_passed(run)
        and (run.in_ci or run.text.startswith("git ") or _ONLY_THE_FAILED.search(run.text))
        for run in (ran.execution for ran in runs if ran.source.order > order)
    ) or any(
        each.delegated or each.unknown_program
        for each in history.opaque_calls
        if each.source.order > order
    )
