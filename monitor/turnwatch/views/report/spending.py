"""Sums the same bills by run, project, model, day and session."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import date
from functools import cache
from pathlib import PurePath
from typing import NamedTuple

from msgspec import Struct

from turnwatch.core.account.bill import bills_by
from turnwatch.core.account.meter import holder_of
from turnwatch.core.account.prices import Prices
from turnwatch.core.account.responses import Holder, Response, slot_of
from turnwatch.core.redact import redact
from turnwatch.core.run import Run
from turnwatch.offline.account import root_sessions
from turnwatch.views.report.records import By, Group

_WORKTREE = re.compile(r"/\.(?:claude/)?worktrees/.*")  # one that is kept inside its repository


class Amount(Struct, gc=False):
    turns: int = 0
    tokens: int = 0
    dollars: float = 0.0  # those that are known
    unpriced: tuple[str, ...] = ()  # models
    lacks_tokens: bool = False  # one of its runs recorded none
    lacks_lines: bool = False  # one of its runs has lines that could not be read

    def add(self, other: "Amount") -> None:
        self.turns += other.turns
        self.tokens += other.tokens
        self.dollars += other.dollars
        if other.unpriced:
            self.unpriced = tuple({*self.unpriced, *other.unpriced})
        self.lacks_tokens |= other.lacks_tokens
        self.lacks_lines |= other.lacks_lines

    @property
    def is_priced(self) -> bool:
        return not (self.unpriced or self.lacks_tokens)

    @property
    def is_whole(self) -> bool:
        return self.is_priced and not self.lacks_lines

    @property
    def cost(self) -> float | None:
        return round(self.dollars, 6) if self.is_priced else None


class _Part(NamedTuple):
    """The smallest thing that is billed. Each lies within one group of every kind."""

    holder: Holder
    model: str
    day: str


class ReportSpending:
    def __init__(
        self,
        responses: Iterable[Response],
        prices: Prices,
        runs: Sequence[Run],
        *,
        is_all_read: bool,
    ) -> None:
        day = cache(_local_day)
        bills = bills_by(
            lambda each: _Part(each.holder, each.tariff.model, day(slot_of(each.time))),
            responses,
            prices,
        )
        counted = {part.holder.run for part, bill in bills.items() if bill.usage or bill.settled}
        torn = {run.id for run in runs if run.is_torn}
        self._runs = runs
        self._is_all_read = is_all_read
        self._parts: dict[_Part, Amount] = {}
        self.total = Amount()
        self.by_run: dict[str, Amount] = {}
        for part, bill in bills.items():
            run = part.holder.run
            lacks = (bool(run) and run not in counted), run in torn
            amount = Amount(bill.turns, bill.tokens, bill.known, bill.unpriced, *lacks)
            self._parts[part] = amount
            self.total.add(amount)
            self.by_run.setdefault(run, Amount()).add(amount)

    def is_lower_bound(self, amount: Amount) -> bool:
        """Whether the true amount may be higher. An unread file may belong to any group."""
        return not (amount.is_whole and self._is_all_read)

    def groups(self, by: By) -> list[Group]:
        name_of = self._naming(by)
        amounts: defaultdict[str, Amount] = defaultdict(Amount)
        runs: defaultdict[str, set[str]] = defaultdict(set)
        for part, amount in self._parts.items():
            amounts[name := name_of(part)].add(amount)
            runs[name].add(part.holder.run)
        titles = _titles(self._runs) if by == "session" else {}
        groups = [
            Group(
                by=by,
                name=name,
                title=titles.get(name, ""),
                runs=len(runs[name] - {""}),
                turns=amount.turns,
                tokens=amount.tokens,
                dollars=round(amount.dollars, 6),
                at_least=self.is_lower_bound(amount),
            )
            for name, amount in sorted(amounts.items())
        ]
        return groups if by == "day" else sorted(groups, key=lambda g: (-g.dollars, -g.tokens))

    def _naming(self, by: By) -> Callable[[_Part], str]:
        if by == "project":
            projects = _projects(self._runs)
            return lambda part: projects.get(part.holder.run or part.holder.session, "")
        if by == "session":
            holders = [holder_of(run, is_posted=False) for run in self._runs]
            roots = root_sessions([*holders, *(part.holder for part in self._parts)])
            return lambda part: roots[part.holder.session]
        return lambda part: part.model if by == "model" else part.day


def _local_day(time: float) -> str:
    try:
        return date.fromtimestamp(time).isoformat()
    except (OverflowError, OSError, ValueError):  # the agent writes the times
        return ""


def _projects(runs: Sequence[Run]) -> dict[str, str]:
    """Gives the project of each run and session: its folder's name, or in doubt the whole path.

    An agent moves about, so a run's folder is the highest of its session's that contains it.
    """
    sessions: defaultdict[str, list[Run]] = defaultdict(list)
    for run in runs:
        sessions[run.parent or run.session or run.path].append(run)
    places: dict[str, str] = {}
    for session, members in sessions.items():
        folders = sorted({run.cwd for run in members if run.cwd}, key=len)
        for run in members:
            above = (each for each in folders if f"{run.cwd}/".startswith(f"{each}/"))
            places[session] = places[run.id] = run.service or _WORKTREE.sub("", next(above, ""))
    short = {place: PurePath(place).name or place for place in set(places.values())}
    uses = Counter(short.values())
    names = {place: redact(name if uses[name] == 1 else place) for place, name in short.items()}
    return {key: names[place] for key, place in places.items()}


def _titles(runs: Sequence[Run]) -> dict[str, str]:
    """Gives for each session the task of its first run that has one."""
    latest_first = sorted(runs, key=lambda r: (r.subagent, r.started or 0, r.number), reverse=True)
    return {holder_of(run, is_posted=False).session: run.task for run in latest_first if run.task}
