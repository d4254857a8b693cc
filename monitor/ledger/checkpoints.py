"""Checkpoints: entries that sign all before them."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from monitor.ledger import entries
from monitor.ledger.chain import TamperedError
from monitor.ledger.keys import LAST_CHECKPOINT_NAME, is_signed
from monitor.store.store import Store


class Checkpoint(Struct, frozen=True):
    """An entry that signs all before it. A copy kept elsewhere shows a cut tail or a swap."""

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
    """Every entry as a line of JSON, with its newline."""
    with store.clear_errors():
        for line in store.ledger.lines():
            yield line + b"\n"


def kept_in(folder: Path) -> Checkpoint | None:
    """The copy of a recent checkpoint that lies beside the store."""
    try:
        kept = msgspec.json.decode((folder / LAST_CHECKPOINT_NAME).read_bytes(), type=Checkpoint)
    except (OSError, ValueError):
        return None  # as good as deleted, which whoever could damage it could do too
    return kept if kept.is_genuine() else None


def missing(kept: Checkpoint, head: int) -> TamperedError:
    """The fault of a chain that does not hold a checkpoint that was signed for it."""
    if head < kept.seq:
        return TamperedError(
            head + 1, f"is missing: a checkpoint shows that the ledger had {kept.seq} entries"
        )
    return TamperedError(
        kept.seq, "is not the checkpoint that was kept: the ledger was rewritten or swapped"
    )
