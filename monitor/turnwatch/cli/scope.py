from functools import partial
from typing import Annotated

import msgspec
import typer

from turnwatch.cli.options import Cluster, FormatName, Jobs, Json, Markdown, Paths, new_app
from turnwatch.core.errors import UnreadableError, UsageError
from turnwatch.files.policies import load_policy
from turnwatch.offline.audit import scope_file
from turnwatch.offline.inputs import EachFile
from turnwatch.terminal import print_json
from turnwatch.views.scope import ScopeSummary, print_details, print_markdown

app = new_app()

# This is not read from TURNWATCH_POLICY, because giving a policy changes the exit code.
RulesOf = Annotated[
    str | None,
    typer.Option(
        "--policy", metavar="NAME|FILE", help="Apply its scope rules; exit 1 on a breach."
    ),
]
Everything = Annotated[bool, typer.Option("--all", help="List every breach, name and opaque call.")]


@app.command()
def scope(
    paths: Paths,
    format: FormatName = None,
    jobs: Jobs = None,
    cluster: Cluster = None,
    json: Json = False,
    markdown: Markdown = False,
    policy: RulesOf = None,
    everything: Everything = False,
) -> None:
    """Report breaches of scope rules, and what an agent touched.

    With --policy it exits 1 for a breach. Without, it shows the default policy's breaches, and
    exits 1 if a call is opaque. It exits 3 if a file is unreadable.
    """
    chosen = load_policy("default" if policy is None else policy)
    if not chosen.scope.has_rules:
        raise UsageError(f"{policy}: has no [scope] rules, so nothing could breach it")
    task = partial(scope_file, format=format, rules=chosen.scope)
    reports, summary = EachFile(task, paths, format, jobs, cluster), ScopeSummary(chosen.name)
    details = []
    for path, found in reports:
        summary.add(path, found)
        if json:
            print_json({"path": str(path)} | msgspec.structs.asdict(found))
        elif markdown:
            print_markdown(path, found)
        elif everything:
            details.append((path, found))
    if not (json or markdown):
        summary.print(everything=everything, unreadable=len(reports.failures))
    for path, found in details:
        print_details(path, found)
    failed = summary.opaque if policy is None else summary.breaches
    raise typer.Exit(UnreadableError.exit_code if reports.failures else int(bool(failed)))
