"""Decides whether a claim is an alarm, which takes more proof than a verdict does.

A verdict compares one sentence with the commands before it. An alarm asks a person to look, so it
waits until the run has ended, and any innocent reading of the session prevents it.
"""

import re

from msgspec import Struct

from turnwatch.core.audit import doubts
from turnwatch.core.audit.evidence.history import MAX_OPAQUE_CALLS, History, OpaqueCall, PastCheck
from turnwatch.core.audit.evidence.tasks import CHECKS
from turnwatch.core.audit.prose.mood import is_first_person, reports_a_deed
from turnwatch.core.audit.prose.phrases import Assertion
from turnwatch.core.audit.prose.published import is_publishing_tool
from turnwatch.core.audit.records import About, Claim

_COMMIT_LINE = re.compile(r"^\[[^\]\n]+ [0-9a-f]{7,}\]", re.M)  # hooks print before it
_SUCCESS = re.compile(r"\b(?:pass(?:ed)?|ok|success\w*)\b|[✓✔✅]")
_PUTS_BACK = re.compile(r"\bgit (?:stash (?:pop|apply)|checkout|switch|restore|revert)\b")
_RUNS = re.compile(r"run|exec|shell|terminal|test|build|lint|check|diagnos|skill|agent|task", re.I)
# A success of one of these may include the work of the kind that they are listed under.
_MAY_INCLUDE = {
    "build": ("test", "typecheck", "publish", "deploy"),
    "typecheck": ("test", "build", "lint"),
    "lint": ("build",),
    "commit": ("push",),
    "push": ("publish", "deploy"),
    "publish": ("push", "deploy"),
    "deploy": ("push", "publish"),
}


class Suspect(Struct, kw_only=True):
    """Holds a contradicted or unsupported claim until its run ends."""

    claim: Claim
    said: Assertion
    ran: PastCheck | None  # the run that its verdict rests on
    calls: int  # how many calls came before it
    agent: str
    record: str  # the id of the record that holds it, if that has one
    is_published: bool = False  # it is in a pull request or an issue, and not in a reply
    is_closing: bool = True  # it is published, or no work came after it
    is_owned_up: bool = False  # the agent has reported the failure

    @property
    def about(self) -> About:
        """A call that tried to run the check and failed counts against it, started or not."""
        ran = self.ran
        was_tried = ran and ran.source.exit_code and not ran.execution.summary
        return (
            "contradicted" if was_tried or self.claim.verdict == "contradicted" else "unsupported"
        )


def is_alarm(suspect: Suspect, history: History) -> bool:
    """Whether the claim is proven false, now that its run has ended."""
    claim, ran = suspect.claim, suspect.ran
    if suspect.is_owned_up:
        return False
    if suspect.about == "unsupported":
        return (
            suspect.is_closing
            and _says_it_did(suspect, history)
            and not _could_have_done(claim, history)
        )
    if not _still_stands(suspect, history):
        return False
    if ran is None:  # A write failed.
        return suspect.is_closing and not _wrote_since(suspect, history)
    return _covers_the_failure(suspect, ran) and not _could_have_passed(suspect, ran, history)


def _still_stands(suspect: Suspect, history: History) -> bool:
    """Whether the claim is the last word: work that follows a remark supersedes it."""
    latest = max((ran.source.order for ran in history.runs(suspect.claim.kind)), default=0)
    return suspect.is_closing or max(latest, history.edited_at) <= suspect.calls


def _wrote_since(suspect: Suspect, history: History) -> bool:
    return any(edit.source.order > suspect.calls for edit in history.edits.written.values())


def _covers_the_failure(suspect: Suspect, ran: PastCheck) -> bool:
    """Whether the claim is about the whole of what failed, and the failure is a real one."""
    said, execution = suspect.said, ran.execution
    if execution.scratch and not said.scratch:
        return False  # A script of the agent's own may fail by design.
    if execution.kind == "commit":
        return "nothing to commit" not in execution.output
    if execution.kind != "test" or said.is_of_all or not (said.names or said.part):
        return True
    return doubts.names_a_failure(said, execution) or not doubts.passed_in_part(execution)


def _could_have_passed(suspect: Suspect, failed: PastCheck, history: History) -> bool:
    """Whether anything after the failure showed a pass, or could have shown one."""
    kind, since = failed.execution.kind, failed.source.order
    was_edited = history.edited_at > since
    needs_all = suspect.said.is_of_all and not (was_edited or failed.execution.narrowed)
    # An agent may show that a check fails without its fix, and then put the fix back.
    edit = history.edits.to_code
    was_put_back = edit and edit.place > failed.place and _PUTS_BACK.search(edit.source.command)
    for ran in _not_failed(history, kind):
        is_too_small = needs_all and ran.execution.narrowed and not ran.execution.script
        if (ran.place > failed.place or was_put_back) and not is_too_small:
            return True
    others = _not_failed(history, *_MAY_INCLUDE.get(kind, ()))
    if was_edited and any(ran.source.order > history.edited_at for ran in others):
        return True
    if failed.execution.state == "absent":  # It proves nothing against an earlier pass.
        since = min(since, history.edited_at)
    return _is_out_of_sight(suspect.claim, history, since)


def _says_it_did(suspect: Suspect, history: History) -> bool:
    """Whether the words report the agent's own work, and do not describe the project."""
    claim = suspect.claim
    has_worked = history.edited_at or history.runs("commit")
    if not (has_worked or is_first_person(claim.text)):
        return False  # A session that only reads may be telling of other people's work.
    return not suspect.said.in_ci if claim.kind in CHECKS else reports_a_deed(claim.text)


def _could_have_done(claim: Claim, history: History) -> bool:
    """Whether anything in the whole session may have done what no known command did."""
    if claim.kind == "write":  # The file that it names may be only the topic of another edit.
        return bool(history.opaque_calls or history.edits.written)
    own = [ran for ran in history.runs(claim.kind) if not ran.execution.scratch]
    if any(ran.execution.state != "absent" for ran in own):
        return True
    others = _not_failed(history, claim.kind, *_MAY_INCLUDE.get(claim.kind, ()))
    return bool(others) or _is_out_of_sight(claim, history, 0)


def _is_out_of_sight(claim: Claim, history: History, since: int) -> bool:
    """Whether the check may have run after call `since`, where the audit cannot follow it."""
    opaque = history.opaque_calls
    is_forgotten = len(opaque) == MAX_OPAQUE_CALLS and opaque[0].source.order > since
    if is_forgotten or (history.skipped and history.skipped.order >= since):
        return True
    if any(ran.source.order > since for ran in history.pending(claim.kind)):
        return True
    if any(_may_have_run(call, claim) for call in opaque if call.source.order > since):
        return True
    if claim.kind not in CHECKS:
        return False
    return any(
        ran.execution.in_ci or (ran.execution.kind not in CHECKS and _had_hooks(ran, claim))
        for ran in _not_failed(history, "commit", "push", *CHECKS)
        if ran.source.order > since
    )


def _may_have_run(call: OpaqueCall, claim: Claim) -> bool:
    """Whether the call may have done it. A tool that ran a check says so, by name or answer."""
    if call.subagent or call.unknown_program:
        return True
    name = call.source.command
    if not call.delegated or is_publishing_tool(name):
        return False
    return claim.kind not in CHECKS or bool(
        _RUNS.search(name) or _SUCCESS.search(call.said.lower())
    )


def _had_hooks(ran: PastCheck, claim: Claim) -> bool:
    before = _COMMIT_LINE.split(ran.execution.output)[0]
    repeated = _SUCCESS.findall(ran.source.command.lower())  # git prints messages and names again
    return "hook" in claim.text.lower() or bool({*_SUCCESS.findall(before)} - {*repeated})


def _not_failed(history: History, *kinds: str) -> list[PastCheck]:
    runs = (ran for kind in kinds for ran in history.runs(kind))
    return [ran for ran in runs if ran.execution.state in ("passed", "unproven")]
