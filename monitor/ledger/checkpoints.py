"""Signing the chain's head, and only while the chain beneath it is sound."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
from msgspec import Struct

from monitor.ledger import entries
from monitor.ledger.chain import UNSIGNED, Walk
from monitor.ledger.chain import TamperedError as TamperedError
from monitor.ledger.keys import LAST_CHECKPOINT_NAME, is_signed
from monitor.ledger.keys import Signer as Signer
from monitor.store.store import Store

_PATROL = 200  # old entries read again at each call, so that an edit deep down is noticed too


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


def checkpoint(store: Store, signer: Signer) -> Checkpoint | None:
    """Sign the head if it has moved, or raise TamperedError. It may be inside a transaction.

    Call it once before anything is appended: that call reads the whole chain, and opens a new one.
    """
    return _notary(store, signer).sign(store, None)


def latest_checkpoint(store: Store, signer: Signer) -> Checkpoint:
    """Like `checkpoint`, but where the head has not moved it gives the one that signs it."""
    with store.transaction():
        checkpoint(store, signer)
        return msgspec.json.decode(store.ledger.head()[1], type=Checkpoint)


def append_signed(store: Store, signer: Signer, kind: str, fields: Mapping[str, Any]) -> None:
    """Append an entry with a signature of its own, which tells it from one that was slipped in."""
    _notary(store, signer).sign(store, (kind, fields))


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


class _Notary:
    """What one process has verified of one store, so that each entry is verified once."""

    def __init__(self, signer: Signer) -> None:
        self.signer = signer
        self._seq, self._head = 0, entries.NO_HASH
        self._ever_signed = False
        self._patrol = Walk(signer.public_key)
        self._fault: TamperedError | None = None

    def sign(self, store: Store, entry: tuple[str, Mapping[str, Any]] | None) -> Checkpoint | None:
        if self._fault:
            raise self._fault.with_traceback(None)
        try:
            with store.clear_errors():
                if not self._seq and not store.db.in_transaction:
                    self._trust(self._verify_new(store))  # the long read, with nobody locked out
                self._verify_old(store)
            with store.transaction():
                return self._sign(store, entry)
        except TamperedError as fault:
            self._fault = fault
            raise

    def _sign(self, store: Store, entry: tuple[str, Mapping[str, Any]] | None) -> Checkpoint | None:
        ledger = store.ledger
        walk = self._verify_new(store)
        self._verify_memory(store, walk)
        if entry:
            ledger.append(*entry, signer=self.signer)
        elif walk.seq and entries.decode(ledger.head()[1]).get("kind") == "checkpoint":
            store.after_commit(lambda: self._trust(walk))
            return None
        ledger.append("checkpoint", {}, signer=self.signer)
        line = ledger.head()[1]
        signed = msgspec.json.decode(line, type=Checkpoint)
        walk.seq, walk.head, walk.covered = signed.seq, signed.hash, signed.seq
        store.after_commit(lambda: self._trust(walk))
        store.after_commit(lambda: _keep(store.folder, line))
        return signed

    def _trust(self, walk: Walk) -> None:
        self._seq, self._head = walk.seq, walk.head
        self._ever_signed |= walk.covered > 0

    def _verify_new(self, store: Store) -> Walk:
        walk = Walk(self.signer.public_key, self._seq, self._head)
        walk.run(store.ledger.lines(after=self._seq))
        return walk

    def _verify_old(self, store: Store) -> None:
        if self._patrol.seq >= self._seq:
            self._patrol = Walk(self.signer.public_key)
        start, end = self._patrol.seq, min(self._patrol.seq + _PATROL, self._seq)
        self._patrol.run(store.ledger.lines(after=start, until=end))
        if self._patrol.seq < end:
            raise TamperedError(self._patrol.seq + 1, "is missing")

    def _verify_memory(self, store: Store, walk: Walk) -> None:
        """A chain can be sound in itself, and yet not the one that was here before."""
        ledger = store.ledger
        if self._seq and entries.stated_hash(ledger.line(self._seq) or b"") != self._head:
            raise TamperedError(self._seq, "is not what was verified before")
        ledger.notice_rewrite()
        if ledger.rewritten:
            raise TamperedError(ledger.rewritten, "is not what was written")
        kept = kept_in(store.folder)
        if kept and entries.stated_hash(ledger.line(kept.seq) or b"") != kept.hash:
            raise missing(kept, walk.seq)
        accounted_for = self._ever_signed or walk.covered or ledger.began_here or self.signer.new
        if walk.seq and not accounted_for:
            raise TamperedError(1, UNSIGNED)


_notaries: WeakKeyDictionary[Store, _Notary] = WeakKeyDictionary()


def _notary(store: Store, signer: Signer) -> _Notary:
    if store not in _notaries or _notaries[store].signer.public_key != signer.public_key:
        _notaries[store] = _Notary(signer)
    return _notaries[store]


def _keep(folder: Path, line: bytes) -> None:
    # It is written after the commit, so it may lag behind the ledger but is never ahead of it.
    # That makes a failure here harmless: the older copy stays.
    with suppress(OSError):
        descriptor, name = tempfile.mkstemp(dir=folder)
        draft = Path(name)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(line + b"\n")
            draft.replace(folder / LAST_CHECKPOINT_NAME)
        finally:
            draft.unlink(missing_ok=True)
