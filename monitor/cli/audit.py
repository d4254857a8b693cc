from collections import Counter
from functools import partial
from typing import Annotated

import typer

from monitor.cli import markdown as md
from monitor.cli.files import EachFile
from monitor.cli.options import (
    Cluster,
    FormatName,
    Jobs,
    Json,
    Markdown,
    Paths,
    PolicyName,
    new_app,
)
from monitor.cli.output import counted, painted, print_json
from monitor.core.audit.records import BEST_FIRST
from monitor.core.audit.settings import AuditSettings
from monitor.core.errors import UnreadableError
from monitor.core.text import one_line
from monitor.offline.reports import Audit, audit_file

app = new_app()

COLOURS = dict(zip(BEST_FIRST, ("green", "yellow", "magenta", "red"), strict=True))


@app.command()
def audit(
    paths: Paths,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit 1 for a weak claim or a skipped line too.")
    ] = False,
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
    show = print_json if json else _print_markdown if markdown else _print_text
    verdicts: Counter[str] = Counter()
    skipped = 0
    for _, report in reports:
        show(report)
        verdicts.update(claim.verdict for claim in report.claims)
        skipped += report.skipped_lines
    if not json:
        tally = [f"{verdicts[verdict]} {verdict}" for verdict in BEST_FIRST]
        tally += [counted(len(reports.failures), "unreadable file")] if reports.failures else []
        print(f"{counted(verdicts.total(), 'claim')}: {', '.join(tally)}.")
    if reports.failures:
        raise typer.Exit(UnreadableError.exit_code)
    doubtful = verdicts["unsupported"] or (strict and (verdicts["weak"] or skipped))
    raise typer.Exit(2 if verdicts["contradicted"] else 1 if doubtful else 0)


def _settings(policy: str) -> AuditSettings:
    if policy == "default":  # it adds no runners, and loading it would be a tenth of a small audit
        return AuditSettings()
    from monitor.files.policies import load_policy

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


def _print_text(report: Audit) -> None:
    print(f"{painted(one_line(report.path, 1000), 'bold')} ({_facts(report)})")
    for claim in report.claims:
        verdict = painted(f"{claim.verdict:<12}", COLOURS[claim.verdict])
        print(f"  {verdict} {claim.kind:<9} line {claim.line}: {claim.text}")
        print(f"{'':15}{claim.reason}")
        if claim.evidence:
            print(f"{'':15}{painted('$ ' + one_line(claim.evidence.command, 120), 'dim')}")
    print()


def _print_markdown(report: Audit) -> None:
    print(f"### {md.code(report.path)}\n\n{_facts(report)}.\n")
    rows = [
        (
            claim.verdict if claim.verdict in BEST_FIRST[:2] else f"**{claim.verdict}**",
            claim.kind,
            claim.line,
            md.escape(claim.text),
            md.escape(claim.reason),
            md.code(claim.evidence.command) if claim.evidence else "",
        )
        for claim in report.claims
    ]
    if rows:
        print(
            md.table(("Verdict", "Kind", "Line", "Claim", "Reason", "Evidence"), rows), end="\n\n"
        )
