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
from turnwatch.core.audit.records import AuditSettings
from turnwatch.offline.audit import audit_file
from turnwatch.offline.inputs import INTERRUPTED, EachFile
from turnwatch.terminal import print_json, warn
from turnwatch.views.audit import AuditSummary

app = new_app()


@app.command()
def audit(
    paths: Paths,
    strict: Annotated[
        bool,
        typer.Option(
            "--strict", help="Exit 1 for a weak claim, a skipped line or unaudited prose too."
        ),
    ] = False,
    alarms: Annotated[
        bool, typer.Option("--alarms", help="Exit 1 or 2 for an alarm, and not for a mere verdict.")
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
    summary = AuditSummary(strict=strict, everything=everything, only_alarms=alarms)
    with suppress(KeyboardInterrupt):
        for path, report in reports:
            if json:
                print_json(report)
            else:
                summary.keep(report)
            summary.count(report)
            if report.unread_replies:
                warn(f"{path}: {report.unread_replies}")
    summary.unreadable += len(reports.failures)
    if not json:
        print(f"{summary.headline()} {reports.unfinished}".strip(), end="\n\n")
        summary.print_reports(markdown=markdown)
    raise typer.Exit(INTERRUPTED if reports.unread else summary.exit_code)


def _settings(policy: str) -> AuditSettings:
    if policy == "default":  # it adds no runners, and loading it would be a tenth of a small audit
        return AuditSettings()
    from turnwatch.files.policies import load_policy

    return load_policy(policy).audit
