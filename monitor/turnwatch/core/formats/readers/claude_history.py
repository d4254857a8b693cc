"""Tracks a Claude Code session's title, and the records that a compaction has repeated."""

from hashlib import blake2b

from turnwatch.core.formats.base import Record
from turnwatch.core.formats.fields import Recent, label

# These records name a session, each in the given field. A later kind is preferred.
TITLES = {"summary": "summary", "ai-title": "aiTitle", "custom-title": "customTitle"}
_DIGEST_BYTES = 8
_MOST_RECORDS = 2**16


class WrittenRecords:
    def __init__(self) -> None:
        self.title: str | None = None
        self.is_compacted = False
        self._rank = 0
        self._seen = bytearray()  # Digests of the ids take a tenth of the memory of a set.
        self._latest = 0.0
        # These are kept by the id of the record that each one awaits.
        self._summaries: Recent[Record] = Recent()

    def is_repeat(self, id: str, time: float | None) -> bool:
        """Note a record, and return whether a compaction has written it again."""
        mark = _mark(id)
        if time and time > self._latest:
            self._latest = time
        elif self.is_compacted and mark in self._seen:
            return True
        self._seen += mark
        if len(self._seen) > _MOST_RECORDS * _DIGEST_BYTES:
            del self._seen[:_DIGEST_BYTES]
        if summary := self._summaries.pop(id, None):
            self.name(summary)
        return False

    def name(self, record: Record) -> None:
        """Take a title from a record, unless it is the summary of another session."""
        kind, leaf = record["type"], label(record.get("leafUuid"))
        rank, title = list(TITLES).index(kind), label(record.get(TITLES[kind]))
        if leaf and _mark(leaf) not in self._seen:
            self._summaries.put(leaf, record)
        elif title and rank >= self._rank:
            self._rank, self.title = rank, title


def _mark(id: str) -> bytes:
    return blake2b(id.encode(errors="replace"), digest_size=_DIGEST_BYTES).digest()
