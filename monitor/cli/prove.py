from typing import Annotated

import typer

from monitor.cli.options import WRAPPER, KeyFile, State, new_app
from monitor.cli.output import warn
from monitor.core.errors import UsageError
from monitor.ledger import proofs
from monitor.ledger.keys import Signer
from monitor.store.store import Store

app = new_app()


@app.command(context_settings=WRAPPER)
def prove(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    state: State = None,
    key: KeyFile = None,
) -> None:
    """Run a command, chain its true status with what it ran on, and exit with that status."""
    if not command[0]:
        raise UsageError("the command is empty")
    with Store(state) as store:
        outcome = proofs.prove(store, Signer.load(store.folder, key), command)
    if outcome.complaint:
        warn(outcome.complaint)
    raise typer.Exit(outcome.exit_code)
