"""Anchors: signed entries that allow the start of the chain to be dropped. Checkpoints: entries that sign all before them."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from turnwatch.core.records import Anchor
from turnwatch.ledger import entries
from turnwatch.ledger.chain import TamperedError, Walk, anchored_by
from turnwatch.ledger.keys import LAST_CHECKPOINT_NAME, is_signed
from turnwatch.store.store import Store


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


MAX_COMMITS = 100
_KEY = "anchor-"
_PREV = re.compile(rb'"prev":"([0-9a-f]{64})"')


def anchor(through: int, until: str, commits: tuple[str, ...] = ()) -> Anchor:
    return Anchor(key=f"{_KEY}{through:016x}", through=through, until=until, commits=commits)


def short_commit(commit: str | None) -> str:
    return (commit or "")[:12]


def with_commits(earlier: Sequence[str], later: Sequence[str]) -> tuple[str, ...]:
    return (*(commit for commit in earlier if commit not in later), *later)[-MAX_COMMITS:]


def latest_anchor(store: Store) -> bytes | None:
    return store.ledger.last_with_key(_KEY)


def allowed_by(line: bytes | None, public_key: str | None) -> int:
    """How many entries this anchor lets go; none, unless it is genuine."""
    try:
        entry = entries.decode(line or b"")
        Walk(public_key, int(entry["seq"]) - 1, entry["prev"]).run([line or b""])
    except (TamperedError, ValueError, KeyError, TypeError, OverflowError):
        return 0
    return anchored_by(entry)


def pruned_through(store: Store) -> int:
    """The last entry that was dropped under an anchor, whoever signed that; else 0."""
    dropped = store.ledger.first() - 1
    return dropped if dropped and dropped <= allowed_by(latest_anchor(store), None) else 0


def unanchored(allowed: int, first: int) -> TamperedError:
    return TamperedError(
        allowed + 1, f"is missing: entry {first} is in its place, and no signed anchor allows that"
    )


def walk_from_start(store: Store, public_key: str) -> Walk:
    """A walk that stands before the first entry. Call it inside a snapshot or a transaction."""
    first = store.ledger.first()
    if first == 1:
        return Walk(public_key)
    if (allowed := allowed_by(latest_anchor(store), public_key)) < first - 1:
        raise unanchored(allowed, first)
    return Walk(public_key, first - 1, hash_before(store.ledger.line(first) or b""))


def hash_before(line: bytes) -> str:
    """As the line states it. A damaged one is found by whoever walks it."""
    found = _PREV.search(line)
    return found[1].decode() if found else entries.NO_HASH
