"""Signing the chain's head, and only while the chain beneath it is sound."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec

from monitor.core.records import HeadSigned, Record
from monitor.files.drafts import write_whole
from monitor.ledger import entries
from monitor.ledger.appending import append, redacted
from monitor.ledger.chain import UNSIGNED, TamperedError, Walk
from monitor.ledger.checkpoints import Checkpoint, kept_in, missing
from monitor.ledger.keys import LAST_CHECKPOINT_NAME, Signer
from monitor.store.store import Store

_REREAD = 200  # old entries at each signing, so that an edit deep down is noticed too


class Notary:
    """What one process has verified of one store. Once it finds a fault, every call raises it."""

    def __init__(self, signer: Signer) -> None:
        self._signer = signer
        self._verified = (0, entries.NO_HASH)  # the last entry, and its hash
        self._ever_signed = False
        self._rereading = Walk(signer.public_key)
        self._fault: TamperedError | None = None

    def verify(self, store: Store) -> None:
        """Read what is new, with nobody locked out. The first call reads the whole chain."""
        with self._remembering_faults(), store.clear_errors():
            self._trust(self._walk_new(store))

    def sign(self, store: Store, record: Record | None = None) -> Checkpoint:
        """The checkpoint of the head, made if need be. It may be inside a transaction.

        A record gets a signature of its own, which tells it from one that was slipped in.
        """
        with self._remembering_faults(), store.transaction():
            self._reread_some(store)
            walk = self._walk_new(store)
            self._check_against_memory(store, walk)
            if record:
                append(store, redacted(record), self._signer)
            line = store.ledger.head()[1]
            if not line or entries.decode(line).get("kind") != HeadSigned.kind:
                append(store, redacted(HeadSigned()), self._signer)
                line = store.ledger.head()[1]
                store.after_commit(lambda: _keep(store, line))
            signed = msgspec.json.decode(line, type=Checkpoint)
            walk.seq, walk.head, walk.covered = signed.seq, signed.hash, signed.seq
            store.after_commit(lambda: self._trust(walk))
            return signed

    def verify_and_sign(self, store: Store, record: Record | None = None) -> Checkpoint:
        self.verify(store)
        return self.sign(store, record)

    @contextmanager
    def _remembering_faults(self) -> Iterator[None]:
        if self._fault:
            raise self._fault.with_traceback(None)
        try:
            yield
        except TamperedError as fault:
            self._fault = fault
            raise

    def _trust(self, walk: Walk) -> None:
        self._verified = max(self._verified, (walk.seq, walk.head))
        self._ever_signed |= walk.covered > 0

    def _walk_new(self, store: Store) -> Walk:
        walk = Walk(self._signer.public_key, *self._verified)
        walk.run(store.ledger.lines(after=walk.seq))
        return walk

    def _reread_some(self, store: Store) -> None:
        if self._rereading.seq >= self._verified[0]:
            self._rereading = Walk(self._signer.public_key)
        walk = self._rereading
        end = min(walk.seq + _REREAD, self._verified[0])
        walk.run(store.ledger.lines(after=walk.seq, until=end))
        if walk.seq < end:
            raise TamperedError(walk.seq + 1, "is missing")

    def _check_against_memory(self, store: Store, walk: Walk) -> None:
        """A chain can be sound in itself, and yet not the one that was here before."""
        ledger, (seq, head) = store.ledger, self._verified
        if seq and entries.stated_hash(ledger.line(seq) or b"") != head:
            raise TamperedError(seq, "is not what was verified before")
        ledger.notice_rewrite()
        if ledger.rewritten:
            raise TamperedError(ledger.rewritten, "is not what was written")
        kept = kept_in(store.folder)
        if kept and entries.stated_hash(ledger.line(kept.seq) or b"") != kept.hash:
            raise missing(kept, walk.seq)
        accounted_for = self._ever_signed or walk.covered or ledger.began_here or self._signer.new
        if walk.seq and not accounted_for:
            raise TamperedError(1, UNSIGNED)


def _keep(store: Store, line: bytes) -> None:
    # It is written after the commit, so it may lag behind the ledger but is never ahead of it.
    # That makes a failure here harmless: the older copy stays.
    with suppress(OSError):
        write_whole(store.folder / LAST_CHECKPOINT_NAME, [line + b"\n"], new_mode=0o600)
