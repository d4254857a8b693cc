"""Tells which records and responses of a transcript are live, and which are history."""

from msgspec.structs import replace

from turnwatch.core.account.responses import Response
from turnwatch.core.events import Origin
from turnwatch.core.findings import Finding, Look, Triggered
from turnwatch.core.records import AboutRun, ClaimJudged
from turnwatch.ingest.update import Update

LIVE_SECONDS = 300
SLACK_SECONDS = 30  # The clock of `run`'s child may differ from ours by this much.
ARRIVAL_SECONDS = 1.0  # A file may take this long to be copied or forked into place.


class Liveness:
    """What is appended while the sidecar runs is live, whatever the agent's clock says.

    Only what a new file arrives with is judged by its timestamps, since it may be a copy.
    """

    def __init__(self, not_before: float | None, lines_seen: int) -> None:
        self._not_before = not_before
        self.arriving = not lines_seen
        self._first_read: float | None = None
        self._was_at_the_end = False

    def begin_read(self, now: float, *, history: bool) -> None:
        """`now` is by the monotonic clock."""
        self._first_read = self._first_read or now
        has_arrived = self._was_at_the_end and now > self._first_read + ARRIVAL_SECONDS
        self.arriving &= not (history or has_arrived)

    def end_read(self, *, at_the_end: bool) -> None:
        self._was_at_the_end = at_the_end

    def is_live(self, timestamp: float, now: float) -> bool:
        oldest = (
            now - LIVE_SECONDS if self._not_before is None else self._not_before - SLACK_SECONDS
        )
        return not self.arriving or timestamp > oldest


class OwnResponses:
    """Tells the responses that `run`'s child makes from the history that its fork repeats."""

    def __init__(self, started: float) -> None:
        self._started = started
        self._maybe_copied: dict[str, Response] = {}

    def note(self, response: Response, update: Update, *, live: bool, arriving: bool) -> None:
        if live:
            update.own[response.id] = response
        if arriving and response.time < self._started:
            self._maybe_copied[response.id] = response

    def prompted(self, time: float | None, update: Update) -> None:
        """Takes what came before a live prompt for a fork's history, if that is plainly older."""
        latest = max((each.time for each in self._maybe_copied.values()), default=0)
        if (time or self._started) >= self._started or latest < self._started - SLACK_SECONDS:
            self.withdraw(update)

    def withdraw(self, update: Update) -> None:
        for id, response in self._maybe_copied.items():
            update.own[id] = None
            holder = replace(response.holder, is_inherited=True)
            update.responses[id] = replace(response, holder=holder)
        self._maybe_copied.clear()


class RereadLane:
    """Filters the findings of a lane, which is read again when one of its records is late."""

    def __init__(self) -> None:
        self._held: list[Finding] = []
        self._read_before = 0
        self._repeating = self._has_live_record = False

    def begin_read(self, lines: int) -> None:
        """Start a read. `lines` is the number of lines that were read before."""
        self._read_before, self._repeating, self._has_live_record = lines, False, False

    def rewind(self) -> None:
        self._held.clear()
        self._repeating = True

    def is_live(self, at: Origin, is_live_itself: bool) -> bool:
        """Tell whether a record is live. A live one may change all after it, so those are too."""
        if at.line > self._read_before:
            self._repeating = False
            self._has_live_record |= is_live_itself
        return self._has_live_record

    def final_among(self, at: Origin, findings: list[Finding]) -> list[Finding]:
        """Return the findings that are final. The ledger keeps the first verdict it is given."""
        if self._repeating:
            findings = [each for each in findings if not isinstance(each, Look | Triggered)]
        if not at.provisional:
            return findings
        self._held += filter(_may_change, findings)
        return [each for each in findings if not _may_change(each)]

    def release(self) -> list[Finding]:
        """Return the findings that were held back, once no more records are expected."""
        held, self._held = self._held, []
        return held


def _may_change(finding: Finding) -> bool:
    if isinstance(finding, ClaimJudged):  # The audit contradicts nothing across a gap.
        return finding.claim.verdict != "contradicted"
    return isinstance(finding, AboutRun)
