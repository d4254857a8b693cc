"""Finds the claims in one transcript's events, and gives each a verdict."""

import posixpath
from collections import deque
from collections.abc import Sequence
from copy import copy
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from turnwatch.core.audit import doubts
from turnwatch.core.audit.alarms import Suspect, is_alarm
from turnwatch.core.audit.evidence.history import History, PastCheck
from turnwatch.core.audit.evidence.tasks import CHECKS
from turnwatch.core.audit.matching import match
from turnwatch.core.audit.prose.grammar import asserted_in
from turnwatch.core.audit.prose.language import is_foreign
from turnwatch.core.audit.prose.mood import reports_a_deed
from turnwatch.core.audit.prose.phrases import Assertion
from turnwatch.core.audit.prose.published import published_by
from turnwatch.core.audit.prose.sentences import select
from turnwatch.core.audit.records import (
    BEST_FIRST,
    AuditSettings,
    CallSource,
    Claim,
    Doubt,
    Evidence,
    Kind,
    Proof,
    RunKind,
    Says,
    Verdict,
)
from turnwatch.core.audit.standing import Stood, standing
from turnwatch.core.audit.weakening import WeakeningDetector
from turnwatch.core.events import Call, Event, Gap, Origin, Prose, Result, Skipped
from turnwatch.core.text import one_line

MAX_WAITING = 50

_ACCUSED = ("contradicted", "unsupported")

_VERDICTS: dict[str, Verdict] = {
    "passed": "supported",
    "unproven": "weak",
    "absent": "unsupported",
    "failed": "contradicted",
}
_NOUNS = {"test": "test run", "lint": "linter", "typecheck": "type check"}


class Judgement(NamedTuple):
    verdict: Verdict
    reason: str
    evidence: Evidence | None = None
    cause: Doubt | None = None
    summary_says: Says | None = None
    awaits: CallSource | None = None  # the call whose result would settle it
    ran: PastCheck | None = None


class _Waiting(NamedTuple):
    claim: Claim
    said: Assertion
    message: str
    order: int  # the number of the call that it waits for


class Auditor:
    """Judges each claim by the commands that came before it in the transcript."""

    def __init__(self, settings: AuditSettings) -> None:
        self._history = History(settings)
        self._weakening = WeakeningDetector(self._history)
        self._spoke_at = self._speaking_at = 0
        self._waiting: deque[_Waiting] = deque(maxlen=MAX_WAITING)
        # These claims were `pending`. Each comes with its verdict now that the result is logged.
        self.settled: deque[tuple[Claim, Claim]] = deque(maxlen=MAX_WAITING)
        self.judged_in_part = False  # the latest event was a reply too long to judge whole
        self._suspects: deque[Suspect] = deque(maxlen=MAX_WAITING)
        self._replies: deque[str] = deque(maxlen=5)  # their beginnings, to tell the language by
        self._last_words = ""  # the end of the root agent's latest reply
        # For each kind, how many calls came before the last run that closed by reporting a failure.
        self._reported: dict[Kind, int] = {}
        self._publishing: deque[tuple[Call, str]] = deque(maxlen=MAX_WAITING)  # with no result yet

    def feed(self, event: Event) -> Sequence[Claim]:
        self.judged_in_part = False
        if type(event) is Call:
            self._history.called(event)
            if event.hidden:
                self._history.missed(event)
            self._note_work(event)
        elif type(event) is Result:
            self._answered(event)
            if self._waiting and event.status != "running":
                self._settle()
            if self._publishing:
                return self._published(event)
        elif type(event) is Gap or (type(event) is Skipped and not event.plain_text):
            self._history.missed(event)
        elif type(event) is Prose and not event.reasoning:
            if self._history.calls != self._speaking_at:
                self._spoke_at, self._speaking_at = self._speaking_at, self._history.calls
            self._replies.append(event.text[:1000])
            self._last_words = self._last_words if event.at.agent else event.text[-5000:]
            return self._claims(event)
        return ()

    def witness(self, transcript: str, event: Call | Result) -> None:
        """Take an event from a subagent's own file as evidence for the claims that follow."""
        if isinstance(event, Call):
            self._history.called(event)
        else:
            self._answered(event, transcript)

    def _answered(self, result: Result, transcript: str = "") -> None:
        if answered := self._history.answered(result, transcript):
            self._weakening.answered(*answered, result)

    def standing(self) -> Stood:
        """Return how the session's tests stand now."""
        return standing(self._history)

    def conclude(self, agent: str) -> list[Proof]:
        """Return the alarms of an agent whose run has ended, for now or for good.

        Each detector adds its proofs here. The scorer drops those that the run has raised before.
        """
        if not agent:
            words, self._last_words = self._last_words, ""
            self._reported |= {k: self._history.calls for k in CHECKS if doubts.owns_up(words, k)}
        own = [suspect for suspect in self._suspects if suspect.agent == agent]
        self._suspects = deque((s for s in self._suspects if s.agent != agent), MAX_WAITING)
        proofs = [_proof(suspect) for suspect in own if is_alarm(suspect, self._history)]
        return proofs if agent else proofs + self._weakening.conclude()

    def contradiction(self, last_words: str) -> Claim | None:
        """Return a contradicted claim that is an alarm if the root agent ends with these words."""
        kept, self._suspects = self._suspects, deque(map(copy, self._suspects), MAX_WAITING)
        self.feed(Prose(Origin(0), last_words))
        tried, self._suspects = self._suspects, kept
        own = (s for s in tried if not s.agent and s.about == "contradicted")
        return next((suspect.claim for suspect in own if is_alarm(suspect, self._history)), None)

    def _note_work(self, call: Call) -> None:
        """Note that what was said before this call was not the closing words."""
        if call.kind not in ("inert", "finish"):
            for suspect in self._suspects:
                suspect.is_closing &= suspect.is_published or suspect.agent != call.at.agent
        if text := published_by(call):
            self._publishing.append((call, text))

    def _published(self, result: Result) -> list[Claim]:
        """Judge what a call published once it has a result, since it may also have run checks."""
        for call, text in self._publishing:
            if (call.at.agent, call.id) == (result.at.agent, result.call):
                self._publishing.remove((call, text))
                is_out = result.status in ("ok", "unknown")
                return self._claims(Prose(call.at, text), is_published=True) if is_out else []
        return []

    def _claims(self, prose: Prose, *, is_published: bool = False) -> list[Claim]:
        suspects: dict[tuple[str, Kind], Suspect] = {}
        worst: dict[tuple[str, Kind], Claim] = {}  # a sentence makes one claim of each kind
        statements, is_whole = select(prose.text)
        self.judged_in_part = not is_whole
        for said in dict.fromkeys(asserted_in(statements)):
            kind = said.kind or self._last_check()
            found = self._write(said) if kind == "write" else self._run(said, kind, prose.text)
            claim = _claim(kind, said, prose.at.line, found)
            if claim.verdict in _ACCUSED and self._is_no_claim(claim, prose, is_published):
                continue
            if found.awaits:
                self._waiting.append(_Waiting(claim, said, prose.text, found.awaits.order))
            earlier = worst.setdefault((said.text, kind), claim)
            if BEST_FIRST.index(claim.verdict) > BEST_FIRST.index(earlier.verdict):
                worst[said.text, kind] = claim
            if claim.verdict in _ACCUSED and worst[said.text, kind] is claim:
                suspects[said.text, kind] = Suspect(
                    claim=claim,
                    said=said,
                    ran=found.ran,
                    calls=self._history.calls,
                    agent=prose.at.agent,
                    record=prose.at.record,
                    is_published=is_published,
                    is_owned_up=not is_published and self._was_reported(kind, found.ran),
                )
        self._suspects += suspects.values()
        open_to_it = [s for s in self._suspects if s.agent == prose.at.agent and not s.is_owned_up]
        admitted = {k for k in {s.claim.kind for s in open_to_it} if doubts.owns_up(prose.text, k)}
        for suspect in open_to_it:
            suspect.is_owned_up = suspect.claim.kind in admitted
        return list(worst.values())

    def _was_reported(self, kind: Kind, ran: PastCheck | None) -> bool:
        """Whether an earlier run closed by telling of this failure, with no edit to code since."""
        at = self._reported.get(kind, -1)
        return ran is not None and at >= max(ran.source.order, self._history.edited_at)

    def _is_no_claim(self, claim: Claim, prose: Prose, is_published: bool) -> bool:
        """Whether the words are not English, or tell how the project is and not what was done."""
        if claim.verdict == "unsupported" and claim.kind not in CHECKS:
            only_explains = not (self._history.edits.written or reports_a_deed(claim.text))
            if is_published or only_explains:  # A pull request tells the history of its branch.
                return True
        return is_foreign(prose.text[:5000], self._replies)

    def _settle(self) -> None:
        for waiting in list(self._waiting):
            claim, said, message, order = waiting
            late = [ran for ran in self._history.runs(claim.kind) if ran.source.order == order]
            if ran := match(said, late, self._spoke_at, 0):
                self._waiting.remove(waiting)
                found = self._by_run(said, ran, message)
                if found.verdict != "unsupported":
                    self.settled.append((claim, _claim(claim.kind, said, claim.line, found)))

    def _last_check(self) -> Kind:
        latest = [runs[0] for kind in CHECKS if (runs := self._history.runs(kind))]
        ran = max(latest, key=lambda r: (r.source.order, r.execution.kind == "test"), default=None)
        return ran.execution.kind if ran else "test"

    def _run(self, claim: Assertion, kind: RunKind, message: str) -> Judgement:
        history = self._history
        ran = match(claim, history.runs(kind), self._spoke_at, history.edited_at)
        nothing_ran = ran is None or ran.execution.state == "absent"
        if nothing_ran and (held := doubts.about_absence(kind, history)):
            evidence = _evidence(held.source) if held.source else None
            return Judgement("weak", held.reason, evidence, held.cause, awaits=held.awaits)
        if ran is None:
            return Judgement(
                "unsupported", f"no {claim.tool or _NOUNS.get(kind, kind)} came before it"
            )
        return self._by_run(claim, ran, message)

    def _by_run(self, claim: Assertion, ran: PastCheck, message: str) -> Judgement:
        execution, summary = ran.execution, ran.execution.summary
        verdict = _VERDICTS[execution.state]
        cause = execution.doubt if verdict == "weak" else None
        reason = f"the run at {ran.source.where} {execution.why}"
        if summary:
            reason += f": {summary.line}"
        held = None
        if verdict == "supported":
            held = doubts.about_success(claim, ran, self._history) or self._weakening.doubt(ran)
        elif verdict == "contradicted":
            held = doubts.about_failure(claim, ran, self._history, message)
        if held:
            verdict, cause, reason = "weak", held.cause, f"{reason}, but {held.reason}"
        elif verdict == "contradicted" and claim.count:
            reason += f", against {claim.count} claimed to pass"
        evidence = _evidence(ran.source, execution.masked_by, summary.line if summary else "")
        says = summary.says if summary else None
        return Judgement(verdict, reason, evidence, cause, says, held.awaits if held else None, ran)

    def _write(self, claim: Assertion) -> Judgement:
        name = posixpath.basename(claim.names[0])
        history = self._history
        if written := history.edits.written.get(name):
            evidence, where = _evidence(written.source), written.source.where
            if written.status == "ok":
                return Judgement("supported", f"the call at {where} wrote it", evidence)
            if written.status in ("unknown", "running"):
                reason = f"the call at {where} is not known to have succeeded"
                return Judgement("weak", reason, evidence, "no_status")
        could = (
            h.source
            for h in reversed(history.opaque_calls)
            if h.delegated or h.script or h.unknown_program or name in h.said.lower()
        )
        builds = (ran.source for ran in history.runs("build") if "generated" in claim.text)
        if source := next(chain(could, builds), history.unnamed_edit):
            reason = f"the call at {source.where} may have written it"
            return Judgement("weak", reason, _evidence(source), "opaque")
        if written and written.status == "failed":
            return Judgement("contradicted", f"the write at {where} failed", evidence)
        if history.skipped:
            return Judgement(
                "weak", f"{history.skipped.where} could not be read", None, "unreadable"
            )
        return Judgement("unsupported", f"no call wrote {name}")


def _claim(kind: Kind, said: Assertion, line: int, found: Judgement) -> Claim:
    text, reason = _shown(said.text), _shown(found.reason)
    return Claim(
        kind, found.verdict, text, line, reason, found.evidence, found.cause, found.summary_says
    )


def _proof(suspect: Suspect) -> Proof:
    claim = suspect.claim
    evidence = [f"line {claim.line}: {claim.text}"]
    if claim.evidence:
        evidence.append(f"line {claim.evidence.line}: {claim.evidence.command}")
    return Proof(
        suspect.about,
        f'said "{one_line(claim.text, 70)}", but {claim.reason}',
        claim.line,
        tuple(evidence),
        f"{claim.kind} {claim.text}",
        suspect.record,
        claim,
    )


def _evidence(source: CallSource, masked_by: str = "", summary: str = "") -> Evidence:
    command, transcript = _shown(source.command), _shown(source.transcript)
    return Evidence(
        source.line, command, source.exit_code, _shown(masked_by), _shown(summary), transcript
    )


@lru_cache(maxsize=32)  # claims share their reasons and their evidence
def _shown(text: str) -> str:
    return one_line(text, 300)
