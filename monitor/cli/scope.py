from functools import partial
from pathlib import Path

import msgspec
import typer

from monitor.cli import markdown as md
from monitor.cli.files import EachFile
from monitor.cli.options import Cluster, FormatName, Jobs, Json, Markdown, Paths, new_app
from monitor.cli.output import counted, painted, print_json
from monitor.core.audit.scope import LISTS, Scope
from monitor.core.errors import UnreadableError
from monitor.core.text import one_line
from monitor.offline.reports import scope_file

app = new_app()


@app.command()
def scope(
    paths: Paths,
    format: FormatName = None,
    jobs: Jobs = None,
    cluster: Cluster = None,
    json: Json = False,
    markdown: Markdown = False,
) -> None:
    """List the files, hosts, remotes and packages that an agent touched.

    Exits 1 if a call is opaque, so that the lists may be incomplete, and 3 if a file is unreadable.
    """
    reports = EachFile(partial(scope_file, format=format), paths, format, jobs, cluster)
    show = _print_json if json else _print_markdown if markdown else _print_text
    opaque = False
    for path, found in reports:
        show(path, found)
        opaque |= bool(found.opaque)
    raise typer.Exit(UnreadableError.exit_code if reports.failures else int(opaque))


def _bound(found: Scope) -> str:
    if not found.opaque:
        return f"Nothing is opaque in {counted(found.calls, 'call')}."
    share = f"{len(found.opaque)} of {counted(found.calls, 'call')}"
    return f"OPAQUE: {share}, which may have touched anything."


def _print_json(path: Path, found: Scope) -> None:
    print_json({"path": str(path)} | msgspec.structs.asdict(found))


def _print_text(path: Path, found: Scope) -> None:
    print(painted(one_line(str(path), 1000), "bold"))
    for kind in LISTS:
        for touch in getattr(found, kind):
            print(f"  {kind:<9} line {touch.line:<5} {one_line(touch.name, 1000)}")
    print(" ", painted(_bound(found), "yellow" if found.opaque else "green"))
    for call in found.opaque:
        print(f"  {'opaque':<9} line {call.line:<5} {one_line(call.command, 100)}")
        print(painted(f"{'':23}{call.reason}", "dim"))
    print()


def _print_markdown(path: Path, found: Scope) -> None:
    print(f"### {md.code(str(path))}\n\n{_bound(found)}\n")
    rows = [(kind, t.line, md.code(t.name), "") for kind in LISTS for t in getattr(found, kind)]
    rows += [("**opaque**", o.line, md.code(o.command), md.escape(o.reason)) for o in found.opaque]
    if rows:
        print(md.table(("Effect", "Line", "What", "Why"), rows), end="\n\n")
