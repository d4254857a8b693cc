"""Turns spans into events, which do not depend on the order in which the spans arrived."""

from collections.abc import Iterator
from itertools import islice

from turnwatch.core.events import Event, Origin, Rewind, Skipped
from turnwatch.core.formats.base import Record
from turnwatch.core.formats.otlp.agent_spans import AgentSpans
from turnwatch.core.formats.otlp.spans import NOT_A_SPAN, Span, span_of
from turnwatch.core.formats.otlp.tree import Order, SpanTree, order
from turnwatch.core.formats.otlp.wire import spans_in
from turnwatch.core.text import one_line

MAX_WAITING = 500_000  # This many spans may wait to be sorted. Offline, all of a file's spans do.
# This many traces without any agent's span are kept from one read to the next.
MAX_TRACES_WITHOUT_AGENT = 1000


class _Trace:
    def __init__(self) -> None:
        self.tree = SpanTree()
        self._agents: dict[str, AgentSpans] = {}
        # This holds the owner of each span whose events were given.
        self._told: dict[str, str] = {}
        self._last: Order | None = None

    def tell(self, new: list[Span]) -> Iterator[Event]:
        """Yield the events that these spans add. If they change earlier ones, start again."""
        tree, told = self.tree, self._told
        owners = {span.id: tree.owner(span) for span in tree.touched_by(new)}
        steps = self._untold(owners)
        is_late = bool(steps and self._last and order(steps[0]) < self._last)
        if is_late or any(told.get(id, owner) != owner for id, owner in owners.items()):
            yield Rewind(Origin(new[0].line, lane=new[0].trace))
            self._agents, self._told = {}, {}
            owners = {id: tree.owner(span) for id, span in tree.spans.items()}
            steps = self._untold(owners)
        for span in steps:
            owner = self._told[span.id] = owners[span.id] or ""
            self._last = order(span)
            if owner not in self._agents:
                self._agents[owner] = AgentSpans(owner)
            yield from self._agents[owner].tell(span)

    def _untold(self, owners: dict[str, str | None]) -> list[Span]:
        ids = (id for id, owner in owners.items() if owner is not None and id not in self._told)
        return sorted((self.tree.spans[id] for id in ids), key=order)


class SpanReader:
    def __init__(self) -> None:
        self._traces: dict[str, _Trace] = {}
        self._new: dict[str, list[Span]] = {}
        self._waiting = 0
        self._without_agent: dict[
            str, None
        ] = {}  # The trace that has been quiet longest comes first.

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
            self._without_agent.pop(id, None)
            if not self._traces[id].tree.has_work:
                self._without_agent[id] = None
        # A collector's file also holds every request of every other service.
        for id in list(
            islice(self._without_agent, max(0, len(self._without_agent) - MAX_TRACES_WITHOUT_AGENT))
        ):
            del self._without_agent[id], self._traces[id]
