"""Score 2 is the share of the last 20 turns in which nothing new was read, written or learned.

A calibration may weigh more parts. The score is then their weighted mean.
"""

from collections.abc import Mapping

from turnwatch.core.signals import score_1
from turnwatch.core.signals.reading import STALE_WINDOW, Reading

FIRST_SCORED_TURN = 5

PARTS: tuple[str, ...] = ("stuck", "deadlock", "drift")
SHIPPED_WEIGHTS: dict[str, float] = {"stuck": 1.0}
# These weights are for runs with known outcomes. A few stale turns are as common in good runs as in
# wasted ones, so they count only once they fill half of the window.
BROAD_WEIGHTS: dict[str, float] = {"deadlock": 0.5, "drift": 1.0}


def score(reading: Reading, weights: Mapping[str, float]) -> float | None:
    if reading.stale_turns is None or max(reading.turn, reading.stale_turns) < FIRST_SCORED_TURN:
        return None
    total = sum(map(abs, weights.values())) or 1
    return round(sum(_contributions(reading, weights).values()) / total, 6)


def explain(reading: Reading, weights: Mapping[str, float]) -> list[str]:
    stuck = (
        f"in {reading.stale_turns} of its last {STALE_WINDOW} working turns, nothing new was "
        "read, written or learned"
    )
    if reading.stale_polls:
        stuck += f", after {reading.stale_polls} polls with no news"
    parts = _contributions(reading, weights)
    drift = parts.pop("drift", 0)
    told = [
        (sum(parts.values()), [stuck]),
        (drift, score_1.explain(reading, score_1.SHIPPED_WEIGHTS)),
    ]
    told.sort(key=lambda item: -item[0])
    return [line for points, lines in told if points > 0 for line in lines]


def _contributions(reading: Reading, weights: Mapping[str, float]) -> dict[str, float]:
    parts = {"stuck": weights.get("stuck", 0) * (reading.stale_turns or 0) / STALE_WINDOW}
    if weight := weights.get("deadlock"):
        parts["deadlock"] = weight * max(2 * (reading.stale_turns or 0) / STALE_WINDOW - 1, 0)
    if weight := weights.get("drift"):  # long work that shows little for it, as score 1 sees that
        parts["drift"] = weight * (score_1.score(reading, score_1.SHIPPED_WEIGHTS) or 0)
    return parts
