"""The command line. A command only parses and prints, and is imported only when it is called."""

import gc
import os
import sys
from importlib import import_module
from typing import Any

from turnwatch.core.errors import TurnwatchError, UsageError

JOBS = {
    "Watch agents": {
        "run": "Start an agent and watch it.",
        "watch": "Follow live transcripts: measure, escalate, stop.",
        "hooks": "Print or install the agents' hooks.",
        "test-alert": "Send a test alert to each receiver.",
        "demo": "See it work, in a temporary folder.",
    },
    "Look back": {
        "report": "Sum up spend, stops and what needs a look.",
        "audit": "Check what an agent claimed against what it ran.",
        "scope": "List what an agent touched.",
        "replay": "Score finished transcripts as the sidecar would have.",
    },
    "Act on a run": {
        "status": "List a sidecar's runs, worst first.",
        "link": "Print the link to a sidecar's page.",
        "spare": "Leave a run alone for good.",
        "extend": "Give a run more turns.",
        "stop": "Stop a run now.",
        "outcome": "Report whether a run solved its task.",
    },
    "Keep a false-positive budget": {
        "label": "Make a labels file for calibration.",
        "calibrate": "Write a policy that keeps a false-positive budget.",
        "evaluate": "Measure a policy on labelled runs, out of sample.",
    },
    "Run a fleet": {
        "collect": "Gather many sidecars into one fleet.",
        "disarm": "Keep a policy from stopping runs, across a fleet.",
        "arm": "Undo `disarm`.",
    },
    "Prove what ran": {
        "prove": "Run a command and chain its true status.",
        "check": "Pass if every proven command succeeded on these files.",
        "ledger": "Export or verify the ledger.",
    },
}
COMMANDS = {name: summary for job in JOBS.values() for name, summary in job.items()}
_MODULES = {  # for the commands that are not in a module of their own name
    **dict.fromkeys(("spare", "extend", "stop"), "orders"),
    **dict.fromkeys(("prove", "check"), "proofs"),
    "arm": "disarm",
    "test-alert": "test_alert",
}


def main() -> None:
    name, *arguments = sys.argv[1:] or ["--help"]
    try:
        if name in ("-h", "--help", "help"):
            print(_usage())
        elif name == "--version":
            print("turnwatch", import_module("importlib.metadata").version("turnwatch"))
        else:
            _dispatch(name, arguments)
    except TurnwatchError as error:
        from turnwatch.terminal import warn

        warn(str(error))
        sys.exit(error.exit_code)
    except BrokenPipeError:
        # Python would complain again when it flushes standard output on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)


def _dispatch(name: str, arguments: list[str]) -> None:
    if name not in COMMANDS:
        raise UsageError(f"no command {name!r}; `turnwatch --help` lists them")
    gc.disable()  # start-up is faster, and importing leaves next to no garbage
    import typer

    from turnwatch.terminal import survive_any_locale

    survive_any_locale()
    # Typer's own code for a wrong call is 2, which `audit` and `check` use for a verdict.
    wrong_call = next(c for c in typer.BadParameter.__mro__ if c.__name__ == "UsageError")
    setattr(wrong_call, "exit_code", UsageError.exit_code)  # noqa: B010
    command = load(name)
    # Modules live to the end and events form no cycles, so garbage is seldom looked for.
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()
    command(arguments, prog_name=f"turnwatch {name}")


def load(name: str) -> Any:
    """Returns a command, importing only the module that has it."""
    from typer.main import get_command

    module = import_module(f"turnwatch.cli.{_MODULES.get(name, name)}")
    found = get_command(module.app)
    command = getattr(found, "commands", {}).get(name, found)
    command.context_settings = found.context_settings | command.context_settings
    return command


def _usage() -> str:
    rows = "\n\n".join(
        "\n".join([f"{job}:", *(f"  {name:<11} {summary}" for name, summary in commands.items())])
        for job, commands in JOBS.items()
    )
    return (
        "Usage: turnwatch COMMAND [OPTIONS]\n\nA runtime monitor for coding agents.\n\n"
        f"{rows}\n\n`turnwatch COMMAND --help` describes one."
    )
