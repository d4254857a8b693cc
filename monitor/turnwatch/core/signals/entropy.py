"""How varied the names in a window of turns are: the paper's entropy and its companions."""

from collections import deque
from itertools import pairwise
from math import log2
from sys import intern

MAX_CALLS_A_TURN = 256
MAX_NAME = 160


class NameWindow:
    """The names called in the latest turns."""

    def __init__(self, turns: int) -> None:
        self._calls: deque[int] = deque(maxlen=turns)  # how many in each turn
        self._names: deque[str] = deque()
        self._counts: dict[str, int] = {}

    def begin_turn(self) -> None:
        if len(self._calls) == self._calls.maxlen:
            for _ in range(self._calls[0]):
                name = self._names.popleft()
                self._counts[name] -= 1
                if not self._counts[name]:
                    del self._counts[name]
        self._calls.append(0)

    def add(self, name: str) -> None:
        if self._calls[-1] < MAX_CALLS_A_TURN:
            name = intern(name[:MAX_NAME])
            self._calls[-1] += 1
            self._names.append(name)
            self._counts[name] = self._counts.get(name, 0) + 1

    def entropy(self) -> float | None:
        """Shannon's, in bits."""
        total = len(self._names)
        if not total:
            return None
        return sum([count / total * log2(total / count) for count in self._counts.values()])

    def diversity(self) -> float:
        """Distinct names ÷ turns."""
        return len(self._counts) / len(self._calls) if self._calls else 0.0

    def top_share(self) -> float:
        return max(self._counts.values()) / len(self._names) if self._names else 0.0

    def bigram_repeats(self) -> float:
        """The share of consecutive pairs of names that had already occurred in the window."""
        pairs = len(self._names) - 1
        return 1 - len(set(pairwise(self._names))) / pairs if pairs > 0 else 0.0
