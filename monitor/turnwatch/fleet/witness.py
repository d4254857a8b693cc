"""Checks a sidecar's chain as it arrives, against the head that the collector holds."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec

from turnwatch.core.errors import StoreError
from turnwatch.core.fleet import SealedEntry, Sync
from turnwatch.core.records import Decision, Outcome, Stop
from turnwatch.core.text import one_line
from turnwatch.ledger import entries
from turnwatch.ledger.anchors import allowed_by
from turnwatch.ledger.chain import TamperedError, Walk
from turnwatch.ledger.entries import Entry

# The collector computes with the members of these kinds, so it checks their types.
_SHAPES: dict[str, type] = {shape.kind: shape for shape in (Decision, Stop, Outcome)}


class Head(NamedTuple):
    """Says how far a sidecar's chain is verified. Its fields are columns of `sidecars`."""

    ledger_seq: int = 0
    ledger_head: str = entries.NO_HASH
    ledger_signed: int = 0
    public_key: str | None = None
    ledger_fault: str | None = None


class TakenEntry(NamedTuple):
    seq: int
    hash: str
    line: bytes
    sealed: bool
    entry: Entry | None  # None if it is chained well, but lacks what its kind should have


def witness(
    head: Head, sync: Sync, held: Callable[[int, int], dict[int, str]]
) -> tuple[Head, list[TakenEntry]]:
    """Verifies a sync's entries, and returns the new head with the entries to store.

    `held` returns the hashes of the stored entries from one number to another.
    """
    if not head.ledger_fault and sync.after > head.ledger_seq:
        head = _past_pruned(head, sync)
    if head.ledger_fault or sync.after > head.ledger_seq:
        return head, []
    known = head.ledger_seq - sync.after
    walk = Walk(head.public_key, head.ledger_seq, head.ledger_head)
    walk.covered = head.ledger_signed
    taken: list[TakenEntry] = []
    fault = None
    try:
        _compare(head, sync, held)
        _follow(walk, sync.entries[known:], taken)
    except TamperedError as error:
        fault = one_line(f"entry {error.seq} {error.reason}", 500)
        taken = [each for each in taken if each.seq < error.seq]
    seq, hash = taken[-1][:2] if taken else head[:2]
    return Head(seq, hash, walk.covered, walk.public_key if walk.covered else None, fault), taken


def _past_pruned(head: Head, sync: Sync) -> Head:
    """Moves the head past what the sidecar has pruned, which a new collector never saw."""
    with suppress(StoreError):  # an anchor of a later format
        allowed = allowed_by(sync.anchor.encode(), head.public_key) if sync.anchor else 0
        if sync.after_hash and sync.after <= allowed:
            return head._replace(ledger_seq=sync.after, ledger_head=sync.after_hash)
    return head


def _compare(head: Head, sync: Sync, held: Callable[[int, int], dict[int, str]]) -> None:
    """Raises TamperedError if the sync contradicts entries that are already stored."""
    if sync.after and sync.after_hash is None:
        raise TamperedError(sync.after, "is missing or damaged: the ledger was cut or replaced")
    stated = dict(_stated_hashes(sync, head.ledger_seq))
    earlier = [seq for seq in stated if seq < head.ledger_seq]
    hashes = held(earlier[0], earlier[-1]) if earlier else {}
    hashes[head.ledger_seq] = head.ledger_head
    for seq, hash in stated.items():
        if hashes.get(seq, hash) != hash:
            raise TamperedError(seq, "is not the one that was reported: the ledger was replaced")


def _stated_hashes(sync: Sync, last: int) -> Iterator[tuple[int, str | None]]:
    if sync.after:
        yield sync.after, sync.after_hash
    for seq, sent in zip(range(sync.after + 1, last + 1), sync.entries, strict=False):
        if isinstance(sent, SealedEntry):
            yield seq, sent.hash
        else:
            line = sent.encode()
            yield seq, entries.stated_hash(line) if entries.matches_its_hash(line) else None


def _follow(walk: Walk, news: list[str | SealedEntry], taken: list[TakenEntry]) -> None:
    lines = [sent if isinstance(sent, SealedEntry) else sent.encode() for sent in news]
    try:
        for entry, sent in zip(walk.follow(lines), lines, strict=True):
            sealed = isinstance(sent, SealedEntry)
            line = sent if isinstance(sent, bytes) else entries.encode(entry)
            taken.append(TakenEntry(walk.seq, walk.head, line, sealed, _if_well_formed(entry)))
    except StoreError:  # a later format is no fault: the sidecar keeps it until we can read it
        walk.run([])


def _if_well_formed(entry: Entry) -> Entry | None:
    kind = entry.get("kind")
    if not (isinstance(kind, str) and isinstance(entry.get("run", ""), str)):
        return None
    try:
        if kind in _SHAPES:
            msgspec.convert(entry, _SHAPES[kind])
    except ValueError:
        return None
    return entry
