"""The options that `watch` and `run` share."""

import os
from typing import Annotated

import typer

from monitor.core.errors import UsageError

DEFAULT_ADDRESS = "127.0.0.1:9747"

Policies = Annotated[
    list[str] | None,
    typer.Option(
        "--policy",
        envvar="TURNWATCH_POLICY",
        metavar="NAME|FILE",
        help="A TOML file, or runaway, paper or (if left out) default. If repeated, a run gets "
        "the first whose [match] fits it.",
    ),
]
Listen = Annotated[
    str,
    typer.Option(
        "--listen", envvar="TURNWATCH_LISTEN", metavar="HOST:PORT", help="For metrics and the page."
    ),
]
Enforce = Annotated[
    bool,
    typer.Option(
        "--enforce", envvar="TURNWATCH_ENFORCE", help="Let the policy stop runs. Else a dry run."
    ),
]
Uncalibrated = Annotated[
    bool,
    typer.Option(
        "--uncalibrated",
        envvar="TURNWATCH_UNCALIBRATED",
        help="Let --enforce use a policy that keeps no false-positive budget.",
    ),
]
Export = Annotated[
    str | None,
    typer.Option(
        "--export",
        envvar="TURNWATCH_EXPORT",
        metavar="DIR|URL",
        help="At shutdown, write the ledger and the runs' signals here.",
    ),
]
Collector = Annotated[
    str | None,
    typer.Option(
        "--collector",
        envvar="TURNWATCH_COLLECTOR",
        metavar="URL",
        help="Join a fleet, with the token in TURNWATCH_COLLECTOR_TOKEN.",
    ),
]


def refuse_other_limits(taken: tuple[str, ...]) -> None:
    """Refuses a TURNWATCH_MAX_* variable that the command would ignore."""
    for name, value in os.environ.items():
        limit = name.removeprefix("TURNWATCH_MAX_")
        if value and limit != name and limit not in taken:
            raise UsageError(
                f"{name} would limit nothing here: `run` takes TURNWATCH_MAX_COST, _TURNS, _TOKENS"
                " and _TIME, and for `watch` caps go under [caps] in a policy"
            )
