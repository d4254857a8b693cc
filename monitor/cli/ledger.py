import sqlite3
import sys
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from monitor.cli.options import Json, KeyFile, State, new_app
from monitor.cli.output import print_json
from monitor.cli.verdicts import TAMPERED, Checkpoints, PublicKey, in_words
from monitor.core.errors import UsageError
from monitor.core.text import one_line
from monitor.ledger import entries
from monitor.ledger.checkpoints import export_lines
from monitor.ledger.keys import Signer
from monitor.ledger.notary import Notary
from monitor.ledger.verify import trust_in, verify_export, verify_store
from monitor.store.store import Store

if TYPE_CHECKING:
    from monitor.ledger.crosscheck import Comparison

app = new_app()


@app.callback()
def ledger() -> None:
    """Export or verify the ledger."""


@app.command()
def export(state: State = None, json: Json = False) -> None:
    """Print every entry as a line of JSON."""
    with Store(state, create=False) as store:
        sys.stdout.buffer.writelines(export_lines(store))
    sys.stdout.flush()


@app.command()
def verify(
    context: typer.Context,
    file: Annotated[
        Path | None, typer.Argument(metavar="[EXPORT]", help="An export; - is standard input.")
    ] = None,
    state: State = None,
    public_key: PublicKey = None,
    checkpoint: Checkpoints = None,
    transcripts: Annotated[
        bool, typer.Option("--transcripts", help="Also hold the transcripts against the ledger.")
    ] = False,
    json: Json = False,
) -> None:
    """Check every hash and signature, and name the first bad entry.

    Exit codes: 0 intact, 3 tampered.
    """
    if file and getattr(context.get_parameter_source("state"), "name", "") == "COMMANDLINE":
        raise UsageError("give an export or --state, not both")
    trust = trust_in(public_key, checkpoint or ())
    with closing(_Commands()) as commands:
        visit = commands.see if transcripts else None
        verdict = verify_export(file, trust, visit) if file else verify_store(state, trust, visit)
        compared = commands.compared() if transcripts and verdict.intact else None
    intact = verdict.intact and not any(each.discrepancies for each in compared or ())
    if json:
        print_json(msgspec.structs.asdict(verdict) | {"intact": intact, "transcripts": compared})
    else:
        print("\n".join(in_words(verdict) + ([] if compared is None else _in_words(compared))))
    raise typer.Exit(0 if intact else TAMPERED)


@app.command("key")
def public_key(state: State = None, key: KeyFile = None, json: Json = False) -> None:
    """Print the public key, to keep elsewhere and give to --public-key."""
    public = Signer.load(state, key).public_key
    if json:
        print_json({"public_key": public})
    else:
        print(public)


@app.command()
def checkpoint(state: State = None, key: KeyFile = None, json: Json = False) -> None:
    """Sign the head and print the checkpoint, to keep elsewhere and give to --checkpoint."""
    with Store(state, create=False) as store:
        print_json(Notary(Signer.load(store.folder, key)).verify_and_sign(store))


class _Commands:
    """The verified commands, sorted by transcript in a temporary file rather than in memory."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE commands (path, entry)")

    def see(self, entry: entries.Entry) -> None:
        if entry.get("kind") == "command" and isinstance(entry.get("path"), str):
            row = (entries.encode(entry["path"]), entries.encode(entry))
            self._db.execute("INSERT INTO commands VALUES (?, ?)", row)

    def compared(self) -> "list[Comparison]":
        from monitor.ledger.crosscheck import compare

        rows = self._db.execute("SELECT * FROM commands ORDER BY path, rowid")
        groups = ([entries.decode(row[1]) for row in g] for _, g in groupby(rows, lambda r: r[0]))
        return [compare(Path(chained[0]["path"]), chained) for chained in groups]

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
