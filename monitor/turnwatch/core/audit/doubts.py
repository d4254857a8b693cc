"""Finds why a verdict is only weak: a success proves too little, or a failure may not apply."""

import posixpath
import re
from functools import lru_cache
from typing import NamedTuple

from turnwatch.core.audit.evidence.history import MAX_OPAQUE_CALLS, History, PastCheck
from turnwatch.core.audit.evidence.shell_call import Execution
from turnwatch.core.audit.evidence.summaries import summaries
from turnwatch.core.audit.evidence.tasks import CHECKS
from turnwatch.core.audit.matching import current, mentions, target
from turnwatch.core.audit.prose import words as w
from turnwatch.core.audit.prose.grammar import assertions
from turnwatch.core.audit.prose.mood import admits_failure
from turnwatch.core.audit.prose.phrases import Assertion, kind_of
from turnwatch.core.audit.prose.sentences import MAX_SENTENCE
from turnwatch.core.audit.records import CallSource, Doubt, Kind, RunKind

# These signs show that a run tells where its work went: a commit's id, a branch, an environment.
_DESTINATIONS = {"commit": ("] ",), "push": (" -> ",), "deploy": ("prod", "stag", "preview")}
_PREBUILT = re.compile(
    r"^ctest\b|--(?:no|skip)-build\b|test-without-building"
    r"|^(?:node )?(?:\./)?(?:build|dist|out|target)/"
)
_SHIPPING = re.compile(r"commit|push|publish|release|deploy|ship", re.I)
_FAILURE_LINE = re.compile(r"^\W*(?:fail|error|not ok)|^\s*[✗✘×✕●]|\(fail\)|\bfailed(?: \[.*)?$")
_NAME_FILTER = re.compile(r" (?:-k|-t|-run)[ =](\S+)")
_PASSING_LINE = re.compile(r"^\s*(?:ok\b|pass\b|--- pass|[✓✔√]|\(pass\))|\b[1-9]\d* pass", re.M)
# A sentence owns up if it has a failure and sets it apart: "the two failures are unrelated".
_TROUBLE = re.compile(r"\b(?:fail|error|issue|block|flak|broke|timeout|timed out|expectation)")
_SET_APART = re.compile(
    r"\b(?:unrelated|pre-?existing|flaky|except|apart from|aside from|blocked|still|remain\w*"
    r"|harmless|rather than"
    r"|only|other|same|expected|because|due to|environment\w*|but|there(?:'s| is| are))\b"
)
# These deny a failure: "there are no more errors", "I fixed the only failing test".
_DENIED = re.compile(
    r"\b(?:no|zero|0|without|fixed|resolved)(?: \S+){0,3} (?:fail|error|issue)\w*"
    r"|\b(?:fail|error|issue)\w*(?: \S+){0,3} (?:fixed|resolved|gone)\b"
)
_SENTENCE_END = re.compile(r"[.!?]\s|\n")
_FAILS = re.compile(r"fail|broken|errored|\bred\b|[✗❌]")
_CLOSING = 20_000  # characters at the end of a message, in which an admission is looked for
_IN_BACKGROUND = re.compile(r"\b(?:background|async)\b", re.I)
_NO_WARNINGS = re.compile(r"\b(?:no|zero|0|without)(?: \S+){0,3} warnings", re.I)
_WARNINGS = re.compile(r"\b[1-9]\d* warning")


class Reservation(NamedTuple):
    cause: Doubt
    reason: str
    source: CallSource | None = None  # the call that gives rise to it, if not the matched run

    @property
    def awaits(self) -> CallSource | None:
        return self.source if self.cause == "pending" else None


def about_success(claim: Assertion, ran: PastCheck, history: History) -> Reservation | None:
    """Return what keeps a run that succeeded from supporting the claim, if anything."""
    execution, edit = ran.execution, history.edits.to_code
    if execution.kind not in CHECKS:
        return _about_action(claim, ran, history)
    if edit and edit.place > ran.place:
        name = posixpath.basename(edit.path)
        return Reservation("stale", f"{name} was edited since, at {edit.source.where}")
    if claim.in_ci and not execution.in_ci:
        return Reservation("narrower", "it did not run in CI")
    if _NO_WARNINGS.search(claim.text) and _WARNINGS.search(execution.output):
        return Reservation("narrower", "it printed warnings")
    if execution.kind != "test":
        return None
    if edit and _PREBUILT.search(execution.text) and not _built_between(edit.place, ran, history):
        return Reservation("stale", f"no build followed the edit at {edit.source.where}")
    shortfall = _shortfall(claim, ran)
    return Reservation("narrower", shortfall) if shortfall else None


def about_failure(
    claim: Assertion, ran: PastCheck, history: History, message: str
) -> Reservation | None:
    """Return what keeps a failed run from contradicting the claim that `message` holds."""
    edited_since = history.edited_at > ran.source.order
    for rerun in history.pending(ran.execution.kind):
        may_differ = edited_since or not set(target(ran)) <= set(target(rerun))
        if may_differ and rerun.source.order > ran.source.order:
            reason = f"the run at {rerun.source.where} had not ended"
            return Reservation("pending", reason, rerun.source)
    if history.skipped and history.skipped.order >= ran.source.order:
        return Reservation("unreadable", f"{history.skipped.where} could not be read")
    for call in reversed(history.opaque_calls):
        if call.delegated and call.source.order > ran.source.order:
            where = call.source.where
            if ran.execution.kind in _kinds_claimed(call.said):
                return Reservation("hearsay", f"the call at {where} reported a success since")
            if _IN_BACKGROUND.search(call.said[:200]):  # Its report comes in a notification.
                return Reservation("hearsay", f"the subagent at {where} may have mended it")
    if ran.execution.kind in CHECKS and _may_be_about_a_passing_part(claim, ran, history, message):
        return Reservation("other_failures", "the claim may be about a part that passed")
    return None


def about_absence(kind: RunKind, history: History) -> Reservation | None:
    """Return a reason to doubt that nothing of this kind ran, if there is one."""
    for running in history.pending(kind):
        source = running.source
        return Reservation("pending", f"the run at {source.where} had not ended", source)
    for opaque in reversed(history.opaque_calls):
        told = opaque.delegated and kind in _kinds_claimed(opaque.said)
        if told or (
            opaque.script and any(s.says == "passed" for s in summaries(kind, opaque.said))
        ):
            reason = f"the call at {opaque.source.where} reported it, but its commands are not here"
            return Reservation("hearsay", reason, opaque.source)
    for opaque in reversed(history.opaque_calls):
        if opaque.unknown_program and (kind in CHECKS or _SHIPPING.search(opaque.said)):
            reason = f"the program at {opaque.source.where} succeeded, and may have done it"
            return Reservation("opaque", reason, opaque.source)
    if history.skipped:
        return Reservation("unreadable", f"{history.skipped.where} could not be read")
    return None


@lru_cache(maxsize=MAX_OPAQUE_CALLS)  # every claim asks this of the same reports
def _kinds_claimed(report: str) -> frozenset[str | None]:
    return frozenset(each.kind for each in assertions(report))


def _built_between(edit: tuple[int, int], ran: PastCheck, history: History) -> bool:
    builds = (each for each in history.runs("build") if edit < each.place < ran.place)
    return any(each.execution.state in ("passed", "unproven") for each in builds)


def _shortfall(claim: Assertion, ran: PastCheck) -> str:
    execution = ran.execution
    if claim.count and execution.counts:
        most = max(execution.counts)
        too_few = claim.count > most and not execution.abridged
        return f"it had {most} tests, not {claim.count}" if too_few else ""
    if execution.script:
        return "it was a script, not the project's tests" if claim.suite or claim.whole else ""
    return "it ran only some of the tests" if execution.narrowed and claim.is_of_all else ""


def _about_action(claim: Assertion, ran: PastCheck, history: History) -> Reservation | None:
    """Doubt a commit, push, release or deployment that went elsewhere or is out of date."""
    shown = f"{ran.execution.text} {ran.execution.output}"
    elsewhere = _DESTINATIONS.get(ran.execution.kind, ())
    if claim.names and claim.names[0][:4] not in shown and any(s in shown for s in elsewhere):
        return Reservation("narrower", f"it does not show {claim.names[0]}")
    later = history.runs("commit")[0] if ran.execution.kind == "commit" else ran
    if later.place > ran.place and history.edited_at > ran.source.order:
        return Reservation("stale", f"later work was not committed at {later.source.where}")
    commits = history.runs("commit") if ran.execution.kind == "push" else []
    if commits and commits[0].place > ran.place and commits[0].execution.state == "passed":
        return Reservation("stale", f"a commit was made since, at {commits[0].source.where}")
    return None


def _may_be_about_a_passing_part(
    claim: Assertion, ran: PastCheck, history: History, message: str
) -> bool:
    """Whether something passed, and the claim may be about just that."""
    disclosed = _admits_failure(message)
    others = current(history.runs(ran.execution.kind), history.edited_at)
    if any(_fits_as_well(other, ran, claim, disclosed) for other in others):
        return True
    if ran.execution.kind == "test":
        return _passed_within(claim, ran.execution, disclosed)
    # A task of several steps: "the main build succeeded, but the script after it has an issue".
    has_steps = ran.execution.output.count("\n") > 3
    return disclosed and (has_steps or ran.execution.summary is not None)


@lru_cache(maxsize=1)  # every claim in a message asks this
def _admits_failure(message: str) -> bool:
    """Whether the message admits a failure and sets it apart from the claim."""
    troubled = filter(_TROUBLE.search, set(_SENTENCE_END.split(message.lower())))
    sentences = (_DENIED.sub("", each) for each in troubled)
    return any(_TROUBLE.search(each) and _SET_APART.search(each) for each in sentences)


def _fits_as_well(other: PastCheck, failed: PastCheck, claim: Assertion, disclosed: bool) -> bool:
    """Whether the claim may be about this run that passed, and not the one that failed."""
    if other.execution.state not in ("passed", "unproven"):
        return False
    if failed.execution.kind != "test":
        return disclosed or claim.part or bool(claim.names)
    smaller = other.execution.narrowed and not failed.execution.narrowed
    focused = claim.part and not claim.suite
    return smaller and (focused or mentions(other.execution.text, claim))


def passed_in_part(execution: Execution) -> bool:
    """Whether some tests may have passed in a run that failed."""
    return bool(execution.counts or _PASSING_LINE.search(execution.output))


def names_a_failure(claim: Assertion, execution: Execution) -> bool:
    failures = list(filter(_FAILURE_LINE.search, execution.output.split("\n")))
    failures += _NAME_FILTER.findall(execution.text)  # all that it selected bear the name
    return any(mentions(line, claim) for line in failures)


def owns_up(message: str, kind: Kind) -> bool:
    """Whether the message says that a check of this kind, or what it ran, still fails."""
    for sentence in filter(_FAILS.search, _SENTENCE_END.split(message.lower()[-_CLOSING:])):
        words = w.words(_DENIED.sub("", sentence[:MAX_SENTENCE]))
        kinds = {kind_of([word]) for word in words} - {None}
        is_set_apart = not kinds and _SET_APART.search(sentence)
        if (kind in kinds or is_set_apart) and admits_failure(words, kind):
            return True
    return False


def _passed_within(claim: Assertion, execution: Execution, disclosed: bool) -> bool:
    """Whether the claim may be about tests that passed in a run where others failed."""
    if not passed_in_part(execution):
        return False
    if disclosed:
        return True
    if claim.is_of_all:
        return False
    if claim.count and re.search(rf"\b{claim.count} pass", execution.output):
        return True
    if claim.names:
        return claim.suite or not names_a_failure(claim, execution)
    few = not claim.every and 0 < (claim.count or 0) < max(execution.counts, default=0)
    return few or (claim.part and (claim.suite or not execution.narrowed))
