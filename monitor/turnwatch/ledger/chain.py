"""Verifies a chain one line at a time, in constant memory."""

from collections.abc import Iterable, Iterator

from turnwatch.core.errors import StoreError, TurnwatchError
from turnwatch.core.fleet import SealedEntry
from turnwatch.core.records import Anchor, HeadSigned
from turnwatch.ledger import entries
from turnwatch.ledger.entries import Entry
from turnwatch.ledger.keys import is_signed

UNSIGNED = "and all after it are under no signature: the checkpoints were removed"
# A signature vouches for all before it, so only the last of so many is checked unless it fails.
_SIGNATURES_A_BATCH = 64
_SIGNED_KINDS = (HeadSigned.kind, Anchor.kind)


class TamperedError(TurnwatchError):
    """The ledger was tampered with. `seq` is the first entry that is known to be bad."""

    exit_code = 3

    def __init__(self, seq: int, reason: str) -> None:
        super().__init__(f"the ledger was tampered with: entry {seq} {reason}")
        self.seq = seq
        self.reason = reason


class Walk:
    """Verifies entries in order, from the chain's start or from one that is already trusted."""

    def __init__(self, public_key: str | None, seq: int = 0, head: str = entries.NO_HASH) -> None:
        self.public_key = public_key  # if None, it becomes that of the first signed entry
        self.seq = seq
        self.head = head
        self.covered = 0  # the last entry whose signature was found good
        self._unchecked: list[tuple[int, bytes]] = []

    def follow(self, lines: Iterable[bytes | SealedEntry]) -> Iterator[Entry]:
        """Yield each entry. None of them can be trusted until this ends without an error."""
        try:
            for line in lines:
                yield self._link(line) if isinstance(line, SealedEntry) else self._step(line)
        except TamperedError:
            self._check_signatures()  # a bad signature before it would be the first fault
            raise
        self._check_signatures()

    def run(self, lines: Iterable[bytes]) -> None:
        for _ in self.follow(lines):
            pass

    def _step(self, line: bytes) -> Entry:
        seq = self.seq + 1
        try:
            entry = entries.decode(line)
        except ValueError:
            raise TamperedError(seq, "is not a JSON object") from None
        if not entries.matches_its_hash(line):
            raise TamperedError(seq, "does not match its hash")
        if entry.get("v") != entries.VERSION:
            raise _unknown_version(seq, entry.get("v"))
        self._check_place(entry)
        if "signature" in entry or "proof" in entry or entry.get("kind") in _SIGNED_KINDS:
            self._note_signature(seq, entry, line)
        self.seq, self.head = seq, entries.stated_hash(line)
        return entry

    def _link(self, sealed: SealedEntry) -> Entry:
        """Check only the position of a sealed entry, since its text is not here to be hashed."""
        entry = sealed.members | {"seq": sealed.seq, "prev": sealed.prev, "hash": sealed.hash}
        self._check_place(entry)
        self.seq, self.head = sealed.seq, sealed.hash
        return entry

    def _check_place(self, entry: Entry) -> None:
        seq = self.seq + 1
        if entry.get("seq") != seq:
            raise TamperedError(seq, f"is missing: entry {entry.get('seq')} is in its place")
        if entry.get("prev") != self.head:
            raise TamperedError(seq, "does not follow the entry before: one was rewritten")

    def _note_signature(self, seq: int, entry: Entry, line: bytes) -> None:
        public_key = entry.get("public_key")
        if not isinstance(public_key, str) or "signature" not in entry:
            raise TamperedError(seq, "should be signed, and is not")
        self.public_key = self.public_key or public_key
        if public_key != self.public_key:
            raise TamperedError(seq, f"is signed by another key than {self.public_key}")
        self._unchecked.append((seq, line))
        if len(self._unchecked) == _SIGNATURES_A_BATCH:
            self._check_signatures()

    def _check_signatures(self) -> None:
        batch, self._unchecked = self._unchecked, []
        if batch and self._is_signed(batch[-1][1]):
            self.covered = batch[-1][0]
            return
        for seq, line in batch:
            if not self._is_signed(line):
                raise TamperedError(
                    seq,
                    f"has a false signature: entries {self.covered + 1} to {seq} were rewritten",
                )
            self.covered = seq

    def _is_signed(self, line: bytes) -> bool:
        body, signature = entries.split_signature(line)
        return is_signed(entries.message(body), signature, self.public_key or "")


def anchored_by(entry: Entry) -> int:
    """Return how many entries this one allows to be dropped, if its signature is good."""
    if entry.get("kind") != Anchor.kind or not isinstance(entry.get("through"), int):
        return 0
    if entry.get("version") != 1:
        raise _unknown_version(entry["seq"], entry.get("version"))
    return int(entry["through"])


def _unknown_version(seq: int, version: object) -> TurnwatchError:
    if isinstance(version, int) and version > entries.VERSION:
        return StoreError(f"entry {seq} has format {version}, from a later release of turnwatch")
    return TamperedError(seq, "has no format version")
