"""A lane may be told again from its start, when a record comes late. What is news in it? Which records of a transcript are live, and which are history."""

from turnwatch.core.account.responses import Response
from turnwatch.core.events import Origin
from turnwatch.core.findings import Finding, Look, Triggered
from turnwatch.core.records import AboutRun, ClaimJudged
from turnwatch.ingest.update import Update

LIVE_SECONDS = 300
SLACK_SECONDS = 30  # between our clock and that of `run`'s child
ARRIVAL_SECONDS = 1.0  # for a file to be copied or forked into place


class Liveness:
    """What is appended under our watch is live, whatever the agent's clock says.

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
        self._maybe_copied: set[str] = set()

    def note(self, response: Response, update: Update, *, arriving: bool) -> None:
        update.own[response.id] = response
        if arriving and response.time < self._started:
            self._maybe_copied.add(response.id)

    def prompted(self, time: float | None, update: Update) -> None:
        if (time or self._started) >= self._started:
            self.take_back(update)

    def take_back(self, update: Update) -> None:
        update.own |= dict.fromkeys(self._maybe_copied)
        self._maybe_copied.clear()


class RereadLane:
    """Of one lane."""

    def __init__(self) -> None:
        self._held: list[Finding] = []
        self._read_before = 0
        self._repeating = self._stirred = False

    def begin_read(self, lines: int) -> None:
        """`lines` were read before."""
        self._read_before, self._repeating, self._stirred = lines, False, False

    def rewind(self) -> None:
        self._held.clear()
        self._repeating = True

    def is_live(self, at: Origin, by_itself: bool) -> bool:
        """All that follows a live record may read differently for it, and so is live too."""
        if at.line > self._read_before:
            self._repeating = False
            self._stirred |= by_itself
        return self._stirred

    def sift(self, at: Origin, findings: list[Finding]) -> list[Finding]:
        """What can be passed on now. The ledger keeps the first verdict that it is given."""
        if self._repeating:
            findings = [each for each in findings if not isinstance(each, Look | Triggered)]
        if not at.provisional:
            return findings
        self._held += filter(_may_change, findings)
        return [each for each in findings if not _may_change(each)]

    def release(self) -> list[Finding]:
        """Nothing more is expected."""
        held, self._held = self._held, []
        return held


def _may_change(finding: Finding) -> bool:
    if isinstance(finding, ClaimJudged):  # the audit contradicts nothing across a gap
        return finding.claim.verdict != "contradicted"
    return isinstance(finding, AboutRun)
