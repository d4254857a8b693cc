"""What a host with access to the model measured: the inputs of the paper's v1, v4 and v6."""

from array import array
from math import isfinite

from monitor.core.events import Probe

MIN_LAST_TURN = 5  # the paper leaves v4 undefined on shorter windows
MAX_RESIDUALS = 4096


def range_window(turns: int) -> range:
    """The zero-based turns that v4 averages over, in a run of this length."""
    last = min(int(0.7 * turns), turns - 1)
    return range(last // 2, last + 1) if last >= MIN_LAST_TURN else range(0)


class Probes:
    def __init__(self, turn_budget: int | None) -> None:
        self.latest: float | None = None
        self._window = range_window(turn_budget or 0)
        self._ranges: dict[int, float] = {}
        self._residuals = array("d")
        self._residual_turn = 0

    def add(self, probe: Probe, turn: int) -> None:
        """A second probe in one turn replaces the first."""
        if probe.score is not None and isfinite(probe.score):
            self.latest = probe.score
        layers = [layer for layer in probe.layers if isfinite(layer)]
        if len(layers) > 1 and turn - 1 in self._window:
            self._ranges[turn - 1] = max(layers) - min(layers)
        if probe.residual_change is not None and isfinite(probe.residual_change):
            if turn == self._residual_turn:
                self._residuals.pop()
            self._residual_turn = turn
            self._residuals.append(probe.residual_change)
            del self._residuals[:-MAX_RESIDUALS]

    def mean_range(self, turn: int) -> float | None:
        """None until the window's last turn has been probed, or has passed."""
        if not self._ranges or (turn <= self._window.stop and self._window[-1] not in self._ranges):
            return None
        return sum(self._ranges.values()) / len(self._ranges)

    def late_residual_change(self) -> float | None:
        late = self._residuals[len(self._residuals) // 2 :]
        return sum(late) / len(late) if late else None
