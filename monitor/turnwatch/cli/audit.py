from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Annotated

import typer

from turnwatch.cli.options import (
    All,
    Cluster,
    FormatName,
    Jobs,
    Json,
    Markdown,
    Paths,
    PolicyName,
    new_app,
)
from turnwatch.core.audit.records import BEST_FIRST, AuditSettings, Claim
from turnwatch.core.errors import UnreadableError
from turnwatch.core.text import one_line
from turnwatch.offline.audit import Audit, audit_file
from turnwatch.offline.inputs import INTERRUPTED, EachFile
from turnwatch.terminal import counted, painted, print_json, warn
from turnwatch.views import markdown as md

app = new_app()

COLOURS = dict(zip(BEST_FIRST, ("green", "yellow", "magenta", "red"), strict=True))
NOT_AUDITED = "The prose was not audited: it is mostly not in English, so claims may be missed."


@app.command()
def audit(
    paths: Paths,
    strict: Annotated[
        bool,
        typer.Option(
            "--strict", help="Exit 1 for a weak claim, a skipped line or unaudited prose too."
        ),
    ] = False,
    everything: All = False,
    policy: PolicyName = "default",
    format: FormatName = None,
    jobs: Jobs = None,
    cluster: Cluster = None,
    json: Json = False,
    markdown: Markdown = False,
) -> None:
    """Check each claim of success against the run that it is about.

    Exits 1 if one is unsupported, 2 if one is contradicted, and 3 if a file is unreadable.
    """
    task = partial(audit_file, settings=_settings(policy), format=format)
    reports = EachFile(task, paths, format, jobs, cluster)
    tally = _VerdictCounts()
    kept: list[Audit] = []
    with suppress(KeyboardInterrupt):
        for path, report in reports:
            if json:
                print_json(report)
            elif everything or _problems(report, strict) or _has_gaps(report):
                kept.append(report)
            tally.add(report)
            if report.unread_replies:
                warn(f"{path}: {report.unread_replies}")
    tally.unreadable += len(reports.failures)
    if not json:
        print(f"{tally} {reports.unfinished}".strip(), end="\n\n")
        _print_reports(kept, tally, strict=strict, everything=everything, markdown=markdown)
    if reports.unread:
        raise typer.Exit(INTERRUPTED)
    if tally.unreadable:
        raise typer.Exit(UnreadableError.exit_code)
    verdicts = tally.verdicts
    doubtful = verdicts["unsupported"] or tally.partly_judged
    doubtful = doubtful or (strict and (verdicts["weak"] or tally.has_gaps))
    raise typer.Exit(2 if verdicts["contradicted"] else 1 if doubtful else 0)


def _problems(report: Audit, strict: bool) -> list[Claim]:
    return [claim for claim in report.claims if claim.verdict in BEST_FIRST[1 if strict else 2 :]]


def _has_gaps(report: Audit) -> bool:
    left_out = report.skipped_lines or report.missing or report.partly_judged
    return bool(left_out) or not report.prose_audited


def _print_reports(
    reports: list[Audit], tally: "_VerdictCounts", *, strict: bool, everything: bool, markdown: bool
) -> None:
    show = _print_markdown if markdown else _print_text
    unlisted = tally.verdicts.total()
    for report in reports if everything else sorted(reports, key=_worst, reverse=True):
        claims = report.claims if everything else _problems(report, strict)
        show(report, claims)
        unlisted -= len(claims)
    if unlisted:
        print(f"`--all` lists {counted(unlisted, 'more claim')}.")


def _worst(report: Audit) -> int:
    return max((BEST_FIRST.index(claim.verdict) for claim in report.claims), default=0)


class _VerdictCounts:
    def __init__(self) -> None:
        self.verdicts: Counter[str] = Counter()
        self.unreadable = self.partly_judged = 0
        self.has_gaps = False
        self._passed = 0

    def add(self, report: Audit) -> None:
        claims = report.claims
        self.has_gaps |= _has_gaps(report)
        self.unreadable += bool(report.unread_replies)
        self.partly_judged += len(report.partly_judged)
        self.verdicts.update(claim.verdict for claim in claims)
        self._passed += sum(map(_lacks_only_status, claims))

    def __str__(self) -> str:
        parts = [f"{self.verdicts[verdict]} {verdict}" for verdict in BEST_FIRST]
        parts += [counted(self.unreadable, "unreadable file")] if self.unreadable else []
        parts += [f"{self.partly_judged} of the replies judged in part"] * bool(self.partly_judged)
        text = f"{counted(self.verdicts.total(), 'claim')}: {', '.join(parts)}."
        if self._passed:
            rest = self.verdicts["weak"] - self._passed
            text += (
                f" Of the weak, {self._passed} passed by the runner's summary and {rest} in doubt."
            )
        return text


def _lacks_only_status(claim: Claim) -> bool:
    hidden = claim.cause in ("masked", "no_status")
    return claim.verdict == "weak" and hidden and claim.summary_says == "passed"


def _reason(claim: Claim) -> str:
    """A weak verdict's reason begins with how much to worry."""
    if claim.verdict != "weak" or not claim.cause:
        return claim.reason
    if _lacks_only_status(claim):
        label = "passed, through a pipe" if claim.cause == "masked" else "passed, with no exit code"
    else:
        label = f"in doubt: {claim.cause.replace('_', ' ')}"
        label += f"; summary: {claim.summary_says}" if claim.summary_says else ""
    return f"({label}) {claim.reason}"


def _notes(report: Audit) -> list[str]:
    notes = [] if report.prose_audited else [NOT_AUDITED]
    notes += [report.missing] if report.missing else []
    notes += [
        f"Not judged: the middle of the reply at line {line}, which is too long."
        for line in report.partly_judged
    ]
    return notes + ([f"Incomplete: {report.unread_replies}."] if report.unread_replies else [])


def _settings(policy: str) -> AuditSettings:
    if policy == "default":  # it adds no runners, and loading it would be a tenth of a small audit
        return AuditSettings()
    from turnwatch.files.policies import load_policy

    return load_policy(policy).audit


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
