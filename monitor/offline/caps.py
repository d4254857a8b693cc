"""What a sidecar would have done about a finished session under its policy's caps."""

from msgspec.structs import replace

from monitor.core.account.caps import Used, standing
from monitor.core.lifecycle.inputs import CapStanding
from monitor.core.lifecycle.state import QUIET_SECONDS, State, Terms
from monitor.core.lifecycle.step import step
from monitor.core.records import Decision
from monitor.core.run import Run


class CapCheck:
    """For one transcript, so the daily total across sessions is not judged."""

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self._runs: dict[str, Run] = {}
        self._heard: dict[str, float] = {}  # the time of each root run's latest record
        self._seconds = 0.0
        self._states: dict[tuple[str, str], State] = {}  # by run and cap, so that each cap is told
        self._told: set[str] = set()
        self._stopping: set[str] = set()  # the caps that have done so

    def after(self, run: Run, time: float | None) -> list[Decision]:
        found = []
        if time and not run.subagent:
            pause = max(0, time - self._heard.get(run.id, time))
            self._heard[run.id] = max(time, self._heard.get(run.id, time))
            if pause and not (before := self._runs[run.id]).over:  # the clock ran on meanwhile
                found = self._judge(before, self._seconds + pause)
            self._seconds += min(pause, QUIET_SECONDS)
        self._runs[run.id] = run
        return found + self._judge(run, self._seconds)

    def _judge(self, run: Run, seconds: float) -> list[Decision]:
        runs = self._runs.values()
        used = Used(
            turns=sum(each.turns for each in runs),
            tokens=sum(each.tokens for each in runs),
            dollars=sum(each.bill.known for each in runs),
            seconds=seconds,
            unpriced=tuple(sorted({model for each in runs for model in each.bill.unpriced})),
        )
        found = []
        for cap in standing(self._terms.caps, used):
            if cap.level == "near" or cap.rule in self._stopping:
                continue
            state = self._states.get((run.id, cap.rule)) or State(run=run, terms=self._terms)
            state = replace(state, run=run, heard_at=1.0)
            self._states[run.id, cap.rule], effects = step(state, CapStanding(cap, ""), now=1.0)
            for each in effects:
                if isinstance(each, Decision) and each.same_as not in self._told:
                    self._told.add(each.same_as)
                    if each.action == "stop":
                        self._stopping.add(cap.rule)
                    found.append(each)
        return found
