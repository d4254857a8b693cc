import sqlite3
import sys
from contextlib import ExitStack, closing
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import asdict, replace

from turnwatch.cli.options import CollectorUrl, Json, KeyFile, State, is_typed, new_app
from turnwatch.core.errors import UsageError
from turnwatch.core.text import one_line
from turnwatch.files.text import read_lines
from turnwatch.ledger import entries
from turnwatch.ledger.checkpoints import export_lines
from turnwatch.ledger.keys import Signer
from turnwatch.ledger.notary import Notary
from turnwatch.ledger.verify import (
    Check,
    Trust,
    Verdict,
    Visit,
    trust_in,
    verify_export,
    verify_store,
)
from turnwatch.ledger.verify import verify as verify_lines
from turnwatch.remote import collector as fleet_ledgers
from turnwatch.remote.collector import Collector
from turnwatch.store.store import Store
from turnwatch.terminal import counted, print_json
from turnwatch.views.ledger import TAMPERED, Checkpoints, PublicKey, in_words

if TYPE_CHECKING:
    from turnwatch.ledger.crosscheck import Comparison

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
            checks = _checks_of(files)
        else:
            checks = {"": partial(verify_store, state)}
        if checkpoint and len(checks) > 1:
            raise UsageError(f"a checkpoint is of one ledger, and here are {len(checks):,}")
        bad = sum(not _show(name, each, trust, transcripts, json) for name, each in checks.items())
    if len(checks) > 1 and not json:
        print(f"Of {len(checks):,} ledgers, {len(checks) - bad:,} intact and {bad:,} not.")
    raise typer.Exit(TAMPERED if bad else 0)


def _check_sources(
    context: typer.Context, files: list[Path] | None, collector: str | None, fleet_option: object
) -> None:
    if files and is_typed(context, "state"):
        raise UsageError("give an export or --state, not both")
    if collector and (files or is_typed(context, "state")):
        raise UsageError("give --collector alone, without an export or --state")
    if fleet_option and not collector:
        raise UsageError("--sidecar and --out are for a fleet: give --collector URL")


def _checks_of(paths: list[Path]) -> dict[str, Check]:
    """By name, unless one file was asked for. Among many, an empty one was cut."""
    from turnwatch.views.exported import ledgers_in

    def check(file: Path, trust: Trust, visit: Visit | None) -> Verdict:
        verdict = verify_lines(read_lines(file, "the export"), trust, visit)
        if verdict.intact and not verdict.entries:
            return replace(verdict, intact=False, bad_entry=1, reason="is missing: it is empty")
        return verdict

    files = ledgers_in(paths)
    if files == paths[:1]:
        return {"": partial(verify_export, files[0])}
    return {str(file): partial(check, file) for file in files}


def _show(name: str, check: Check, trust: Trust, transcripts: bool, json: bool) -> bool:
    with closing(_Commands()) as commands:
        verdict = check(trust, commands.see if transcripts else None)
        compared = commands.compared(verdict) if transcripts and verdict.intact else None
    intact = verdict.intact and not any(each.discrepancies for each in compared or ())
    if json:
        fields = asdict(verdict) | {"intact": intact, "transcripts": compared}
        print_json(fields | {"ledger": name} if name else fields)
    else:
        lines = in_words(verdict) + ([] if compared is None else _in_words(compared))
        print("\n  ".join([f"{one_line(name, 1000)}:", *lines]) if name else "\n".join(lines))
    return intact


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
    Store(state, create=False).close()  # a mistyped folder is not made
    with Store(state) as store, store.transaction():
        print(f"Forgot {counted(store.unreported.forget_collectors(), 'collector')}.")


class _Commands:
    """The verified commands, sorted by transcript in a temporary file rather than in memory."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE commands (path, entry)")

    def see(self, entry: entries.Entry) -> None:
        if entry.get("kind") == "command" and isinstance(entry.get("path"), str):
            row = (entries.encode(entry["path"]), entries.encode(entry))
            self._db.execute("INSERT INTO commands VALUES (?, ?)", row)

    def compared(self, verdict: Verdict) -> "list[Comparison]":
        from turnwatch.ledger.crosscheck import compare

        rows = self._db.execute("SELECT * FROM commands ORDER BY path, rowid")
        groups = ([entries.decode(row[1]) for row in g] for _, g in groupby(rows, lambda r: r[0]))
        is_pruned = verdict.pruned > 0
        return [compare(Path(each[0]["path"]), each, is_pruned=is_pruned) for each in groups]

    def close(self) -> None:
        self._db.close()


def _in_words(compared: "list[Comparison]") -> list[str]:
    lines = []
    for each in compared:
        lines += [
            f"Tampered: {found.path}:{found.line} (entry {found.seq}):"
            f" `{one_line(found.command, 100)}` was {found.was}, now {found.now}."
            for found in each.discrepancies
        ]
        if each.unchecked:
            lines.append(f"Unchecked: {each.unchecked:,} in {each.path}: {each.why_unchecked}.")
    lines.append(
        f"Results in transcripts: {sum(each.matching for each in compared):,} match,"
        f" {sum(len(each.discrepancies) for each in compared):,} differ,"
        f" {sum(each.unchecked for each in compared):,} unchecked."
    )
    return [one_line(line, 1000) for line in lines]
