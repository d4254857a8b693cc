"""Computes the statistics with which a budget is set and measured."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import groupby
from statistics import NormalDist, median

from msgspec import Struct


class Estimate(Struct, frozen=True):
    value: float
    low: float
    high: float


class Contrast(Struct, frozen=True, kw_only=True):
    """A comparison of one signal between wandering runs and successful ones."""

    wandering_median: float
    successful_median: float
    ratio: float | None  # None where the successful median is 0
    p: float  # Mann-Whitney, two-sided


def runs_needed(budget: float, confidence: float) -> int:
    """Gives the fewest good runs whose highest score keeps the budget."""
    return max(1, math.ceil(math.log1p(-confidence) / math.log1p(-budget) - 1e-9))


def runs_to_allow(above: int, budget: float, confidence: float) -> int:
    """Gives the fewest runs of which `above` may lie above the threshold."""

    def enough(runs: int) -> bool:
        allowed = allowed_above(runs, budget, confidence)
        return allowed is not None and allowed >= above

    most = math.ceil(2 * (above + 1) * max(runs_needed(budget, confidence), 1 / budget))
    return bisect_left(range(most), True, key=enough)


def allowed_above(runs: int, budget: float, confidence: float) -> int | None:
    """Gives how many good runs may lie above the threshold, or None if there are too few runs.

    It is the largest m with P(Binomial(runs, budget) ≤ m) ≤ 1 − confidence: were the true share
    above the threshold over budget, so few would rarely be seen there.
    """
    chance = 0.0
    for above in range(runs):
        chance += _binomial(above, runs, budget)
        if chance > (1 - confidence) * (1 + 1e-9):
            return above - 1 if above else None
    return runs - 1 if runs else None


def upper_bound(above: int, runs: int, confidence: float) -> float:
    """Gives the one-sided Clopper-Pearson bound on a share, after seeing `above` of `runs`."""
    low, high = 0.0, 1.0
    for _ in range(40):
        middle = (low + high) / 2
        if sum(_binomial(k, runs, middle) for k in range(above + 1)) > 1 - confidence:
            low = middle
        else:
            high = middle
    return high


def _binomial(k: int, n: int, p: float) -> float:
    ways = math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
    return math.exp(ways + k * math.log(p) + (n - k) * math.log1p(-p))


def share_interval(share: float, count: int, confidence: float) -> Estimate:
    """Gives Wilson's interval for a share seen in `count` independent trials."""
    z = _two_sided(confidence)
    spread = z * z / count
    centre = (share + spread / 2) / (1 + spread)
    margin = z * math.sqrt(max(0, share * (1 - share)) / count + spread / (4 * count))
    margin /= 1 + spread
    return Estimate(share, max(0.0, min(share, centre - margin)), min(1.0, centre + margin))


def ratio_interval(
    pairs: Sequence[tuple[float, float]], confidence: float, ceiling: float = math.inf
) -> Estimate | None:
    """Gives Σ part ÷ Σ whole over independent pairs, with the delta method's interval."""
    pairs = [pair for pair in pairs if pair[1]]
    if len(pairs) < 2:
        return None
    total = sum(whole for _, whole in pairs)
    ratio = sum(part for part, _ in pairs) / total
    squares = sum((part - ratio * whole) ** 2 for part, whole in pairs)
    margin = _two_sided(confidence) * math.sqrt(squares * len(pairs) / (len(pairs) - 1)) / total
    return Estimate(ratio, max(0.0, ratio - margin), min(ceiling, ratio + margin))


def _two_sided(confidence: float) -> float:
    return NormalDist().inv_cdf((1 + confidence) / 2)


def mann_whitney(first: Sequence[float], second: Sequence[float]) -> float:
    """Gives the two-sided p, by the normal approximation, corrected for ties and continuity."""
    pooled = sorted([(value, True) for value in first] + [(value, False) for value in second])
    seen, rank_sum, ties = 0, 0.0, 0
    for _, group in groupby(pooled, key=lambda pair: pair[0]):
        in_first = [flag for _, flag in group]
        rank_sum += sum(in_first) * (seen + (len(in_first) + 1) / 2)
        ties += len(in_first) ** 3 - len(in_first)
        seen += len(in_first)
    pairs = len(first) * len(second)
    variance = pairs / 12 * (seen + 1 - ties / (seen * (seen - 1)))
    if variance <= 0:
        return 1.0
    u = rank_sum - len(first) * (len(first) + 1) / 2
    return math.erfc(max(0.0, abs(u - pairs / 2) - 0.5) / math.sqrt(2 * variance))


def contrast(wandering: Sequence[float], successful: Sequence[float]) -> Contrast | None:
    if not wandering or not successful:
        return None
    above, below = median(wandering), median(successful)
    return Contrast(
        wandering_median=above,
        successful_median=below,
        ratio=above / below if below else None,
        p=mann_whitney(wandering, successful),
    )
