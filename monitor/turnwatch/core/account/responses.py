"""The unit of the account is one response of a model, with its tokens and its holder.

Forks, copies, subagents' files and other sidecars all repeat responses. Two records with one id are
`merged`, which gives the same tokens in any order and however often, so nothing is billed twice.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from operator import add, sub
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import astuple, replace

from turnwatch.core.account.prices import SLOT_SECONDS, Tariff, Tokens
from turnwatch.core.formats.registry import FORMATS, session_format

Count = Annotated[int, Meta(ge=0, lt=2**53)]


class Holder(Struct, frozen=True, array_like=True, cache_hash=True):
    """The run that a response is billed to."""

    run: str
    session: str  # its transcript's path, where the format names no session
    format: str
    parent: str = ""  # the session that started it, for a subagent with a session of its own
    is_posted: bool = False  # anyone on the machine can post, so it bears on no other session
    is_summary: bool = False  # an earlier release stored only the run's totals
    precedence: tuple[float, ...] = ()  # of several that hold a response, the lowest made it
    is_inherited: bool = False  # its transcript copied it from one that may not have been read


class Response(Struct, frozen=True, array_like=True, gc=False):
    """One response, or with an empty id the sum of several that are alike."""

    id: str
    time: float
    holder: Holder
    tariff: Tariff
    tokens: Tokens = Tokens()
    cost: Annotated[float, Meta(ge=0, le=1e12)] | None = None  # the agent's own figure, in dollars
    turns: Count = 0  # 0 for what is no turn of a run, such as a compaction
    number: Count = 0  # of the run's turn in which it came


def merged(known: Response | None, new: Response) -> Response:
    """Gives the most that two records say of one response."""
    if known is None or known == new:
        return new
    first = new if new.holder.precedence <= known.holder.precedence else known
    tariff = new.tariff if new.tokens.total >= known.tokens.total else known.tariff
    costs = [each.cost for each in (known, new) if each.cost is not None]
    return Response(
        new.id,
        min(known, new, key=lambda each: (each.holder.precedence, each.time)).time,
        first.holder,
        replace(tariff, declared=new.tariff.declared or known.tariff.declared),
        Tokens(*map(max, astuple(known.tokens), astuple(new.tokens))),
        max(costs, default=None),
        max(known.turns, new.turns),
        first.number,
    )


def once(responses: Iterable[Response]) -> list[Response]:
    """Gives each response once, whatever repeats it."""
    by_id: dict[str, Response] = {}
    for each in responses:
        by_id[each.id] = merged(by_id.get(each.id), each)
    return without_superseded(by_id.values())


class Changes(NamedTuple):
    removed: list[Response]
    added: list[Response]  # a response that has grown is in both


def changes(held: Iterable[Response], news: Iterable[Response], gone: set[Holder]) -> Changes:
    """Works out what a database must do to take in `news`.

    `gone` are the `superseded` among the holders of their sessions and runs, old and new. `held`
    are its responses that have the id of a new one, or a holder that is gone.
    """
    before = {each.id: each for each in held}
    after = {id: each for id, each in before.items() if each.holder not in gone}
    for each in news:
        if each.holder not in gone:
            after[each.id] = merged(after.get(each.id), each)
    removed = [each for id, each in before.items() if after.get(id) != each]
    return Changes(removed, [each for id, each in after.items() if before.get(id) != each])


def without_superseded(responses: Iterable[Response]) -> list[Response]:
    responses = list(responses)
    gone = superseded({each.holder for each in responses})
    return [each for each in responses if each.holder not in gone] if gone else responses


def superseded(holders: set[Holder]) -> set[Holder]:
    """Gives the holders whose responses others have in more detail, though under other ids.

    An agent may both save a session and print it, and a run that an earlier release summed up may
    be read again.
    """
    formats: defaultdict[str, set[str]] = defaultdict(set)
    for each in holders:
        formats[each.session].add(each.format)
    itemised = {each.run for each in holders if not each.is_summary}
    return {
        each
        for each in holders
        if any(_says_more(other, each.format) for other in formats[each.session])
        or (each.is_summary and each.run in itemised)
    }


@cache
def _says_more(one: str, other: str) -> bool:
    """Whether the first format tells of the same agent as the second, and in more detail.

    What an agent saves says more than an export of it in ATIF, and that more than what it prints.
    """
    if one == other or not {one, other} <= FORMATS.keys():
        return False
    saved = session_format(FORMATS[other])
    if one == "atif":
        return saved not in (None, FORMATS[other])
    if other == "atif":
        return bool(FORMATS[one].folders)
    return saved is FORMATS[one] or (one, other) == (
        "cursor-stream",
        "cursor",
    )  # which has tokens


class Sums:
    """Adds up the responses that have one holder and one price, in periods of SLOT_SECONDS."""

    def __init__(self, responses: Iterable[Response] = ()) -> None:
        self._sums: dict[tuple[float, Holder, Tariff, bool], tuple[int, Response]] = {}
        for each in responses:
            self.exchange(None, each)

    def __iter__(self) -> Iterator[Response]:
        return (total for _, total in self._sums.values())

    def counted(self) -> Iterable[tuple[int, Response]]:
        """Gives each sum with the number of responses in it."""
        return self._sums.values()

    def exchange(self, old: Response | None, new: Response | None) -> None:
        """Takes one response out, and puts another in."""
        for change, each in ((sub, old), (add, new)):
            if each is None:
                continue
            alike = slot_of(each.time), each.holder, each.tariff
            key = *alike, each.cost is None
            count, total = self._sums.pop(key, (0, Response("", *alike)))
            if count := change(count, 1):
                tokens = Tokens(*map(change, astuple(total.tokens), astuple(each.tokens)))
                cost = None if each.cost is None else change(total.cost or 0, each.cost)
                turns = change(total.turns, each.turns)
                self._sums[key] = count, Response("", *alike, tokens, cost, turns)


def slot_of(time: float) -> float:
    return time // SLOT_SECONDS * SLOT_SECONDS


class Account:
    """Holds responses in memory, for totals that are asked for again as they grow."""

    def __init__(self) -> None:
        self._responses: dict[str, Response] = {}
        self._sums = Sums()

    def __bool__(self) -> bool:
        return bool(self._responses)

    def add(self, response: Response) -> None:
        known = self._responses.get(response.id)
        self._responses[response.id] = new = merged(known, response)
        self._sums.exchange(known, new)

    def remove(self, id: str) -> None:
        self._sums.exchange(self._responses.pop(id, None), None)

    def before_last_turn(self) -> list[Response]:
        ordered = sorted(without_superseded(self._responses.values()), key=lambda each: each.time)
        return ordered[: max((n for n, each in enumerate(ordered) if each.turns), default=0)]

    def sums(self) -> list[Response]:
        return without_superseded(self._sums)
