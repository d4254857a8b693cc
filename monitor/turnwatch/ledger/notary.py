"""Signs the head of the chain, but only while the chain before it is intact."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec

from turnwatch.core.records import HeadSigned, Record
from turnwatch.files.writing import write_whole
from turnwatch.ledger import entries
from turnwatch.ledger.anchors import walk_from_start
from turnwatch.ledger.appending import append, redacted
from turnwatch.ledger.chain import UNSIGNED, TamperedError, Walk
from turnwatch.ledger.checkpoints import Checkpoint, missing, saved_checkpoint
from turnwatch.ledger.entries import Entry
from turnwatch.ledger.keys import LAST_CHECKPOINT_NAME, Signer
from turnwatch.store.store import Store

SHORT_CHAIN = 5000  # A chain with fewer entries is quick to verify whole.
_REREAD = 200  # Each signing rereads this many old entries, so that edits to them are noticed.


class Notary:
    """Remembers what this process has verified. After it finds a fault, every call raises it."""

    def __init__(self, signer: Signer) -> None:
        self._signer = signer
        self._verified = (0, entries.NO_HASH)  # the last entry, and its hash
        self._signed = self._verified  # its latest checkpoint, which may not be committed yet
        self._ever_signed = False
        self._rereading = self.new_walk()
        self._fault: TamperedError | None = None

    def resume(self, store: Store) -> int:
        """In a long chain, trust all up to the saved checkpoint. Return how many entries remain.

        A later signature hides no edit below it, since the hashes still lead to what was there.
        """
        with store.snapshot():
            ledger, kept = store.ledger, saved_checkpoint(store.folder)
            first = ledger.first()
            if kept and kept.seq - first >= SHORT_CHAIN and self._is_ours(store, kept):
                self._verified = max(self._verified, (kept.seq, kept.hash))
                self._ever_signed = True
            return ledger.head()[0] - max(self._verified[0], first - 1)

    def verify(self, store: Store) -> None:
        """Verify the entries that are not trusted yet, without locking out writers."""
        with self._remembering_faults(), store.snapshot():
            self._trust(self._walk_new(store))

    def new_walk(self) -> Walk:
        return Walk(self._signer.public_key)

    def reread(self, store: Store, walk: Walk, count: int) -> list[Entry]:
        """Advance the caller's walk through trusted entries. Return none once it has read all."""
        trusted = self._verified[0]  # Read it first, or it might be ahead of the snapshot.
        with self._remembering_faults(), store.snapshot():
            self._skip_pruned(store, walk)
            end = min(walk.seq + count, trusted)
            read = list(walk.follow(store.ledger.lines(after=walk.seq, until=end)))
            if walk.seq < end:
                raise TamperedError(walk.seq + 1, "is missing")
            return read

    def sign(
        self, store: Store, record: Record | None = None, *, hurry: bool = False
    ) -> Checkpoint:
        """Return the head's checkpoint, making one if needed. A transaction may be open.

        A record gets a signature of its own, which tells it from one that was slipped in.
        In a `hurry`, as for each of many alerts, no old entries are read again.
        """
        with self._remembering_faults(), store.transaction():
            if not (hurry or self.reread(store, self._rereading, _REREAD)):
                self._rereading = self.new_walk()
                self.reread(store, self._rereading, _REREAD)
            walk = self._walk_since_signed(store)
            self._check_against_earlier(store, walk)
            if record:
                append(store, redacted(record), self._signer)
            line = store.ledger.head()[1]
            if not line or entries.decode(line).get("kind") != HeadSigned.kind:
                append(store, redacted(HeadSigned()), self._signer)
                line = store.ledger.head()[1]
                store.after_commit(lambda: _save_checkpoint(store, line))
            signed = msgspec.json.decode(line, type=Checkpoint)
            walk.seq, walk.head, walk.covered = signed.seq, signed.hash, signed.seq
            self._signed = (signed.seq, signed.hash)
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
        self._skip_pruned(store, walk)
        walk.run(store.ledger.lines(after=walk.seq))
        return walk

    def _walk_since_signed(self, store: Store) -> Walk:
        """Verify from the last signature, so that each alert in a transaction is quick to sign."""
        seq, head = self._signed
        if seq <= self._verified[0] or entries.stated_hash(store.ledger.line(seq) or b"") != head:
            return self._walk_new(store)
        walk = Walk(self._signer.public_key, seq, head)
        walk.covered = seq
        walk.run(store.ledger.lines(after=seq))
        return walk

    def _skip_pruned(self, store: Store, walk: Walk) -> None:
        start = walk_from_start(store, self._signer.public_key)
        if walk.seq < start.seq:
            walk.seq, walk.head, walk.covered = start.seq, start.head, start.seq

    def _is_ours(self, store: Store, kept: Checkpoint) -> bool:
        held = entries.stated_hash(store.ledger.line(kept.seq) or b"")
        return (kept.public_key, kept.hash) == (self._signer.public_key, held)

    def _check_against_earlier(self, store: Store, walk: Walk) -> None:
        """Raise if the chain is consistent in itself, but is not the one seen before."""
        ledger, (seq, head) = store.ledger, self._verified
        if seq >= ledger.first() and entries.stated_hash(ledger.line(seq) or b"") != head:
            raise TamperedError(seq, "is not what was verified before")
        ledger.notice_rewrite()
        if ledger.rewritten:
            raise TamperedError(ledger.rewritten, "is not what was written")
        kept = saved_checkpoint(store.folder)
        is_due = kept and kept.seq >= ledger.first()  # a slow process may have put an old one back
        if kept and is_due and entries.stated_hash(ledger.line(kept.seq) or b"") != kept.hash:
            raise missing(kept, walk.seq)
        accounted_for = self._ever_signed or walk.covered or ledger.began_here or self._signer.new
        if walk.seq and not accounted_for:
            raise TamperedError(1, UNSIGNED)


def _save_checkpoint(store: Store, line: bytes) -> None:
    # It is written after the commit, so it may lag behind the ledger but is never ahead of it.
    # That makes a failure here harmless: the older copy stays.
    with suppress(OSError):
        write_whole(store.folder / LAST_CHECKPOINT_NAME, [line + b"\n"], new_mode=0o600)
