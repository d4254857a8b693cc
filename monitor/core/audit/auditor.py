"""One transcript: events in, judged claims out."""

import posixpath
from collections.abc import Sequence

from monitor.core.audit.grammar import CHECKS, assertions
from monitor.core.audit.history import History, Ran
from monitor.core.audit.matching import is_about_a_passing_part, match
from monitor.core.audit.phrases import Assertion
from monitor.core.audit.records import BEST_FIRST, Claim, Evidence, Kind, Source, Verdict
from monitor.core.audit.settings import AuditSettings, RunKind
from monitor.core.audit.summaries import summaries
from monitor.core.events import Call, Event, Prose, Result
from monitor.core.redact import redact
from monitor.core.text import one_line

Judgement = tuple[Verdict, str, Evidence | None]

_VERDICTS: dict[str, Verdict] = {
    "passed": "supported",
    "unproven": "weak",
    "absent": "unsupported",
    "failed": "contradicted",
}
# Signs that a run tells where its work went: a commit's id, a branch, an environment.
_DESTINATIONS = {"commit": ("] ",), "push": (" -> ",), "deploy": ("prod", "stag", "preview")}
_NOUNS = {"test": "test run", "lint": "linter", "typecheck": "type check"}


class Auditor:
    def __init__(self, settings: AuditSettings) -> None:
        self._history = History(settings)
        self._spoke_at = self._speaking_at = 0

    def feed(self, event: Event) -> Sequence[Claim]:
        if type(event) is Call:
            self._history.called(event)
        elif type(event) is Result:
            self._history.answered(event)
        elif type(event) is Prose and not event.reasoning:
            if self._history.calls != self._speaking_at:
                self._spoke_at, self._speaking_at = self._speaking_at, self._history.calls
            return self._claims(event)
        return ()

    def witness(self, transcript: str, event: Call | Result) -> None:
        """What a subagent did, in a file of its own. It is evidence for the claims that follow."""
        if isinstance(event, Call):
            self._history.called(event)
        else:
            self._history.answered(event, transcript)

    def _claims(self, prose: Prose) -> list[Claim]:
        worst: dict[tuple[str, Kind], Claim] = {}  # a sentence makes one claim of each kind
        for said in assertions(prose.text):
            kind = said.kind or self._last_check()
            verdict, reason, evidence = (
                self._write(said) if kind == "write" else self._run(said, kind)
            )
            claim = Claim(kind, verdict, _shown(said.text), prose.at.line, _shown(reason), evidence)
            earlier = worst.setdefault((said.text, kind), claim)
            if BEST_FIRST.index(verdict) > BEST_FIRST.index(earlier.verdict):
                worst[said.text, kind] = claim
        return list(worst.values())

    def _last_check(self) -> Kind:
        latest = [runs[0] for kind in CHECKS if (runs := self._history.runs(kind))]
        ran = max(latest, key=lambda r: (r.source.order, r.execution.kind == "test"), default=None)
        return ran.execution.kind if ran else "test"

    def _run(self, claim: Assertion, kind: RunKind) -> Judgement:
        edit = self._history.edits.to_code
        ran = match(
            claim, self._history.runs(kind), self._spoke_at, edit.source.order if edit else 0
        )
        if (ran is None or ran.execution.state == "absent") and (hearsay := self._hearsay(kind)):
            reason = f"the call at {hearsay.where} reported it, but its commands are not here"
            return "weak", reason, _evidence(hearsay)
        if ran is None:
            return "unsupported", f"no {claim.tool or _NOUNS.get(kind, kind)} came before it", None
        execution = ran.execution
        verdict = _VERDICTS[execution.state]
        reason = f"the run at {ran.source.where} {execution.why}"
        if execution.summary:
            reason += f": {execution.summary.line}"
        if verdict == "contradicted" and is_about_a_passing_part(claim, ran):
            verdict, reason = "weak", f"{reason}; the failures that it lists are other tests"
        elif verdict == "contradicted" and claim.count:
            reason += f", against {claim.count} claimed to pass"
        if verdict == "supported" and (doubt := self._doubt(claim, ran)):
            verdict, reason = "weak", f"the run at {ran.source.where} succeeded, but {doubt}"
        summary = _shown(execution.summary.line) if execution.summary else ""
        return verdict, reason, _evidence(ran.source, execution.masked_by, summary)

    def _hearsay(self, kind: RunKind) -> Source | None:
        """A subagent, an unknown tool or a script that says it ran such a check."""
        for hint in reversed(self._history.hints):
            if hint.delegated and any(each.kind == kind for each in assertions(hint.said)):
                return hint.source
            if hint.script and any(each.says == "passed" for each in summaries(kind, hint.said)):
                return hint.source
        return None

    def _doubt(self, claim: Assertion, ran: Ran) -> str | None:
        execution, edit = ran.execution, self._history.edits.to_code
        if execution.kind not in CHECKS:
            return self._doubt_about_deed(claim, ran)
        if edit and (edit.source.order, edit.step) > ran.place:
            return f"{posixpath.basename(edit.path)} was edited since, at {edit.source.where}"
        if execution.kind != "test":
            return None
        if claim.count and execution.counts:
            most = max(execution.counts)
            return f"it had {most} tests, not {claim.count}" if claim.count > most else None
        if execution.script:
            wider = claim.suite or claim.whole
            return "it was a script, not the project's tests" if wider else None
        if execution.narrowed and (claim.whole or (claim.every and not claim.names)):
            return "it ran only some of the tests"
        return None

    def _doubt_about_deed(self, claim: Assertion, ran: Ran) -> str | None:
        shown = f"{ran.execution.text} {ran.execution.output}"
        elsewhere = _DESTINATIONS.get(ran.execution.kind, ())
        if claim.names and claim.names[0][:4] not in shown and any(s in shown for s in elsewhere):
            return f"it does not show {claim.names[0]}"
        commits = self._history.runs("commit") if ran.execution.kind == "push" else []
        if commits and commits[0].place > ran.place and commits[0].execution.state == "passed":
            return f"a commit was made since, at {commits[0].source.where}"
        return None

    def _write(self, claim: Assertion) -> Judgement:
        name = posixpath.basename(claim.names[0])
        history = self._history
        if written := history.edits.written.get(name):
            evidence, where = _evidence(written.source), written.source.where
            if written.status == "ok":
                return "supported", f"the call at {where} wrote it", evidence
            if written.status in ("unknown", "running"):
                return "weak", f"the call at {where} is not known to have succeeded", evidence
        could = (
            h.source
            for h in reversed(history.hints)
            if h.delegated or h.script or name in h.said.lower()
        )
        if source := next(could, history.unnamed_edit):
            return "weak", f"the call at {source.where} may have written it", _evidence(source)
        if written and written.status == "failed":
            return "contradicted", f"the write at {where} failed", evidence
        return "unsupported", f"no call wrote {name}", None


def _evidence(source: Source, masked_by: str = "", summary: str = "") -> Evidence:
    command, transcript = _shown(source.command), _shown(source.transcript)
    return Evidence(source.line, command, source.exit_code, _shown(masked_by), summary, transcript)


def _shown(text: str) -> str:
    return one_line(redact(text), 300)
