"""Works out what runs spent, and how much of it came after a given turn."""

from collections.abc import Sequence

from msgspec import Struct

from turnwatch.core.run import Trace


class KnownDollars(Struct, frozen=True):
    dollars: float | None  # of the runs that have a price; None where none has
    unpriced_runs: int


class RunSpending:
    """One run's tokens and dollars by turn. `price` is for a million tokens of any kind."""

    def __init__(self, trace: Trace, price: float | None) -> None:
        self._trace, self._price = trace, price
        self._looks = {look.turn: look for look in trace.looks}
        self.dollars = trace.bill.cost
        if price is not None:
            self.dollars = trace.tokens * price / 1e6 if trace.tokens else None

    def tokens_after(self, turn: int) -> float:
        return self._after(turn, self._trace.tokens, self._looks[turn].tokens)

    def dollars_after(self, turn: int) -> float:
        if self._price is not None:
            return self.tokens_after(turn) * self._price / 1e6
        return self._after(turn, self.dollars or 0, self._looks[turn].cost)

    def _after(self, turn: int, total: float, so_far: float | None) -> float:
        # Some formats report only at the end.
        return max(0, total - (so_far or total * turn / self._trace.turns))


def spending(meters: Sequence[RunSpending]) -> KnownDollars:
    known = [meter.dollars for meter in meters if meter.dollars is not None]
    return KnownDollars(round(sum(known), 6) if known else None, len(meters) - len(known))
