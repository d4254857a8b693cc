import json
import re
from pathlib import Path
from typing import Annotated

import typer

from turnwatch.cli.options import new_app
from turnwatch.client import DEFAULT_URL
from turnwatch.core.errors import UsageError
from turnwatch.hooks.installing import change_hooks
from turnwatch.hooks.settings import AGENTS, CLAUDE, Agent, load, set_hooks

app = new_app()


@app.command()
def hooks(
    install: Annotated[
        bool, typer.Option("--install", help="Add the hooks to the agents' settings.")
    ] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Take our hooks out again.")] = False,
    agent: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help=f"{', '.join(AGENTS)}. Default: each that is found."),
    ] = None,
    settings: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Edit this file: Claude Code's, unless --agent is given."
        ),
    ] = None,
    url: Annotated[
        str, typer.Option(metavar="URL", help="Where `turnwatch watch` listens.")
    ] = DEFAULT_URL,
) -> None:
    """Install the agents' hooks, or print Claude Code's. All other settings and hooks are kept."""
    if not re.fullmatch(r"https?://[\w.:\[\]/-]+", url):
        raise UsageError(f"--url takes an address such as {DEFAULT_URL}, not {url!r}")
    chosen = _named(agent or [])
    settings = settings and settings.expanduser()
    if settings or not (install or remove):
        if len(chosen) > 1:
            raise UsageError("one file of settings is for one --agent")
    elif not chosen:
        chosen = [each for each in AGENTS.values() if each.is_here()]
        print(f"Found {', '.join(each.title for each in chosen) or 'no agent'}.")
    faults = []
    for each in chosen or [CLAUDE]:
        try:
            if install or remove:
                path = settings or each.folder / each.file
                for line in change_hooks(each, path, None if remove else url):
                    print(line)
            else:
                set_hooks(each, document := load(each, settings), url)
                print(json.dumps(document.value(), indent=2))
        except UsageError as error:  # one agent's broken file does not hold up the others
            faults.append(str(error))
    if faults:
        raise UsageError("; ".join(faults))


def _named(options: list[str]) -> list[Agent]:
    names = dict.fromkeys(",".join(options).replace("claude-code", "claude").split(","))
    if unknown := [name for name in names if name and name not in AGENTS]:
        raise UsageError(f"--agent takes {', '.join(AGENTS)}, not {unknown[0]!r}")
    return [AGENTS[name] for name in names if name]
