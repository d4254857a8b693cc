"""One number for each look at a run: higher is worse."""

from collections.abc import Mapping

from monitor.signals.reading import Reading

SCORE_VERSION = 1
FIRST_SCORED_TURN = 5
SHIPPED_WEIGHTS: dict[str, float] = {"repeated_results": 1.0}


def features(reading: Reading) -> dict[str, float] | None:
    if reading.turn < FIRST_SCORED_TURN:
        return None
    return {"repeated_results": float(reading.repeated_results)}


def score(reading: Reading, weights: Mapping[str, float]) -> float | None:
    values = features(reading)
    if values is None:
        return None
    return round(sum(weights.get(name, 0.0) * value for name, value in values.items()), 6)


def explain(reading: Reading, weights: Mapping[str, float]) -> list[str]:
    if not score(reading, weights):
        return []
    return [f"{reading.repeated_results} recent calls repeated an earlier call and its result"]
