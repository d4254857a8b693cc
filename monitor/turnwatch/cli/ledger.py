import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import replace

from turnwatch.cli.options import (
    Checkpoints,
    CollectorUrl,
    Json,
    KeyFile,
    PublicKey,
    State,
    is_typed,
    new_app,
)
from turnwatch.core.errors import UsageError
from turnwatch.ledger.checkpoints import export_lines
from turnwatch.ledger.keys import Signer
from turnwatch.ledger.notary import Notary
from turnwatch.ledger.verify import (
    trust_in,
    verify_store,
)
from turnwatch.remote import ledgers as fleet_ledgers
from turnwatch.remote.collector import Collector
from turnwatch.store.store import Store
from turnwatch.terminal import counted, print_json
from turnwatch.views.ledger import TAMPERED, verify_and_print

app = new_app()

SidecarName = Annotated[
    str | None, typer.Option(metavar="NAME", help="With --collector: one pod or host.")
]


@app.callback()
def ledger() -> None:
    """Export or verify the ledger."""


@app.command()
def export(
    context: typer.Context,
    state: State = None,
    collector: CollectorUrl = None,
    sidecar: SidecarName = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="With --collector: a file for each sidecar.")
    ] = None,
    json: Json = False,
) -> None:
    """Print every entry as a line of JSON."""
    _check_sources(context, None, collector, sidecar or out)
    if collector:
        fleet_ledgers.export(collector, sidecar, out)
    else:
        with Store(state, create=False) as store:
            sys.stdout.buffer.writelines(export_lines(store))
    sys.stdout.flush()


@app.command()
def verify(
    context: typer.Context,
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[EXPORT...]", help="Exports or their folder; - is standard input."),
    ] = None,
    state: State = None,
    collector: CollectorUrl = None,
    sidecar: SidecarName = None,
    public_key: PublicKey = None,
    checkpoint: Checkpoints = None,
    is_copy: Annotated[
        bool, typer.Option("--copy", help="Pass a collector's sealed and pruned entries.")
    ] = False,
    transcripts: Annotated[
        bool, typer.Option("--transcripts", help="Also compare the transcripts with the ledger.")
    ] = False,
    json: Json = False,
) -> None:
    """Check every hash and signature.

    Exits 0 if the chain is intact. Else it names the first bad entry, and exits 3.
    """
    _check_sources(context, files, collector, sidecar)
    trust = replace(trust_in(public_key, checkpoint or ()), is_copy=is_copy)
    with ExitStack() as stack:
        if collector:
            checks = fleet_ledgers.checks(stack.enter_context(Collector(collector)), sidecar)
        elif files:
            from turnwatch.views.exported import ledger_checks

            checks = ledger_checks(files)
        else:
            checks = {"": partial(verify_store, state)}
        if checkpoint and len(checks) > 1:
            raise UsageError(f"a checkpoint is of one ledger, and here are {len(checks):,}")
        bad = sum(
            not verify_and_print(name, each, trust, transcripts, json)
            for name, each in checks.items()
        )
    if len(checks) > 1 and not json:
        print(f"Of {len(checks):,} ledgers, {len(checks) - bad:,} intact and {bad:,} not.")
    raise typer.Exit(TAMPERED if bad else 0)


@app.command("key")
def public_key(state: State = None, key: KeyFile = None, json: Json = False) -> None:
    """Print the public key. Keep it elsewhere, and give it to --public-key."""
    public = Signer.load(state, key).public_key
    if json:
        print_json({"public_key": public})
    else:
        print(public)


@app.command()
def checkpoint(state: State = None, key: KeyFile = None, json: Json = False) -> None:
    """Sign the chain and print the checkpoint. Keep it elsewhere, and give it to --checkpoint."""
    with Store(state, create=False) as store:
        print_json(Notary(Signer.load(store.folder, key)).verify_and_sign(store))


@app.command()
def forget_collectors(state: State = None) -> None:
    """Use this after leaving a fleet. `watch --keep` may then prune what was never sent."""
    Store(state, create=False).close()  # fails for a mistyped folder, instead of making it
    with Store(state) as store, store.transaction():
        print(f"Forgot {counted(store.unreported.forget_collectors(), 'collector')}.")


def _check_sources(
    context: typer.Context, files: list[Path] | None, collector: str | None, fleet_option: object
) -> None:
    if files and is_typed(context, "state"):
        raise UsageError("give an export or --state, not both")
    if collector and (files or is_typed(context, "state")):
        raise UsageError("give --collector alone, without an export or --state")
    if fleet_option and not collector:
        raise UsageError("--sidecar and --out are for a fleet: give --collector URL")
