"""Waiting on a job: a state of its own, with a generous but finite allowance."""

from monitor.core.events import Result
from monitor.core.signals.actions import Action

MAX_JOBS = 16


class Waits:
    def __init__(self, allowance: int) -> None:
        self._allowance = allowance
        self._jobs: list[str] = []  # calls that are still running
        self._slept = False
        self.waiting = False
        self.empty_polls = 0  # since anything new was last seen

    def note_job(self, result: Result) -> None:
        if result.call in self._jobs:
            self._jobs.remove(result.call)
        if result.status == "running":
            self._jobs = [*self._jobs[1 - MAX_JOBS :], result.call]

    def excuses(self, action: Action, *, called_before: bool, new: bool) -> bool:
        """Whether this call is a poll within the allowance, and so no sign of being stuck."""
        looks_at_job = self._slept or (called_before and bool(self._jobs))
        self.waiting = action.waits or (looks_at_job and not action.changes)
        self._slept = action.waits
        self.empty_polls = 0 if new else self.empty_polls + self.waiting
        return self.waiting and self.empty_polls <= self._allowance
