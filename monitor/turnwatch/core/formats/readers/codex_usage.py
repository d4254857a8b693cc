"""Names Codex's responses, and reports the tokens of each one once.

A `token_count` holds the session's running totals. Newer releases write a `token_usage_record`
before it, and that alone may hold the tokens of a compaction.

A response is named by its task and by the total that came before it. A fork repeats both, although
it gives records new times and may leave some out.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from turnwatch.core.events import Origin, Usage
from turnwatch.core.formats.base import Record
from turnwatch.core.formats.fields import counts, label
from turnwatch.core.formats.spent import NOTHING, Spent, by_codex


class Counts:
    def __init__(self) -> None:
        self.options: tuple[str, ...] = ()
        self._task = ""
        self._totals: Spent | None = None
        # The totals are the parent's, and a subagent's own may start again from 0.
        self._are_parents = False
        # These are the task's latest total of input, and the turns since.
        self._before = self._turns = 0
        self._awaiting: str | None = None  # This is the id of a turn that has no tokens yet.
        self._recorded = NOTHING  # These tokens were reported, but are not yet in the totals.
        # These are the latest count's tokens, unless a record reported them too.
        self._last = NOTHING
        # These come from a usage record that followed no turn.
        self._unplaced: tuple[Usage, ...] = ()

    def begin_task(self, id: str) -> None:
        self._task, self._before, self._turns, self._awaiting = id, 0, 0, None

    def begin_turn(self) -> str:
        """Start a turn and return its response's id, which is empty if tasks have no ids."""
        if self._are_parents:
            self._totals, self._are_parents = None, False
        self._awaiting, self._last = self._id(self._before, self._turns), NOTHING
        self._turns += 1
        return self._awaiting

    def inherit(self, info: Record) -> None:
        """Note a count that a subagent repeats from its parent."""
        self._totals, self._are_parents = by_codex(info.get("total_token_usage")), True

    def recorded(self, at: Origin, record: Record) -> Iterator[Usage]:
        yield from self.unplaced()
        spent, last, self._last = by_codex(record.get("usage")), self._last, NOTHING
        if self._awaiting is not None:
            self._recorded += spent
            yield from self._told(at, spent, self._awaiting)
            self._awaiting = None
        elif spent != last:
            id = self._id(label(record.get("response_id")) or self._before, "unplaced")
            self._unplaced = self._told(at, spent, id)

    def unplaced(self) -> tuple[Usage, ...]:
        """Return the tokens of a usage record that the totals turned out not to include."""
        told, self._unplaced = self._unplaced, ()
        return told

    def counted(self, at: Origin, info: Record, *, is_inherited: bool) -> Iterator[Usage]:
        given = counts(info.get("total_token_usage"))
        before, now, last = self._totals, by_codex(given), by_codex(info.get("last_token_usage"))
        self._totals = now
        if given and before and now.input >= before.input and now.output >= before.output:
            spent = now.beyond(before)
        else:  # a fork's totals start from its parent's, and a resumed session's may restart
            spent = last if info.get("last_token_usage") else now
        if spent == NOTHING:
            return
        id = self._awaiting or self._id(self._before, max(0, self._turns - 1))
        if is_inherited and NOTHING != last != spent:  # the count before it was left out
            spent, id = last, self._id(now.input - last.input, 0)
        rest = spent.beyond(self._recorded)
        self._last = NOTHING if self._unplaced else rest
        self._awaiting, self._recorded, self._unplaced = None, NOTHING, ()
        self._before, self._turns = now.input or self._before + spent.input, 0
        yield from self._told(at, rest, id, is_sum=spent.input != last.input)

    def _id(self, *place: object) -> str:
        return self._task and "/".join(map(str, (self._task, *place)))

    def _told(self, at: Origin, spent: Spent, id: str, is_sum: bool = False) -> tuple[Usage, ...]:
        told = spent.told(at, is_sum=is_sum, options=self.options)
        return tuple(replace(each, response=id) for each in told)
