"""Verifies a ledger for a command, and puts the verdict into words."""

import sqlite3
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import asdict

from turnwatch.core.text import one_line
from turnwatch.ledger import entries
from turnwatch.ledger.verify import Check, Trust, Verdict
from turnwatch.terminal import print_json

if TYPE_CHECKING:
    from turnwatch.ledger.crosscheck import Comparison

TAMPERED = 3


_KEY_SOURCES = {
    "given": "which you gave.",
    "checkpoint": "the key of the checkpoint that you gave.",
    "folder": "from the state folder. Whoever can write there could have replaced key and ledger"
    " alike; --public-key rules that out.",
    "ledger": "as the ledger itself says. Anyone can sign a forgery with a key of their own;"
    " --public-key rules that out.",
}


def verify_and_print(name: str, check: Check, trust: Trust, transcripts: bool, json: bool) -> bool:
    """Prints the verdict on one ledger, and returns whether it is intact."""
    with closing(_VerifiedCommands()) as commands:
        verdict = check(trust, commands.see if transcripts else None)
        compared = commands.compared(verdict) if transcripts and verdict.intact else None
    intact = verdict.intact and not any(each.discrepancies for each in compared or ())
    if json:
        fields = asdict(verdict) | {"intact": intact, "transcripts": compared}
        print_json(fields | {"ledger": name} if name else fields)
    else:
        lines = in_words(verdict) + ([] if compared is None else _comparisons_in_words(compared))
        print("\n  ".join([f"{one_line(name, 1000)}:", *lines]) if name else "\n".join(lines))
    return intact


def in_words(verdict: Verdict) -> list[str]:
    if not verdict.intact:
        return [one_line(f"Tampered: entry {verdict.bad_entry} {verdict.reason}.", 400)]
    size = f"{verdict.entries:,} {'entry' if verdict.entries == 1 else 'entries'}"
    summary = f"Intact: {size}, {verdict.uncovered:,} not covered by a checkpoint."
    if verdict.sealed:
        summary += f" {verdict.sealed:,} sealed: linked, but their content is unchecked."
    if verdict.pruned_until:
        summary += (
            f" {verdict.pruned:,} earlier ones were pruned, as a signed anchor allows;"
            f" nothing is known of them, and none was later than {one_line(verdict.pruned_until)}."
        )
    elif verdict.pruned:
        summary += f" The collector has pruned the {verdict.pruned:,} before them."
    if verdict.uncovered == verdict.entries:
        return [summary, "Nothing is signed, so anyone could have written this chain."]
    key = one_line(str(verdict.public_key))
    return [summary, f"Signed by {key}, {_KEY_SOURCES[verdict.key_source]}"]


def _comparisons_in_words(compared: "list[Comparison]") -> list[str]:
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


class _VerifiedCommands:
    """Sorts a ledger's commands by transcript, in a temporary file rather than in memory."""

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
