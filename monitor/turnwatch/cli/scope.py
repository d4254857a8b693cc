from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from turnwatch.cli.options import Cluster, FormatName, Jobs, Json, Markdown, Paths, new_app
from turnwatch.core.errors import UnreadableError, UsageError
from turnwatch.core.scope.survey import LISTS, Scope
from turnwatch.core.text import one_line
from turnwatch.files.policies import load_policy
from turnwatch.offline.audit import scope_file
from turnwatch.offline.inputs import EachFile
from turnwatch.terminal import painted, print_json
from turnwatch.views import markdown as md
from turnwatch.views.scope import ScopeSummary, bound

app = new_app()

# Not read from TURNWATCH_POLICY, which would change the exit codes of existing scripts.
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
        if json or markdown:
            (_print_json if json else _print_markdown)(path, found)
        elif everything:
            details.append((path, found))
    if not (json or markdown):
        summary.print(everything=everything, unreadable=len(reports.failures))
    for path, found in details:
        _print_text(path, found)
    failed = summary.opaque if policy is None else summary.breaches
    raise typer.Exit(UnreadableError.exit_code if reports.failures else int(bool(failed)))


def _bound(found: Scope) -> str:
    return bound(len(found.opaque), found.calls)


def _print_json(path: Path, found: Scope) -> None:
    print_json({"path": str(path)} | msgspec.structs.asdict(found))


def _print_text(path: Path, found: Scope) -> None:
    print()
    print(painted(one_line(str(path), 1000), "bold"))
    for kind in LISTS:
        for touch in getattr(found, kind):
            print(f"  {kind:<9} line {touch.line:<5} {one_line(touch.name, 1000)}")
    print(" ", painted(_bound(found), "yellow" if found.opaque else "green"))
    for call in found.opaque:
        print(f"  {'opaque':<9} line {call.line:<5} {one_line(call.command, 100)}")
        print(painted(f"{'':23}{call.reason}", "dim"))


def _print_markdown(path: Path, found: Scope) -> None:
    print(f"### {md.code(str(path))}\n\n{_bound(found)}\n")
    if found.breaches:
        print("Rules see only what is readable, and block nothing.\n")
    rows = [("**breach**", b.line, md.code(b.command), md.escape(b.what)) for b in found.breaches]
    rows += [(kind, t.line, md.code(t.name), "") for kind in LISTS for t in getattr(found, kind)]
    rows += [("**opaque**", o.line, md.code(o.command), md.escape(o.reason)) for o in found.opaque]
    if rows:
        print(md.table(("Effect", "Line", "What", "Why"), rows), end="\n\n")
