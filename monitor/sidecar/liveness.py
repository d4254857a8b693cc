"""Which records of a transcript are live, and which are history."""

import time

from monitor.core.account.responses import Response
from monitor.sidecar.update import Update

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

    def begin_read(self, *, history: bool) -> None:
        now = time.monotonic()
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
