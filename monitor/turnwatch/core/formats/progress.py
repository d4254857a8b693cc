"""Tracks a run for a reader, so that each fact, turn, token and ending gives one event."""

from collections.abc import Iterator
from typing import Any

from turnwatch.core.events import (
    Call,
    End,
    Ending,
    Event,
    Origin,
    Prompt,
    Prose,
    Session,
    Turn,
    Waiting,
)
from turnwatch.core.formats.spent import NOTHING, Spent


class RunPosition:
    """Remembers where one agent is in its run."""

    def __init__(self) -> None:
        self.running = False
        self.responding = False
        self._response = ""
        self._facts: dict[str, object] = {}
        self.spent = NOTHING

    def session(self, at: Origin, **facts: Any) -> Iterator[Event]:
        new = {k: v for k, v in facts.items() if v not in (None, "", self._facts.get(k))}
        if new:
            self._facts |= new
            yield Session(at, **new)

    def prompt(self, at: Origin, text: str) -> Iterator[Event]:
        self.running, self.responding, self._response = True, False, ""
        yield Prompt(at, text)

    def turn(self, at: Origin, response: str = "") -> Iterator[Event]:
        """Note a part of a response, and yield a Turn if its id or position shows it is new."""
        has_ids = response and self._response
        is_new = response != self._response if has_ids else not self.responding
        if is_new or response:
            self._response = response
        self.responding = True
        if is_new:
            self.running = True
            yield Turn(at)

    def close_turn(self) -> None:
        self.responding = False

    def prose(self, at: Origin, text: str, reasoning: bool = False) -> Iterator[Event]:
        if text and not text.isspace():
            yield Prose(at, text, reasoning)

    def call(self, call: Call) -> Iterator[Event]:
        self.running = True  # The response's prose may have looked like the final reply.
        yield call
        if call.kind == "ask":
            yield Waiting(call.at)

    def spend(
        self,
        at: Origin,
        spent: Spent,
        model: str = "",
        *,
        is_sum: bool = False,
        of_total: bool = False,
    ) -> Iterator[Event]:
        self.spent += spent
        yield from spent.told(at, model, is_sum, of_total=of_total)

    def spend_up_to(
        self, at: Origin, total: Spent, model: str = "", *, is_sum: bool = True
    ) -> Iterator[Event]:
        """Yield the usage by which a running total exceeds what was already reported."""
        return self.spend(at, total.beyond(self.spent), model, is_sum=is_sum, of_total=True)

    def end(self, at: Origin, reason: Ending, presumed: bool = False) -> Iterator[Event]:
        if self.running:
            self.running = False
            yield End(at, reason, presumed)
