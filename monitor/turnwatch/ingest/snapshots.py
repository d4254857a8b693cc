"""Saves the state of a long transcript's reading, so that a later one can resume from it.

A snapshot quotes the agent, secrets and all, and loading one builds objects. So it is encrypted,
and opens only with the signing key, the very code that made it, and the unchanged transcript.
"""

import copyreg
import hashlib
import io
import os
import pickle
import sys
import time
import zlib
from collections.abc import Sequence
from pathlib import Path

import structlog
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec import Struct

import turnwatch
from turnwatch.clock import Clock
from turnwatch.core.formats.base import Format
from turnwatch.core.formats.registry import named
from turnwatch.core.policy.schema import Policy
from turnwatch.core.text import storable
from turnwatch.core.timelines import Timelines
from turnwatch.ingest.liveness import RereadLane
from turnwatch.ingest.open_runs import Places
from turnwatch.ledger.keys import Signer
from turnwatch.store.cursors import KEPT_SECONDS, Cursor, SealedSnapshot
from turnwatch.store.database import Database
from turnwatch.store.store import Store
from turnwatch.transcripts.consumed import Consumed
from turnwatch.transcripts.file_pipeline import FilePipeline
from turnwatch.transcripts.follower import Bookmark
from turnwatch.transcripts.sources import consumed_of

log = structlog.get_logger()

# Reading is measured in lines, and a long line counts for several.
BYTES_A_LINE = 8192
LINES_WORTH_SAVING = 400
LINES_IN_A_BACKLOG = 10_000  # Even a sidecar that is restarted again and again makes progress.

_NONCE = 12
_REDUCERS = {**copyreg.dispatch_table, Format: lambda format: (named, (format.name,))}


class Snapshot(Struct, kw_only=True):
    bookmark: Bookmark
    policies: Sequence[Policy]
    pipeline: FilePipeline
    lanes: dict[str, RereadLane]
    timelines: Timelines
    lines: int
    runs: Places


class OpenedSnapshot(Struct):
    snapshot: Snapshot
    is_all: bool  # Nothing was chained from the transcript after this snapshot.


def is_due(work: int, saved: int, modified: float, *, behind: bool, leaving: bool) -> bool:
    """Tell whether to take a snapshot. `work` was read, and the last snapshot holds `saved`."""
    # `modified` is the file's own time, so it is compared with the system's clock.
    if work < LINES_WORTH_SAVING or modified < time.time() - KEPT_SECONDS:
        return False
    return work - saved >= (1 if leaving else LINES_IN_A_BACKLOG if behind else LINES_WORTH_SAVING)


class Snapshots:
    """Seals, stores and opens snapshots. It is safe to use from any thread."""

    def __init__(self, database: Database, signer: Signer, owner: str, clock: Clock) -> None:
        self._database = database
        self._clock = clock
        self._owner = owner
        self._secret = signer.secret_for("snapshots") + _code_digest()

    def seal(self, snapshot: Snapshot, cursor: Cursor) -> SealedSnapshot:
        pickler = pickle.Pickler(pickled := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
        pickler.dispatch_table = _REDUCERS
        pickler.dump(snapshot)
        consumed, nonce = snapshot.bookmark.source.consumed, os.urandom(_NONCE)
        data = self._cipher(consumed, cursor).encrypt(
            nonce, zlib.compress(pickled.getbuffer(), 1), None
        )
        return SealedSnapshot(consumed.position, nonce + data)

    def save(self, path: Path, sealed: SealedSnapshot, store: Store) -> None:
        """Store a snapshot. Call it through the journal, after all that the saved part gave."""
        last_entry = store.ledger.last_for_transcript(storable(path))
        store.snapshots.put(path, self._owner, sealed, last_entry, self._clock.now())

    def open(self, path: Path, cursor: Cursor) -> OpenedSnapshot | None:
        with self._database.reader() as store:
            if (found := store.snapshots.get(path, self._owner)) is None:
                return None
            sealed, last_entry = found
            is_all = store.ledger.last_for_transcript(storable(path)) == last_entry
        try:
            consumed = consumed_of(path, sealed.position)
            nonce, data = sealed.data[:_NONCE], sealed.data[_NONCE:]
            packed = self._cipher(consumed, cursor).decrypt(nonce, data, None)
        except (InvalidTag, OSError, TypeError, ValueError):
            return None
        try:
            snapshot: Snapshot = pickle.loads(zlib.decompress(packed))
        except Exception as error:  # It holds objects of libraries too, which may have changed.
            log.warning("its snapshot does not load", path=path, cause=error)
            return None
        snapshot.bookmark.source.consumed = consumed
        return OpenedSnapshot(snapshot, is_all)

    def _cipher(self, consumed: Consumed, cursor: Cursor) -> AESGCM:
        place = ascii((self._owner, consumed.path, cursor.generation, cursor.opening)).encode()
        return AESGCM(hashlib.sha256(self._secret + consumed.digest + place).digest())


def _code_digest() -> bytes:
    """Hash the code that defines a snapshot's objects, in place of a format version."""
    found, package = hashlib.sha256(sys.version.encode()), Path(turnwatch.__file__).parent
    for part in ("core", "transcripts", "ingest"):
        for file in sorted((package / part).rglob("*.py")):
            found.update(file.read_bytes())
    return found.digest()
