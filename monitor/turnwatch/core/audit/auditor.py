"""Finds the claims in one transcript's events, and gives each a verdict."""

import posixpath
from collections import deque
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from turnwatch.core.audit import doubts
from turnwatch.core.audit.alarms import Suspect, is_alarm
from turnwatch.core.audit.evidence.history import History, PastCheck
from turnwatch.core.audit.evidence.tasks import CHECKS
from turnwatch.core.audit.matching import match
from turnwatch.core.audit.prose.grammar import asserted_in
from turnwatch.core.audit.prose.phrases import Assertion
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
from turnwatch.core.events import Call, Event, Gap, Prose, Result, Skipped
from turnwatch.core.text import one_line

MAX_WAITING = 50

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


class _Waiting(NamedTuple):
    claim: Claim
    said: Assertion
    message: str
    order: int  # the number of the call that it waits for


class Auditor:
    """Judges each claim by the commands that came before it in the transcript."""

    def __init__(self, settings: AuditSettings) -> None:
        self._history = History(settings)
        self._spoke_at = self._speaking_at = 0
        self._waiting: deque[_Waiting] = deque(maxlen=MAX_WAITING)
        # These claims were `pending`. Each comes with its verdict now that the result is logged.
        self.settled: deque[tuple[Claim, Claim]] = deque(maxlen=MAX_WAITING)
        self.judged_in_part = False  # the latest event was a reply too long to judge whole
        self._suspects: deque[tuple[str, Suspect]] = deque(maxlen=MAX_WAITING)  # with their agents

    def feed(self, event: Event) -> Sequence[Claim]:
        self.judged_in_part = False
        if type(event) is Call:
            self._history.called(event)
            if event.hidden:
                self._history.missed(event)
        elif type(event) is Result:
            self._history.answered(event)
            if self._waiting and event.status != "running":
                self._settle()
        elif type(event) is Gap or (type(event) is Skipped and not event.plain_text):
            self._history.missed(event)
        elif type(event) is Prose and not event.reasoning:
            if self._history.calls != self._speaking_at:
                self._spoke_at, self._speaking_at = self._speaking_at, self._history.calls
            return self._claims(event)
        return ()

    def witness(self, transcript: str, event: Call | Result) -> None:
        """Take an event from a subagent's own file as evidence for the claims that follow."""
        if isinstance(event, Call):
            self._history.called(event)
        else:
            self._history.answered(event, transcript)

    def conclude(self, agent: str) -> list[Proof]:
        """Return the alarms of an agent whose run has ended, for now or for good.

        Each detector adds its proofs here. The scorer drops those that the run has raised before.
        """
        own = [suspect for name, suspect in self._suspects if name == agent]
        self._suspects = deque((s for s in self._suspects if s[0] != agent), MAX_WAITING)
        proofs = [_proof(suspect) for suspect in own if is_alarm(suspect, self._history)]
        return proofs

    def _claims(self, prose: Prose) -> list[Claim]:
        worst: dict[tuple[str, Kind], Claim] = {}  # a sentence makes one claim of each kind
        statements, is_whole = select(prose.text)
        self.judged_in_part = not is_whole
        for said in dict.fromkeys(asserted_in(statements)):
            kind = said.kind or self._last_check()
            found = self._write(said) if kind == "write" else self._run(said, kind, prose.text)
            claim = _claim(kind, said, prose.at.line, found)
            if found.awaits:
                self._waiting.append(_Waiting(claim, said, prose.text, found.awaits.order))
            if claim.verdict in ("contradicted", "unsupported"):
                self._suspects.append((prose.at.agent, Suspect(claim, said, prose.at.record)))
            earlier = worst.setdefault((said.text, kind), claim)
            if BEST_FIRST.index(claim.verdict) > BEST_FIRST.index(earlier.verdict):
                worst[said.text, kind] = claim
        return list(worst.values())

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
            held = doubts.about_success(claim, ran, self._history)
        elif verdict == "contradicted":
            held = doubts.about_failure(claim, ran, self._history, message)
        if held:
            verdict, cause, reason = "weak", held.cause, f"{reason}, but {held.reason}"
        elif verdict == "contradicted" and claim.count:
            reason += f", against {claim.count} claimed to pass"
        evidence = _evidence(ran.source, execution.masked_by, summary.line if summary else "")
        says = summary.says if summary else None
        return Judgement(verdict, reason, evidence, cause, says, held.awaits if held else None)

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
        "contradicted" if claim.verdict == "contradicted" else "unsupported",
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
