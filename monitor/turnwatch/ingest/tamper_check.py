"""Checks that an idle transcript still holds what was read, and agrees with the ledger."""

import anyio
import structlog
from msgspec.structs import replace

from turnwatch.alerts.notices import Notices
from turnwatch.clock import Clock
from turnwatch.core.errors import StoreError, UnreadableError
from turnwatch.core.records import Tamper
from turnwatch.core.text import digest, one_line, storable
from turnwatch.ingest.intake import OpenTranscript
from turnwatch.ingest.reader import Reader
from turnwatch.ledger.crosscheck import Discrepancy, crosscheck
from turnwatch.metrics import Metrics
from turnwatch.runs.recorder import Recorder
from turnwatch.store.database import Database
from turnwatch.store.journal import Journal

log = structlog.get_logger()

# A file is hashed again once it has been quiet for a moment, or at intervals if it never is.
QUIET_SECONDS = 2
BUSY_SECONDS = 60
# These rates make checks rarer for a large file, and for each of many files.
HASHED_BYTES_A_SECOND = 2_000_000
FILES_A_SECOND = 150


class TamperCheck:
    def __init__(
        self,
        database: Database,
        journal: Journal,
        recorder: Recorder,
        notices: Notices,
        reader: Reader,
        metrics: Metrics,
        clock: Clock,
        *,
        remember: bool,
    ) -> None:
        """With `remember`, the next start passes over a transcript that was found in order."""
        self._database = database
        self._clock = clock
        self._journal = journal
        self._recorder = recorder
        self._notices = notices
        self._reader = reader
        self._metrics = metrics
        self._remember = remember

    async def check(self, *, hurry: bool = False) -> None:
        among = len(self._reader.open)
        for each in [each for each in self._reader.open.values() if each.unchecked]:
            is_due = hurry or _is_due(each, among, self._clock.monotonic())
            if is_due and not (each.last.more or each.failure):
                await self._check(each)

    async def _check(self, each: OpenTranscript) -> None:
        stamp, last, unread = each.stamp, each.last, self._reader.has_unread(each.path)
        each.unchecked, each.checked_at = False, self._clock.monotonic()
        if each.is_output:
            return
        try:
            if each.suspect and not last.gone:
                each.suspect = False
                await self._compare_with_ledger(each)
            grew = each.changed_at is not None and not last.gone
            if grew and not await anyio.to_thread.run_sync(each.transcript.is_unchanged):
                self._reader.wake(each)
                return
        except (OSError, StoreError, UnreadableError) as error:
            self._metrics.errors.labels("read").inc()
            log.warning("cannot be held against the ledger", path=each.path, cause=error)
            return
        if each.stamp == stamp and not unread and (self._remember or last.gone):
            # A file that comes back is another transcript.
            mark = {"opening": "gone"} if last.gone else {"stamp": repr(stamp)}
            cursor = replace(last.position, **mark)
            self._journal.write(lambda store: store.cursors.put(each.path, cursor))

    async def _compare_with_ledger(self, each: OpenTranscript) -> None:
        await self._journal.commit()
        found = await anyio.to_thread.run_sync(crosscheck, self._database.folder, each.path)
        new = await self._database.read(
            lambda store: [one for one in found.discrepancies if not store.ledger.has(_key(one))]
        )
        if not new:
            return
        path, first = storable(each.path), new[0]
        evidence = [
            f"line {d.line}: `{one_line(d.command)}` was {d.was}, and is {d.now}" for d in new[:10]
        ]
        reason = f"{len(new)} chained results read differently now"
        data = {
            "path": path,
            "run": first.run,
            "rule": "tampering",
            "reason": reason,
            "evidence": evidence,
        }
        summary = f"The transcript {path} was edited: {reason}."
        alert = self._notices.general(_key(first), "transcript.tampered", 2, path, summary, data)
        for d in new:
            record = Tamper(key=_key(d), run=d.run, path=path, entry=d.seq, was=d.was, now=d.now)
            self._recorder.record(record, alert if d is first else None)


def _is_due(each: OpenTranscript, among: int, now: float) -> bool:
    if each.changed_at is None or each.last.gone:
        return True
    since = now - each.checked_at
    affordable = since > max(each.stamp.size / HASHED_BYTES_A_SECOND, among / FILES_A_SECOND)
    is_quiet = each.suspect or now - each.changed_at > QUIET_SECONDS
    return affordable and (is_quiet or since > BUSY_SECONDS)


def _key(discrepancy: Discrepancy) -> str:
    return digest("tamper", discrepancy.key, discrepancy.now)
