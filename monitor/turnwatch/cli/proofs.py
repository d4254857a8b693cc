from typing import Annotated

import typer

from turnwatch.cli.options import (
    WRAPPER,
    Checkpoints,
    Json,
    KeyFile,
    Markdown,
    PublicKey,
    State,
    new_app,
)
from turnwatch.core.errors import UsageError
from turnwatch.ledger import proofs
from turnwatch.ledger.keys import Signer
from turnwatch.ledger.verify import trust_in
from turnwatch.store.store import Store
from turnwatch.terminal import print_json, warn
from turnwatch.views.proofs import judge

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


@app.command()
def check(
    state: State = None,
    require: Annotated[
        list[str] | None,
        typer.Option(metavar="COMMAND", help="Judge only this command, which must have a proof."),
    ] = None,
    clean: Annotated[
        bool, typer.Option("--clean", help="Refuse proofs of changes that are uncommitted.")
    ] = False,
    public_key: PublicKey = None,
    checkpoint: Checkpoints = None,
    json: Json = False,
    markdown: Markdown = False,
) -> None:
    """Pass if the ledger is intact and each proven command last succeeded, on these files.

    Exit codes: 0 all proven, 1 one failed or ran on something else, 2 no proof, 3 tampered.
    """
    if json and markdown:
        raise UsageError("give --json or --markdown, not both")
    result = judge(state, trust_in(public_key, checkpoint or ()), require or (), clean=clean)
    if json:
        print_json(result.as_json())
    else:
        print(result.as_markdown() if markdown else result.as_text())
    raise typer.Exit(result.exit_code)
