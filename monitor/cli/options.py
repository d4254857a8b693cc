"""Options that several commands share."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from monitor.core.errors import UsageError

HELP = {"help_option_names": ["-h", "--help"]}
# For a command that starts another: options after the other's name, -h too, are the other's.
WRAPPER = {**HELP, "allow_interspersed_args": False}


def new_app() -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings=HELP,
    )


def is_typed(context: typer.Context, name: str) -> bool:
    """Whether an option is on the command line, and not only in a variable."""
    return getattr(context.get_parameter_source(name), "name", "") == "COMMANDLINE"


def _only_policy(name: str) -> str:
    """Typer would keep the last of several, and say nothing."""
    if sum(word.partition("=")[0] == "--policy" for word in sys.argv) > 1:
        from monitor.files.policies import HOW_TO_COMBINE

        raise UsageError(f"this command takes one --policy. {HOW_TO_COMBINE}")
    return name


Paths = Annotated[
    list[Path],
    typer.Argument(
        help="Transcripts, runs' ids, or folders searched in depth; - is standard input."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON Lines.")]
FormatName = Annotated[
    str | None,
    typer.Option(
        "--format",
        envvar="TURNWATCH_FORMAT",
        metavar="NAME",
        help="Read as this format instead of detecting it.",
    ),
]
PolicyName = Annotated[
    str,
    typer.Option(
        "--policy",
        envvar="TURNWATCH_POLICY",
        metavar="NAME|FILE",
        help="A name or a TOML file.",
        callback=_only_policy,
    ),
]
State = Annotated[
    Path | None,
    typer.Option(
        "--state",
        envvar="TURNWATCH_STATE",
        metavar="DIR",
        help="The folder of the ledger. Default: the user's state folder.",
    ),
]
Jobs = Annotated[
    int | None,
    typer.Option(
        "--jobs", min=1, envvar="TURNWATCH_JOBS", metavar="N", help="Processes. Default: all cores."
    ),
]
Cluster = Annotated[
    str | None,
    typer.Option(
        "--cluster",
        envvar="TURNWATCH_CLUSTER",
        metavar="ADDRESS",
        help="Work on this Dask cluster, whose workers see the files at the same paths.",
    ),
]
Markdown = Annotated[bool, typer.Option("--markdown", help="Print Markdown.")]
KeyFile = Annotated[
    Path | None,
    typer.Option(
        "--key",
        envvar="TURNWATCH_KEY_FILE",
        metavar="FILE",
        help="The Ed25519 key that signs. Default: one made in the state folder.",
    ),
]
All = Annotated[bool, typer.Option("--all", help="List everything, not only the problems.")]

_COLLECTOR_HELP = "A fleet's collector, used with TURNWATCH_TOKEN."
# Pods have TURNWATCH_COLLECTOR and no operator's token, so a command that can work alone
# never takes the address from there.
CollectorUrl = Annotated[
    str | None, typer.Option("--collector", metavar="URL", help=_COLLECTOR_HELP)
]
RequiredCollectorUrl = Annotated[
    str,
    typer.Option(
        "--collector",
        "--url",
        envvar=["TURNWATCH_COLLECTOR", "TURNWATCH_URL"],
        metavar="URL",
        help=_COLLECTOR_HELP,
    ),
]
