"""After a transcript was read: hold it against the ledger, remember it, and in time let it go."""

import time

import anyio
import msgspec
import structlog

from monitor.core.errors import StoreError, UnreadableError
from monitor.core.findings import digest
from monitor.core.text import one_line
from monitor.ledger.crosscheck import Discrepancy, crosscheck
from monitor.sidecar.context import Context
from monitor.sidecar.followed import Followed
from monitor.sidecar.intake import Intake
from monitor.sidecar.tracked import shown

log = structlog.get_logger()

QUIET_SECONDS = 2  # a file is hashed again once it has rested this long,
BUSY_SECONDS = 60  # or else this often;
HASHED_BYTES_A_SECOND = 2_000_000  # and a large one less often
ENDED_SECONDS = 120  # in memory after its runs are over
OPEN_SECONDS = 3600  # in memory without a word from a run that is not


class Settling:
    def __init__(self, context: Context, intake: Intake) -> None:
        self._context = context
        self._intake = intake

    async def run(self) -> None:
        swept_at = 0.0
        while True:
            await anyio.sleep(0.05 if self._intake.catching_up else 0.5)
            for followed in list(self._intake.unsettled):
                if self._is_due(followed):
                    await self.settle(followed)
            if time.monotonic() - swept_at > 10:
                swept_at = time.monotonic()
                for followed in list(self._intake.followed.values()):
                    self._evict_if_idle(followed)
            self._context.journal.commit()

    async def settle(self, followed: Followed) -> None:
        self._intake.unsettled.discard(followed)
        followed.settled_at = time.monotonic()
        stamp, position = followed.stamp, followed.position
        if followed.failure:
            return
        try:
            if followed.suspect and not followed.gone:
                followed.suspect = False
                await self._hold_against_ledger(followed)
            grew = followed.changed_at is not None and not followed.gone
            if grew and not await anyio.to_thread.run_sync(followed.follower.verify):
                self._intake.wake(followed)
                return
        except (OSError, StoreError, UnreadableError) as error:
            self._context.metrics.errors.labels("read").inc()
            log.warning("cannot be held against the ledger", path=followed.path, cause=error)
            return
        if followed.stamp != stamp:
            return
        # Only now may a restart pass it over; and a file that comes back is another transcript.
        mark = {"opening": "gone"} if followed.gone else {"stamp": repr(stamp)}
        if self._context.settings.role == "watch" or followed.gone:
            cursor = msgspec.structs.replace(position, **mark)
            self._context.journal.write(
                lambda: self._context.store.cursors.put(followed.path, cursor)
            )
        self._evict_if_idle(followed)

    @staticmethod
    def _is_due(followed: Followed) -> bool:
        if followed.more:
            return False
        if followed.changed_at is None or followed.gone:
            return True
        now = time.monotonic()
        since = now - followed.settled_at
        affordable = since > followed.stamp.size / HASHED_BYTES_A_SECOND
        rested = followed.suspect or now - followed.changed_at > QUIET_SECONDS
        return affordable and (rested or since > BUSY_SECONDS)

    def _evict_if_idle(self, followed: Followed) -> None:
        if followed in self._intake.unsettled:
            return
        runs = followed.runs.values()
        if followed.gone:
            followed.close_runs()
            keep = 0.0
        elif followed.failure or followed.path in self._context.settings.roots:
            return
        elif any(tracked.run.ladder.deadline and not tracked.run.over for tracked in runs):
            keep = OPEN_SECONDS + max(tracked.run.policy.tier3.grace_seconds for tracked in runs)
        elif active := [tracked.run.policy for tracked in runs if tracked.active]:
            keep = OPEN_SECONDS + max(policy.tier2.silence_seconds for policy in active)
        else:
            keep = ENDED_SECONDS if followed.changed_at else 0
        if time.monotonic() - (followed.changed_at or followed.opened_at) >= keep:
            self._intake.evict(followed)

    async def _hold_against_ledger(self, followed: Followed) -> None:
        self._context.journal.commit()
        found = await anyio.to_thread.run_sync(
            crosscheck, self._context.store.folder, followed.path
        )
        with self._context.store.clear_errors():
            new = [each for each in found if not self._context.store.ledger.has(_key(each))]
        if not new:
            return
        path, first = shown(followed.path), new[0]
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
        alert = self._context.alerts.general(
            _key(first), "transcript.tampered", 2, path, summary, data
        )

        def report() -> None:
            self._context.metrics.tampering.labels("transcript").inc()
            log.error("transcript tampered with", path=path, first=evidence[0])

        for each in new:
            fields = {
                "run": each.run,
                "path": path,
                "entry": each.seq,
                "was": each.was,
                "now": each.now,
            }
            if each is first:
                self._context.journal.entry(
                    "tamper", fields, key=_key(each), alert=alert, then=report
                )
            else:
                self._context.journal.entry("tamper", fields, key=_key(each))


def _key(discrepancy: Discrepancy) -> str:
    return digest("tamper", discrepancy.key, discrepancy.now)
