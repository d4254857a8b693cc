"""What `ledger` and `check` share: the options about keys, and the verdict in words."""

from pathlib import Path
from typing import Annotated

import typer

from turnwatch.core.text import one_line
from turnwatch.ledger.verify import Verdict

TAMPERED = 3

PublicKey = Annotated[
    str | None,
    typer.Option(
        "--public-key",
        envvar="TURNWATCH_PUBLIC_KEY",
        metavar="HEX|FILE",
        help="The key that must have signed the ledger.",
    ),
]
Checkpoints = Annotated[
    list[Path] | None,
    typer.Option(
        "--checkpoint",
        metavar="FILE",
        help="A checkpoint kept elsewhere, or a saved webhook body, that the ledger must hold.",
    ),
]

_KEY_SOURCES = {
    "given": "which you gave.",
    "checkpoint": "the key of the checkpoint that you gave.",
    "folder": "from the state folder. Whoever can write there could have replaced key and ledger"
    " alike; --public-key rules that out.",
    "ledger": "as the ledger itself says. Anyone can sign a forgery with a key of their own;"
    " --public-key rules that out.",
}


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
