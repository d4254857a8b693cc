"""What a Claude Code session file says of itself: its name, and which records it repeats."""

from hashlib import blake2b

from monitor.core.formats.base import Record
from monitor.core.formats.content import Recent
from monitor.core.formats.fields import label

# The records that name a session, with the field that holds the name. A later kind is preferred.
TITLES = {"summary": "summary", "ai-title": "aiTitle", "custom-title": "customTitle"}
_DIGEST_BYTES = 8
_MOST_RECORDS = 2**16


class History:
    def __init__(self) -> None:
        self.title: str | None = None
        self.is_compacted = False
        self._rank = 0
        self._seen = bytearray()  # digests of ids, which take a tenth of the room of a set
        self._latest = 0.0
        self._summaries: Recent[Record] = Recent()  # by the record that each one awaits

    def is_repeat(self, id: str, time: float | None) -> bool:
        """Notes a record, and says whether a compaction has written it again."""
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
        """Takes a title. A file also holds the summaries of other sessions, which are left out."""
        kind, leaf = record["type"], label(record.get("leafUuid"))
        rank, title = list(TITLES).index(kind), label(record.get(TITLES[kind]))
        if leaf and _mark(leaf) not in self._seen:
            self._summaries.put(leaf, record)
        elif title and rank >= self._rank:
            self._rank, self.title = rank, title


def _mark(id: str) -> bytes:
    return blake2b(id.encode(errors="replace"), digest_size=_DIGEST_BYTES).digest()
