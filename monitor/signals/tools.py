"""How varied the names in a window of turns are: the paper's entropy and its companions."""

from collections import Counter, deque
from itertools import islice, pairwise
from math import log2

from msgspec import Struct

MAX_CALLS_A_TURN = 256


class Spread(Struct, frozen=True, gc=False):
    entropy: float | None = None  # bits
    diversity: float = 0.0  # distinct names ÷ turns
    top_share: float = 0.0


class NameWindow:
    """The names called in each of the latest turns."""

    def __init__(self, turns: int) -> None:
        self._turns: deque[list[str]] = deque(maxlen=turns)

    def begin_turn(self) -> None:
        self._turns.append([])

    def add(self, name: str) -> None:
        if len(self._turns[-1]) < MAX_CALLS_A_TURN:
            self._turns[-1].append(name[:100])

    def spread(self, turns: int) -> Spread:
        names = self._latest(turns)
        if not names:
            return Spread()
        counts, total = Counter(names).values(), len(names)
        return Spread(
            entropy=sum(count / total * log2(total / count) for count in counts),
            diversity=len(counts) / min(turns, len(self._turns)),
            top_share=max(counts) / total,
        )

    def bigram_repeats(self, turns: int) -> float:
        """The share of consecutive pairs of names that had already occurred in the window."""
        names = self._latest(turns)
        return 1 - len(set(pairwise(names))) / (len(names) - 1) if len(names) > 1 else 0.0

    def _latest(self, turns: int) -> list[str]:
        window = islice(self._turns, max(0, len(self._turns) - turns), None)
        return [name for names in window for name in names]
