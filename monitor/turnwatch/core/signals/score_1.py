"""Score 1 weighs repeats, monotony and searching in a long window. Any long work raises it."""

from collections.abc import Callable, Mapping
from math import sqrt

from turnwatch.core.signals.reading import Reading

FIRST_SCORED_TURN = 5
HALFWAY_POINTS = 10  # the weighted sum that scores 0.5
FULL_IDLE_TURNS = 40
MENTIONED_FROM = 0.1  # a feature's share of the points

PARTS: tuple[str, ...] = ("looping", "monotony", "searching")
SHIPPED_WEIGHTS: dict[str, float] = {"looping": 1.5, "monotony": 1.75, "searching": 2.0}


def features(reading: Reading) -> dict[str, float] | None:
    """Return the value of each part, or None before the run has enough turns to judge."""
    if reading.turn < FIRST_SCORED_TURN:
        return None
    # Doing one thing many times, or reading a lot, is only suspect as far as it leads nowhere.
    idleness = sqrt(min(reading.idle_turns / FULL_IDLE_TURNS, 1))
    return {
        "looping": reading.looping_turns / 5,
        "monotony": reading.monotony / 5 * idleness,
        "searching": reading.new_lines / 250 * idleness,
    }


def score(reading: Reading, weights: Mapping[str, float]) -> float | None:
    """Return the score. It is no probability, and nears 1 slowly so that bad runs still differ."""
    if (contributions := _contributions(reading, weights)) is None:
        return None
    points = sum(contributions.values())
    return round(points / (abs(points) + HALFWAY_POINTS), 6)


def explain(reading: Reading, weights: Mapping[str, float]) -> list[str]:
    """Return the main contributions in words, the largest first."""
    contributions = _contributions(reading, weights) or {}
    least = MENTIONED_FROM * sum(contributions.values())
    ranked = sorted(contributions.items(), key=lambda item: -item[1])
    return [_WORDS[name](reading) for name, points in ranked if points > 0 and points >= least]


def _contributions(reading: Reading, weights: Mapping[str, float]) -> dict[str, float] | None:
    if (values := features(reading)) is None:
        return None
    return {name: weights.get(name, 0.0) * value for name, value in values.items()}


def _span(now: Reading) -> str:
    return f"the last {now.working_turns} working turns"


_WORDS: dict[str, Callable[[Reading], str]] = {
    "looping": lambda now: (
        f"in {now.looping_turns} of {_span(now)} a call gave the same result for at least the "
        "third time" + (f", after {now.empty_polls} polls with no news" if now.waiting else "")
    ),
    "monotony": lambda now: (
        f"{now.idle_turns} of {_span(now)} changed no new file and showed little new, and "
        f"{now.monotony / max(now.working_turns, 1):.0%} of neighbouring turns had the same action"
    ),
    "searching": lambda now: (
        f"it took in {now.new_lines:,} new lines of output in {_span(now)}, "
        f"{now.idle_turns} of which were idle"
    ),
}
