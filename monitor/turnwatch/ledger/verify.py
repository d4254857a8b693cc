"""Verifies a whole ledger against the key and checkpoints that are known from outside it."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from turnwatch.core.errors import UsageError
from turnwatch.core.fleet import SealedEntry
from turnwatch.files.text import read_lines, read_text
from turnwatch.ledger import entries
from turnwatch.ledger.anchors import pruned_through, unanchored
from turnwatch.ledger.chain import UNSIGNED, TamperedError, Walk, anchored_by
from turnwatch.ledger.checkpoints import Checkpoint, missing, saved_checkpoint
from turnwatch.ledger.entries import Entry
from turnwatch.ledger.keys import KEY_NAME, Signer, parse_public_key, read_private_key
from turnwatch.store.store import NoStoreError, Store, clear_file_errors, state_folder

T = TypeVar("T")

# This says where the key came from. Whoever can rewrite a ledger can put their own key into it.
KeySource = Literal["given", "checkpoint", "folder", "ledger"]
Visit = Callable[[Entry], object]


class Trust(Struct, frozen=True):
    public_key: str | None = None
    source: KeySource = "ledger"
    kept: tuple[Checkpoint, ...] = ()
    is_copy: bool = False  # the lines are a collector's copy of the ledger


class Verdict(Struct, frozen=True, kw_only=True):
    intact: bool
    entries: int  # those before the fault, if there is one
    uncovered: int  # of those, how many follow the last good signature
    public_key: str | None
    key_source: KeySource
    bad_entry: int | None = None
    reason: str | None = None
    sealed: int = 0  # entries that were linked, but not hashed
    pruned: int = 0  # entries that are no longer held
    pruned_until: str | None = None  # by a signed anchor, none of them is later than this


Check = Callable[[Trust, Visit | None], Verdict]


def verify_export(file: Path, trust: Trust, visit: Visit | None = None) -> Verdict:
    verdict = verify(read_lines(file, "the export"), trust, visit)
    if verdict.intact and not verdict.entries:
        raise UsageError(f"the export {file} is empty")
    return verdict


def verify_store(folder: Path | None, trust: Trust, visit: Visit | None = None) -> Verdict:
    folder, given = state_folder(folder), trust.kept
    trust = with_local_trust(folder, trust)  # first, so that its checkpoint is not ahead of us
    try:
        with Store(folder, create=False) as store:
            # The folder's own checkpoint may lag, and so have been overtaken by pruning.
            pruned = pruned_through(store)
            kept = tuple(each for each in trust.kept if each in given or each.seq > pruned)
            return verify(store.ledger.lines(), replace(trust, kept=kept), visit)
    except NoStoreError:
        if trust.kept:
            return verify((), trust)
        raise


def verify(lines: Iterable[bytes], trust: Trust, visit: Visit | None = None) -> Verdict:
    """Verify the lines. `visit` sees each entry, which counts only if the verdict is intact."""
    walk, lines = _WalkWithGaps(trust.public_key), iter(lines)
    kept: dict[int, list[Checkpoint]] = {}
    for each in trust.kept:
        kept.setdefault(each.seq, []).append(each)
    faults: list[TamperedError] = []
    try:
        for entry in walk.follow(walk.read(lines, is_copy=trust.is_copy)):
            if walk.seq in kept:
                faults += [missing(c, walk.seq) for c in kept.pop(walk.seq) if c.hash != walk.head]
            if visit:
                visit(entry)
    except TamperedError as error:
        faults.append(error)
        if (gap := walk.unanchored_gap()) and not any(b'"kind":"anchor"' in rest for rest in lines):
            faults += gap
    else:
        faults += walk.unanchored_gap()
        if not faults and (old := [seq for seq in kept if seq < walk.resumed]):
            raise UsageError(
                f"checkpoint {old[0]} is in the part that was pruned: give a later one"
            )
        faults += [missing(each[0], walk.seq) for seq, each in kept.items() if seq >= walk.resumed]
        expected = trust.public_key and (walk.seq or trust.source == "given")
        if expected and not walk.covered:
            faults.append(TamperedError(1, UNSIGNED))
    fault = min(faults, key=lambda each: each.seq, default=None)
    good = fault.seq - 1 if fault else walk.seq
    pruned = walk.pruned if good >= walk.resumed - 1 else 0
    return Verdict(
        intact=fault is None,
        entries=good - pruned,
        uncovered=max(0, good - max(walk.covered, walk.resumed - 1)),
        public_key=walk.public_key,
        key_source=trust.source,
        bad_entry=fault.seq if fault else None,
        reason=fault.reason if fault else None,
        sealed=walk.sealed,
        pruned=pruned,
        pruned_until=walk.until if pruned and walk.anchored >= walk.resumed - 1 else None,
    )


def trust_in(public_key: str | None, checkpoint_files: Sequence[Path]) -> Trust:
    kept = tuple(found for file in checkpoint_files for found in read_checkpoints(file))
    if public_key is not None:
        trust = Trust(parse_public_key(public_key), "given", kept)
    else:
        trust = Trust(kept[0].public_key, "checkpoint", kept) if kept else Trust()
    for each in kept:
        if each.public_key != trust.public_key:
            raise UsageError(f"checkpoint {each.seq} is by another key than {trust.public_key}")
    return trust


def with_local_trust(folder: Path, trust: Trust) -> Trust:
    """Add the signing key, where it can be read, and the checkpoint beside the store."""
    local = saved_checkpoint(folder)
    key, source = trust.public_key, trust.source
    if key is None:
        with clear_file_errors(folder):
            if supplied := os.environ.get("TURNWATCH_KEY_FILE"):
                key, source = Signer(read_private_key(Path(supplied))).public_key, "given"
            elif os.access(folder / KEY_NAME, os.R_OK):
                key, source = Signer(read_private_key(folder / KEY_NAME)).public_key, "folder"
            elif local:
                key, source = local.public_key, "folder"
    return Trust(key, source, (*trust.kept, local) if local else trust.kept)


def read_checkpoints(file: Path) -> list[Checkpoint]:
    """Return the checkpoints in a JSON or JSON Lines file, such as a saved webhook body."""
    text = read_text(file)
    try:
        try:
            values = [msgspec.json.decode(text)]
        except msgspec.DecodeError:
            values = msgspec.json.Decoder().decode_lines(text)
        found = [msgspec.convert(each, Checkpoint) for each in _checkpoints_in(values)]
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file} is not a checkpoint in JSON: {error}") from error
    if not found:
        raise UsageError(f"{file} holds no checkpoint; `turnwatch ledger checkpoint` prints one")
    for each in found:
        if not each.is_genuine():
            raise TamperedError(each.seq, f"has a false signature in {file}")
    return found


class _WalkWithGaps(Walk):
    """Accepts sealed entries only in a collector's copy, and gaps there or under an anchor."""

    sealed = 0
    pruned = 0
    resumed = 0  # the first entry after the last gap
    to_anchor = 0  # entries up to this one are missing, which an anchor has yet to allow
    anchored = 0
    until: str | None = None
    _gap_after = 0

    def read(self, lines: Iterable[bytes], *, is_copy: bool) -> Iterator[bytes | SealedEntry]:
        for line in lines:
            # A collector has a gap further on if it lost entries that its sidecar had pruned.
            place = _decoded(line, _Place) if is_copy or not self.seq else None
            if place and place.seq > self.seq + 1:
                self._skip_to(place, needs_anchor=bool(self.seq) or not is_copy)
            sealed = None if entries.ends_with_hash(line) else _decoded(line, SealedEntry)
            if sealed and not is_copy:
                raise TamperedError(self.seq + 1, "is sealed: for a collector's copy, give --copy")
            self.sealed += bool(sealed)
            yield sealed or line

    def _skip_to(self, place: "_Place", *, needs_anchor: bool) -> None:
        if needs_anchor:
            self._gap_after = self._gap_after if self.to_anchor else self.seq
            self.to_anchor = place.seq - 1
        self.pruned += place.seq - 1 - self.seq
        self.seq, self.head, self.resumed = place.seq - 1, place.prev, place.seq

    def _step(self, line: bytes) -> Entry:
        entry = super()._step(line)
        if (through := anchored_by(entry)) > self.anchored:
            self.anchored, self.until = through, str(entry.get("until"))
        return entry

    def unanchored_gap(self) -> list[TamperedError]:
        if self.anchored >= self.to_anchor:
            return []
        return [unanchored(max(self.anchored, self._gap_after), self.to_anchor + 1)]


class _Place(Struct):
    seq: int
    prev: str


def _decoded(line: bytes, kind: type[T]) -> T | None:
    try:
        return msgspec.convert(entries.decode(line), kind)
    except ValueError:
        return None


def _checkpoints_in(value: object) -> Iterator[object]:
    if isinstance(value, dict) and value.get("kind") == "checkpoint":
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _checkpoints_in(item)
