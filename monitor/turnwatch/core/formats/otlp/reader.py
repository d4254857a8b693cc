"""A set of spans to events, which do not depend on the order in which the spans came. The spans of one trace so far: which of them count, and for which agent."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

from turnwatch.core.events import Event, Origin, Rewind, Skipped
from turnwatch.core.formats.base import Record
from turnwatch.core.formats.otlp.agent_spans import AgentSpans
from turnwatch.core.formats.otlp.spans import NOT_A_SPAN, Span, span_of
from turnwatch.core.formats.otlp.wire import spans_in
from turnwatch.core.text import one_line

MAX_DEPTH = 200  # the sender names the parents, so they may go round

Order = tuple[int, int, int, str]

_RANKS = {"tool": 0, "model": 1}


def order(span: Span) -> Order:
    """A turn is placed by its start. A result, or an agent's end, is there when its span ends.

    So a slow call, whose span comes after those of its neighbours, also sorts after them.
    """
    moment = span.start if span.kind == "model" else span.end
    return moment, _RANKS.get(span.kind, 2), span.start, span.id


class SpanTree:
    def __init__(self) -> None:
        self.spans: dict[str, Span] = {}
        self.has_work = False  # of an agent
        self._children: defaultdict[str, list[Span]] = defaultdict(list)
        self._first: Span | None = None  # the earliest turn, whose agent is the root

    def add(self, span: Span) -> bool:
        """Whether it is new."""
        if span.id in self.spans:
            return False
        self.spans[span.id] = span
        self.has_work |= span.kind != "other"
        self._children[span.parent].append(span)
        if span.kind == "model" and (self._first is None or order(span) < order(self._first)):
            self._first = span
        return True

    def touched_by(self, new: list[Span]) -> Iterable[Span]:
        """Those whose owner may be another now, with the new ones themselves."""
        ids = {span.id for span in new}
        if self._first and any(each.id in ids for each in self._line(self._first)):
            return self.spans.values()
        found = {each.id: each for each in self._below(new)}
        for span in new:
            if span.kind == "model" and (outer := self._outer(span)):
                found |= {each.id: each for each in self._below([outer])}
        return found.values()

    def owner(self, span: Span) -> str | None:
        """The subagent that it belongs to, or "" for the root. None if it does not count."""
        if span.kind == "other":
            return None if span.parent else ""
        if self._is_repeat(span):
            return None
        if span.nest:
            return span.nest
        line = self._line(span)
        for depth, each in enumerate(line):
            if each.kind == "tool" and depth:
                return each.id
            if each.kind == "agent":
                return each.id if self._is_nested(each, line[depth + 1 :]) else ""
        return line[-1].parent if self._works_for_the_root(span) else ""

    def _is_nested(self, agent: Span, above: list[Span]) -> bool:
        kinds = {each.kind for each in above}
        if "tool" in kinds:
            return True
        if self._first and any(each is agent for each in self._line(self._first)):
            return False
        is_orphan = bool((above or [agent])[-1].parent)
        return "agent" in kinds or (is_orphan and self._works_for_the_root(agent))

    def _works_for_the_root(self, orphan: Span) -> bool:
        """It names another agent, and the root's has not ended before it."""
        first = self._first
        if not (first and first.actor and orphan.actor) or first.actor == orphan.actor:
            return False
        return not any(s.kind == "agent" and s.end <= orphan.start for s in self._line(first))

    def _is_repeat(self, span: Span) -> bool:
        """Two instrumentations have recorded one request, or one call."""
        outer = self._outer(span)
        if span.execution:
            tool = span.execution.request.tool
            return bool(outer and outer.execution and outer.execution.request.tool == tool)
        if span.reply is None:
            return False
        # The inner one comes first, so it stands unless the outer one says more.
        if outer and outer.reply and _worth(outer) > _worth(span):
            return True
        inner = (each for each in self._below([span]) if each.reply and each is not span)
        return any(self._outer(each) is span and _worth(each) >= _worth(span) for each in inner)

    def _outer(self, span: Span) -> Span | None:
        return next((each for each in self._line(span)[1:] if each.kind != "other"), None)

    def _line(self, span: Span) -> list[Span]:
        """The span and its ancestors, as far as they have come."""
        line = [span]
        while len(line) < MAX_DEPTH and (parent := self.spans.get(line[-1].parent)):
            line.append(parent)
        return line

    def _below(self, tops: list[Span]) -> Iterator[Span]:
        waiting, seen = list(tops), set[str]()
        while waiting:
            if (span := waiting.pop()).id not in seen:
                seen.add(span.id)
                waiting += self._children.get(span.id, ())
                yield span


def _worth(span: Span) -> tuple[bool, bool]:
    assert span.reply
    spent = span.reply.spent
    return bool(spent and (spent.input or spent.output)), span.reply.has_content


MAX_WAITING = 500_000  # spans that wait to be put in order: offline, all of a file's
MAX_BYSTANDERS = 1000  # traces with nothing of an agent's yet, kept from one read to the next


class _Trace:
    def __init__(self) -> None:
        self.tree = SpanTree()
        self._narrators: dict[str, AgentSpans] = {}
        self._told: dict[str, str] = {}  # the owner of each span that has been told
        self._last: Order | None = None

    def tell(self, new: list[Span]) -> Iterator[Event]:
        """What these spans add. If they change what has been told, all of it again."""
        tree, told = self.tree, self._told
        owners = {span.id: tree.owner(span) for span in tree.touched_by(new)}
        steps = self._untold(owners)
        is_late = bool(steps and self._last and order(steps[0]) < self._last)
        if is_late or any(told.get(id, owner) != owner for id, owner in owners.items()):
            yield Rewind(Origin(new[0].line, lane=new[0].trace))
            self._narrators, self._told = {}, {}
            owners = {id: tree.owner(span) for id, span in tree.spans.items()}
            steps = self._untold(owners)
        for span in steps:
            owner = self._told[span.id] = owners[span.id] or ""
            self._last = order(span)
            if owner not in self._narrators:
                self._narrators[owner] = AgentSpans(owner)
            yield from self._narrators[owner].tell(span)

    def _untold(self, owners: dict[str, str | None]) -> list[Span]:
        ids = (id for id, owner in owners.items() if owner is not None and id not in self._told)
        return sorted((self.tree.spans[id] for id in ids), key=order)


class SpanReader:
    def __init__(self) -> None:
        self._traces: dict[str, _Trace] = {}
        self._new: dict[str, list[Span]] = {}
        self._waiting = 0
        self._bystanders: dict[str, None] = {}  # the longest quiet first

    def read(self, record: Record, line: int) -> Iterator[Event]:
        if self._waiting >= MAX_WAITING:
            yield Skipped(Origin(line), f"over {MAX_WAITING:,} spans at once", too_large=True)
            return
        for sender, raw in spans_in(record):
            try:
                span = span_of(raw, sender, line)
            except NOT_A_SPAN as error:
                # Its neighbours on the line may be of other traces.
                yield Skipped(Origin(line), one_line(f"not a valid span: {error}"))
                continue
            if span.trace not in self._traces:
                self._traces[span.trace] = _Trace()
            if self._traces[span.trace].tree.add(span):
                self._new.setdefault(span.trace, []).append(span)
                self._waiting += 1

    def flush(self) -> Iterator[Event]:
        new, self._new, self._waiting = self._new, {}, 0
        for id in sorted(new, key=lambda id: (min(span.start for span in new[id]), id)):
            yield from self._traces[id].tell(new[id])
            self._bystanders.pop(id, None)
            if not self._traces[id].tree.has_work:
                self._bystanders[id] = None
        # A collector's file also holds every request of every other service.
        for id in list(islice(self._bystanders, max(0, len(self._bystanders) - MAX_BYSTANDERS))):
            del self._bystanders[id], self._traces[id]
