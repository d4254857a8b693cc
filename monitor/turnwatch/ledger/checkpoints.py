"""Reads and checks checkpoints, the entries that sign everything before them."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from turnwatch.ledger import entries
from turnwatch.ledger.chain import TamperedError
from turnwatch.ledger.keys import LAST_CHECKPOINT_NAME, is_signed
from turnwatch.store.store import Store


class Checkpoint(Struct, frozen=True):
    """Signs all entries before it. A copy kept elsewhere reveals a cut or swapped ledger."""

    v: int
    seq: int
    kind: str
    time: str
    prev: str
    public_key: str
    signature: str
    hash: str

    def is_genuine(self) -> bool:
        members = msgspec.structs.asdict(self)
        del members["signature"], members["hash"]
        body = entries.body_of(members)
        line = entries.with_hash(entries.with_signature(body, self.signature))
        return entries.stated_hash(line) == self.hash and is_signed(
            entries.message(body), self.signature, self.public_key
        )


def export_lines(store: Store) -> Iterator[bytes]:
    """Yield every entry as a line of JSON, with its newline."""
    with store.clear_errors():
        for line in store.ledger.lines():
            yield line + b"\n"


def saved_checkpoint(folder: Path) -> Checkpoint | None:
    """Return the recent checkpoint that is saved beside the store, if it is genuine."""
    try:
        kept = msgspec.json.decode((folder / LAST_CHECKPOINT_NAME).read_bytes(), type=Checkpoint)
    except (OSError, ValueError):
        return None  # Whoever could damage the file could also have deleted it.
    return kept if kept.is_genuine() else None


def missing(kept: Checkpoint, head: int) -> TamperedError:
    """Return the error for a chain that lacks a checkpoint that was signed for it."""
    if head < kept.seq:
        return TamperedError(
            head + 1, f"is missing: a checkpoint shows that the ledger had {kept.seq} entries"
        )
    return TamperedError(
        kept.seq, "is not the checkpoint that was kept: the ledger was rewritten or swapped"
    )
