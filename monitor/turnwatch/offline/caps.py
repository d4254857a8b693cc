"""Works out what a sidecar would have done about finished sessions under its policy's caps.

Each file gives a timeline. Once all are read, they are played in order of time, and each session is
judged by the responses that it and its subagents hold.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from turnwatch.core.account.bill import Bill, bill_of
from turnwatch.core.account.caps import Used, standing, start_of_day
from turnwatch.core.account.meter import holder_of
from turnwatch.core.account.responses import Response
from turnwatch.core.events import Ending
from turnwatch.core.findings import Finding
from turnwatch.core.lifecycle.inputs import CapStanding
from turnwatch.core.lifecycle.state import QUIET_SECONDS, State, Terms
from turnwatch.core.lifecycle.step import step
from turnwatch.core.policy.coverage import NOT_ASKED
from turnwatch.core.policy.schema import Policy
from turnwatch.core.quantities import HOUR
from turnwatch.core.records import Decision
from turnwatch.core.run import Run
from turnwatch.offline.account import OwnIds, root_sessions


class Moment(Struct, frozen=True, array_like=True):
    """How a run stood after an event, and the responses that the event changed."""

    time: float
    responses: list[Response]
    run: str = ""  # empty if no run is open
    turns: int = 0
    calling: bool = False
    waiting: bool = False
    ended: Ending | None = None


class Moments:
    """Gathers the moments of one file."""

    def __init__(self, written: float) -> None:
        self._written = written
        self._time = 0.0
        self._moments: list[Moment] = []

    def note(self, time: float | None, run: Run | None, findings: Iterable[Finding]) -> None:
        self._time = max(self._time, time or 0)
        responses = [each for each in findings if isinstance(each, Response)]
        state = (run.id, run.turns, run.calling, run.waiting, run.ended) if run else ()
        moment = Moment(self._time, responses, *state)
        if responses or (run and [moment] != self._moments[-1:]):
            self._moments.append(moment)

    def with_ids(self, ids: Mapping[str, str]) -> list[Moment]:
        """Gives the moments, with these responses renamed. Undated ones take the nearest time."""
        first = next((each.time for each in self._moments if each.time), self._written)
        return [
            replace(
                each,
                time=each.time or first,
                responses=[replace(r, id=ids.get(r.id, r.id)) for r in each.responses],
            )
            for each in self._moments
        ]


def terms_of(policy: Policy) -> Terms:
    """Gives the terms of a replay, which goes as if the policy were enforced."""
    unarmed = None if policy.arm_tier3 else NOT_ASKED
    return Terms(
        enforce=True, unarmed=unarmed, tier2=policy.tier2, tier3=policy.tier3, caps=policy.caps
    )


def judge_caps(
    policy: Policy,
    runs: Iterable[Run],
    timelines: Iterable[tuple[list[Moment], OwnIds]],
    responses: Iterable[Response],
) -> defaultdict[str, list[Decision]]:
    """Gives the decisions about each run. `responses` has each once, and no sums."""
    decisions: defaultdict[str, list[Decision]] = defaultdict(list)
    if not policy.caps:
        return decisions
    by_id = {run.id: run for run in runs}
    holders = {each.id: each.holder for each in responses}
    own = {id: holder_of(run, is_posted=False) for id, run in by_id.items()}
    roots = root_sessions([*holders.values(), *own.values()])
    day, told = _Day(), set[str]()
    sessions = defaultdict[str, _ReplayedSession](lambda: _ReplayedSession(terms_of(policy), day))
    begun: set[str] = set()  # the runs that are past what they repeat of another
    for moment, ids in heapq.merge(*map(_with_ids, timelines), key=lambda each: each[0].time):
        for each in moment.responses:
            holder = holders.get(each.id)
            if (
                holder
                and not holder.is_inherited
                and holder.run == ids.get(each.holder.run, each.holder.run)
            ):
                begun.add(holder.run)
                sessions[roots[holder.session]].bill(each, bill_of([each], policy.prices), moment)
        if (id := ids.get(moment.run)) and id in begun:
            name = roots[own[id].session]
            for decision in sessions[name].after(moment, by_id[id], name):
                if decision.same_as not in told:
                    told.add(decision.same_as)
                    decisions[decision.run].append(decision)
    return decisions


def _with_ids(timeline: tuple[list[Moment], OwnIds]) -> Iterator[tuple[Moment, OwnIds]]:
    moments, ids = timeline
    return ((each, ids) for each in moments)


class _Day:
    """What all sessions have spent, by the hour."""

    def __init__(self) -> None:
        self._dollars: dict[float, float] = {}

    def add(self, time: float, dollars: float) -> None:
        hour, start = time // HOUR * HOUR, start_of_day(time)
        if hour not in self._dollars:
            self._dollars = {at: spent for at, spent in self._dollars.items() if at >= start}
        self._dollars[hour] = self._dollars.get(hour, 0) + dollars

    def up_to(self, now: float) -> float:
        start = start_of_day(now)
        return round(sum(spent for hour, spent in self._dollars.items() if hour >= start), 9)


class _ReplayedSession:
    def __init__(self, terms: Terms, day: _Day) -> None:
        self._terms = terms
        self._day = day
        self._bills: dict[str, Bill] = {}  # of each response, as it stands
        self._used = Used()  # by the responses up to the last moment
        self._news: list[tuple[float, Bill, Bill]] = []
        self._unpriced: Counter[str] = Counter()
        self._root: Run | None = None  # the latest
        self._heard = 0.0  # the time of its latest record
        self._passed_in: dict[str, str] = {}  # by rule, the root run in which it passed that cap
        self._states: dict[tuple[str, str], State] = {}  # by run and cap, so that each cap is told
        self._stopping: set[str] = set()  # the caps that have called for a stop

    def bill(self, response: Response, new: Bill, moment: Moment) -> None:
        old, self._bills[response.id] = self._bills.get(response.id) or Bill(), new
        self._news.append((moment.time, old, new))

    def after(self, moment: Moment, run: Run, name: str) -> list[Decision]:
        found, root = [], self._root
        if root and root.id == run.id and (pause := moment.time - self._heard):
            if not root.over:  # the clock ran on meanwhile
                found = self._judge(root, name, moment.time, pause)
            seconds = self._used.seconds + min(pause, QUIET_SECONDS)
            self._used = replace(self._used, seconds=seconds)
        self._add_news()
        run = replace(
            run,
            turns=moment.turns,
            calling=moment.calling,
            waiting=moment.waiting,
            ended=moment.ended,
            closed=False,
        )
        if not run.subagent:
            self._root, self._heard = run, moment.time
        elif root and (not root.over or run.over):
            run = root  # a subagent is stopped by itself only when it outlasts its root's turn
        return found + self._judge(run, name, moment.time)

    def _add_news(self) -> None:
        for time, old, new in self._news:
            used = self._used
            self._unpriced.update(new.unpriced)
            self._unpriced.subtract(old.unpriced)
            self._day.add(time, new.known - old.known)
            self._used = replace(
                used,
                turns=used.turns + new.turns - old.turns,
                tokens=used.tokens + new.tokens - old.tokens,
                dollars=round(used.dollars + new.known - old.known, 9),
                unpriced=tuple(sorted(+self._unpriced)),
            )
        self._news.clear()

    def _judge(self, run: Run, name: str, now: float, pause: float = 0) -> list[Decision]:
        seconds, daily = self._used.seconds + pause, self._day.up_to(now)
        caps = standing(self._terms.caps, replace(self._used, seconds=seconds, daily_dollars=daily))
        root, found = self._root or run, []
        passed = (cap.rule for cap in caps if cap.level == "passed")
        self._passed_in = {rule: self._passed_in.get(rule, root.id) for rule in passed}
        for cap in caps:
            if cap.level == "near" or cap.rule in self._stopping:
                continue
            state = self._states.get((run.id, cap.rule)) or State(run=run, terms=self._terms)
            state = replace(state, run=run).with_activity(heard_at=now)
            was_passed = self._passed_in.get(cap.rule, root.id) != root.id
            news = CapStanding(cap, name, replace(state, run=root), was_passed)
            self._states[run.id, cap.rule], effects = step(state, news, now)
            found += (decisions := [each for each in effects if isinstance(each, Decision)])
            if any(each.action == "stop" for each in decisions):
                self._stopping.add(cap.rule)
        return found
