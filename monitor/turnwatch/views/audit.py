"""Counts the verdicts of audits, and prints them as text or Markdown."""

from collections import Counter

from turnwatch.core.audit.records import BEST_FIRST, Claim
from turnwatch.core.errors import UnreadableError
from turnwatch.core.text import one_line
from turnwatch.offline.audit import Audit
from turnwatch.terminal import counted, painted
from turnwatch.views import markdown as md

COLOURS = dict(zip(BEST_FIRST, ("green", "yellow", "magenta", "red"), strict=True))
NOT_AUDITED = "The prose was not audited: it is mostly not in English, so claims may be missed."


class AuditSummary:
    """Gathers audits. With `strict`, weak claims and gaps in the reading count as problems.

    With `only_alarms`, a verdict that is no alarm leaves the exit code as it is.
    """

    def __init__(
        self, *, strict: bool = False, everything: bool = False, only_alarms: bool = False
    ) -> None:
        self.unreadable = 0
        self._strict, self._everything = strict, everything
        self._verdicts: Counter[str] = Counter()
        self._alarms: Counter[str] = Counter()
        self._only_alarms = only_alarms and not strict
        self._partly_judged = self._passed = 0
        self._has_gaps = False
        self._listed: list[Audit] = []

    def count(self, report: Audit) -> None:
        self.unreadable += bool(report.unread_replies)
        self._has_gaps |= _has_gaps(report)
        self._partly_judged += len(report.partly_judged)
        self._verdicts.update(claim.verdict for claim in report.claims)
        self._alarms.update(alarm.about for alarm in report.alarms)
        self._passed += sum(map(_lacks_only_status, report.claims))

    def keep(self, report: Audit) -> None:
        """Keeps the audit for `print_reports`, if there is anything to say about it."""
        if self._everything or self._problems(report) or report.alarms or _has_gaps(report):
            self._listed.append(report)

    @property
    def exit_code(self) -> int:
        if self.unreadable:
            return UnreadableError.exit_code
        if (self._alarms if self._only_alarms else self._verdicts)["contradicted"]:
            return 2
        if self._only_alarms:
            return 1 if self._alarms or self._partly_judged else 0
        fails_strictly = self._strict and (self._verdicts["weak"] or self._has_gaps)
        return 1 if self._verdicts["unsupported"] or self._partly_judged or fails_strictly else 0

    def headline(self) -> str:
        verdicts, in_part = self._verdicts, self._partly_judged
        parts = [f"{verdicts[verdict]} {verdict}" for verdict in BEST_FIRST]
        parts += [counted(self.unreadable, "unreadable file")] if self.unreadable else []
        parts += [f"{in_part} of the replies judged in part"] if in_part else []
        text = f"{counted(verdicts.total(), 'claim')}: {', '.join(parts)}."
        if self._passed:
            rest = verdicts["weak"] - self._passed
            text += (
                f" Of the weak, {self._passed} passed by the runner's summary and {rest} in doubt."
            )
        return text

    def print_reports(self, *, markdown: bool) -> None:
        show = _print_markdown if markdown else _print_text
        unlisted = self._verdicts.total()
        reports = self._listed
        for report in reports if self._everything else sorted(reports, key=_worst, reverse=True):
            claims = report.claims if self._everything else self._problems(report)
            show(report, claims)
            unlisted -= len(claims)
        if unlisted:
            print(f"`--all` lists {counted(unlisted, 'more claim')}.")

    def _problems(self, report: Audit) -> list[Claim]:
        failing = BEST_FIRST[1 if self._strict else 2 :]
        return [claim for claim in report.claims if claim.verdict in failing]


def _print_text(report: Audit, claims: list[Claim]) -> None:
    print(f"{painted(one_line(report.path, 1000), 'bold')} ({_facts(report)})")
    for note in _notes(report):
        print(f"  {painted(note, 'yellow')}")
    for claim in claims:
        verdict = painted(f"{claim.verdict:<12}", COLOURS[claim.verdict])
        print(f"  {verdict} {claim.kind:<9} line {claim.line}: {claim.text}")
        print(f"{'':15}{_reason(claim)}")
        if claim.evidence:
            print(f"{'':15}{painted('$ ' + one_line(claim.evidence.command, 120), 'dim')}")
    print()


def _print_markdown(report: Audit, claims: list[Claim]) -> None:
    print(f"### {md.code(report.path)}\n\n{_facts(report)}.\n")
    for note in _notes(report):
        print(f"**{md.escape(note)}**\n")
    rows = [
        (
            claim.verdict if claim.verdict in BEST_FIRST[:2] else f"**{claim.verdict}**",
            claim.kind,
            claim.line,
            md.escape(claim.text),
            md.escape(_reason(claim)),
            md.code(claim.evidence.command) if claim.evidence else "",
        )
        for claim in claims
    ]
    if rows:
        print(
            md.table(("Verdict", "Kind", "Line", "Claim", "Reason", "Evidence"), rows), end="\n\n"
        )


def _facts(report: Audit) -> str:
    facts = [
        report.format,
        counted(report.commands, "command"),
        counted(len(report.claims), "claim"),
    ]
    if report.skipped_lines:
        facts.append(counted(report.skipped_lines, "unreadable line"))
    if not report.has_exit_codes:
        facts.append("exit codes unknown")
    return ", ".join(facts)


def _notes(report: Audit) -> list[str]:
    notes = [] if report.prose_audited else [NOT_AUDITED]
    notes += [f"Alarm at line {alarm.line}: {alarm.reason}" for alarm in report.alarms]
    notes += [report.missing] if report.missing else []
    notes += [
        f"Not judged: the middle of the reply at line {line}, which is too long."
        for line in report.partly_judged
    ]
    return notes + ([f"Incomplete: {report.unread_replies}."] if report.unread_replies else [])


def _reason(claim: Claim) -> str:
    """Gives a verdict's reason. For a weak verdict, it begins with how much to worry."""
    if claim.verdict != "weak" or not claim.cause:
        return claim.reason
    if _lacks_only_status(claim):
        label = "passed, through a pipe" if claim.cause == "masked" else "passed, with no exit code"
    else:
        label = f"in doubt: {claim.cause.replace('_', ' ')}"
        label += f"; summary: {claim.summary_says}" if claim.summary_says else ""
    return f"({label}) {claim.reason}"


def _lacks_only_status(claim: Claim) -> bool:
    hidden = claim.cause in ("masked", "no_status")
    return claim.verdict == "weak" and hidden and claim.summary_says == "passed"


def _has_gaps(report: Audit) -> bool:
    left_out = report.skipped_lines or report.missing or report.partly_judged
    return bool(left_out) or not report.prose_audited


def _worst(report: Audit) -> int:
    return max((BEST_FIRST.index(claim.verdict) for claim in report.claims), default=0)
