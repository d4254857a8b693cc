"""Once a transcript rests: is what was read still there, and still what the ledger says?"""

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

QUIET_SECONDS = 2  # a file is hashed again once it has rested this long,
BUSY_SECONDS = 60  # or else this often;
HASHED_BYTES_A_SECOND = 2_000_000  # and a large one less often,
FILES_A_SECOND = 150  # as is each of many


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
                await self._hold_against_ledger(each)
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

    async def _hold_against_ledger(self, each: OpenTranscript) -> None:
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
    rested = each.suspect or now - each.changed_at > QUIET_SECONDS
    return affordable and (rested or since > BUSY_SECONDS)


def _key(discrepancy: Discrepancy) -> str:
    return digest("tamper", discrepancy.key, discrepancy.now)
