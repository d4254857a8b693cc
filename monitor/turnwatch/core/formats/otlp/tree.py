"""Holds the spans of one trace, and decides which of them count and for which agent."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from turnwatch.core.formats.otlp.spans import Span

MAX_DEPTH = 200  # The sender names the parents, so they may form a cycle.

Order = tuple[int, int, int, str]

_RANKS = {"tool": 0, "model": 1}


def order(span: Span) -> Order:
    """Return a span's sort key. A turn is placed by its start, and anything else by its end.

    So a slow call, whose span comes after those of its neighbours, also sorts after them.
    """
    moment = span.start if span.kind == "model" else span.end
    return moment, _RANKS.get(span.kind, 2), span.start, span.id


class SpanTree:
    def __init__(self) -> None:
        self.spans: dict[str, Span] = {}
        self.has_work = False  # This is set once a span belongs to a model, a tool or an agent.
        self._children: defaultdict[str, list[Span]] = defaultdict(list)
        self._first: Span | None = None  # This is the earliest turn, whose agent is the root.

    def add(self, span: Span) -> bool:
        """Add a span, and return whether it is new."""
        if span.id in self.spans:
            return False
        self.spans[span.id] = span
        self.has_work |= span.kind != "other"
        self._children[span.parent].append(span)
        if span.kind == "model" and (self._first is None or order(span) < order(self._first)):
            self._first = span
        return True

    def touched_by(self, new: list[Span]) -> Iterable[Span]:
        """Return the new spans, and those whose owner they may have changed."""
        ids = {span.id for span in new}
        if self._first and any(each.id in ids for each in self._lineage(self._first)):
            return self.spans.values()
        found = {each.id: each for each in self._below(new)}
        for span in new:
            if span.kind == "model" and (outer := self._outer(span)):
                found |= {each.id: each for each in self._below([outer])}
        return found.values()

    def owner(self, span: Span) -> str | None:
        """Return the span's subagent, "" for the root agent, or None if the span does not count."""
        if span.kind == "other":
            return None if span.parent else ""
        if self._is_repeat(span):
            return None
        if span.nest:
            return span.nest
        lineage = self._lineage(span)
        for depth, each in enumerate(lineage):
            if each.kind == "tool" and depth:
                return each.id
            if each.kind == "agent":
                return each.id if self._is_nested(each, lineage[depth + 1 :]) else ""
        return lineage[-1].parent if self._works_for_the_root(span) else ""

    def _is_nested(self, agent: Span, above: list[Span]) -> bool:
        kinds = {each.kind for each in above}
        if "tool" in kinds:
            return True
        if self._first and any(each is agent for each in self._lineage(self._first)):
            return False
        is_orphan = bool((above or [agent])[-1].parent)
        return "agent" in kinds or (is_orphan and self._works_for_the_root(agent))

    def _works_for_the_root(self, orphan: Span) -> bool:
        """Whether the span names another agent, and began before the root agent ended."""
        first = self._first
        if not (first and first.actor and orphan.actor) or first.actor == orphan.actor:
            return False
        return not any(s.kind == "agent" and s.end <= orphan.start for s in self._lineage(first))

    def _is_repeat(self, span: Span) -> bool:
        """Whether a second instrumentation has recorded the same request or call."""
        outer = self._outer(span)
        if span.execution:
            tool = span.execution.request.tool
            return bool(outer and outer.execution and outer.execution.request.tool == tool)
        if span.reply is None:
            return False
        # The inner span arrives first, so it counts unless the outer one holds more.
        if outer and outer.reply and _completeness(outer) > _completeness(span):
            return True
        inner = (each for each in self._below([span]) if each.reply and each is not span)
        return any(
            self._outer(each) is span and _completeness(each) >= _completeness(span)
            for each in inner
        )

    def _outer(self, span: Span) -> Span | None:
        return next((each for each in self._lineage(span)[1:] if each.kind != "other"), None)

    def _lineage(self, span: Span) -> list[Span]:
        """Return the span and those of its ancestors that have arrived."""
        lineage = [span]
        while len(lineage) < MAX_DEPTH and (parent := self.spans.get(lineage[-1].parent)):
            lineage.append(parent)
        return lineage

    def _below(self, tops: list[Span]) -> Iterator[Span]:
        waiting, seen = list(tops), set[str]()
        while waiting:
            if (span := waiting.pop()).id not in seen:
                seen.add(span.id)
                waiting += self._children.get(span.id, ())
                yield span


def _completeness(span: Span) -> tuple[bool, bool]:
    assert span.reply
    spent = span.reply.spent
    return bool(spent and (spent.input or spent.output)), span.reply.has_content
