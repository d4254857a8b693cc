"""Reports the transcripts that exist, or even grow, but cannot be read."""

from collections.abc import Container
from pathlib import Path

import structlog

from turnwatch.clock import Clock
from turnwatch.ingest.intake import OpenTranscript
from turnwatch.ingest.reader import Reader
from turnwatch.metrics import Metrics

log = structlog.get_logger()

BLIND_RECORDS = 20  # Real transcripts have up to 15 bookkeeping records in a row.


class Blindness:
    def __init__(
        self, reader: Reader, metrics: Metrics, named: Container[Path], clock: Clock
    ) -> None:
        """A file in `named` must be a transcript, since the user said so."""
        self.blind: set[OpenTranscript] = set()
        self._reader = reader
        self._clock = clock
        self._metrics = metrics
        self._named = named

    async def check(self) -> None:
        blind = set(filter(self._is_blind, self._reader.open.values()))
        for each in blind - self.blind:
            if each.last.unreadable:
                log.warning("not a transcript", path=each.path, cause=each.last.unreadable)
            elif not each.failure:
                log.warning("transcript grows, but yields no known event", path=each.path)
        for each in blind:
            if each.failure:  # The cause, such as a lack of descriptors, may pass without a write.
                self._reader.wake(each)
        self.blind = blind
        self._metrics.blind.set(len(blind))

    def _is_blind(self, each: OpenTranscript) -> bool:
        if each.failure:
            return True
        if each.last.format:
            return each.changed_at is not None and each.last.unknown_records >= BLIND_RECORDS
        # A file that has only just changed may be half written.
        is_idle = self._clock.monotonic() - (each.changed_at or 0) > 1
        return bool(
            each.last.unreadable and each.path in self._named and is_idle and each.stamp.size
        )
