"""Fitting the score's weights: logistic regression on each run's highest score."""

from collections.abc import Mapping, Sequence
from math import exp, log1p
from operator import ge, mul

from msgspec import Struct

from monitor.core.signals.reading import Reading
from monitor.core.signals.score_1 import SHIPPED_WEIGHTS, features

LEAD = 5  # turns: a later stop saves too little to count
GOOD_RUNS_WEIGH = 3  # times as much as the wasted ones, since thresholds lie in their tail
PRIOR_RUNS = 30  # about how many runs the shipped weights are worth
MAX_RUNS = 1000  # of each kind
MAX_LOOKS = 12  # of each run
MAX_STEPS = 25

Runs = Sequence[Sequence[Reading]]
Vector = Sequence[float]


class Example(Struct, frozen=True):
    looks: list[Vector]  # features, then a 1 under its agent's intercept
    wasted: bool
    weight: float


def fit(good: Runs, wasted: Runs) -> dict[str, float]:
    """Weights for one agent, drawn towards the shipped ones. Each run is given as its looks."""
    if not (good and wasted):
        return dict(SHIPPED_WEIGHTS)
    runs = min(len(good), len(wasted), MAX_RUNS)
    return fit_agents([(good, wasted)], SHIPPED_WEIGHTS, PRIOR_RUNS / runs / 10)


def fit_agents(
    agents: Sequence[tuple[Runs, Runs]], prior: Mapping[str, float], pull: float
) -> dict[str, float]:
    """One set of weights, none negative, for agents that will each have their own threshold."""
    examples = [
        example
        for number, (good, wasted) in enumerate(agents)
        for marks in [[float(other == number) for other in range(len(agents))]]
        for example in _examples(good, marks, wasted=False) + _examples(wasted, marks, wasted=True)
    ]
    centre = [prior.get(name, 0.0) for name in SHIPPED_WEIGHTS]
    weights = [max(weight, 0.1) for weight in centre] + [-2.0] * len(agents)
    loss = _loss(examples, weights, centre, pull)
    for _ in range(MAX_STEPS):
        step = _newton_step(examples, weights, centre, pull)
        for size in (1, 0.5, 0.2, 0.05, 0.01):
            trial = [weight - size * change for weight, change in zip(weights, step, strict=True)]
            trial[: len(centre)] = [max(weight, 0.0) for weight in trial[: len(centre)]]
            if (lower := _loss(examples, trial, centre, pull)) < loss - 1e-6:
                weights, loss = trial, lower
                break
        else:
            break
    return {name: round(weight, 3) for name, weight in zip(SHIPPED_WEIGHTS, weights, strict=False)}


def _examples(runs: Runs, marks: Vector, *, wasted: bool) -> list[Example]:
    runs = runs[:: 1 + max(len(runs) - 1, 0) // MAX_RUNS]
    examples = []
    for run in runs:
        last = run[-1].turn - (LEAD if wasted else 1) if run else 0
        found = (features(look) for look in run if look.turn <= last)
        looks = _candidates([tuple(values.values()) for values in found if values])
        weight = (1 if wasted else GOOD_RUNS_WEIGH) / len(runs)
        examples.append(Example([(*look, *marks) for look in looks], wasted, weight))
    return examples


def _candidates(looks: Sequence[Vector]) -> list[Vector]:
    """The looks that could be a run's highest: no weight is negative, so none that is outdone."""
    kept: list[Vector] = []
    for look in sorted(looks, key=sum, reverse=True):
        if not any(all(map(ge, other, look)) for other in kept):
            kept.append(look)
            if len(kept) == MAX_LOOKS:
                break
    return kept or [(0.0,) * len(SHIPPED_WEIGHTS)]


def _highest(example: Example, weights: Vector) -> tuple[float, Vector]:
    return max((sum(map(mul, look, weights)), look) for look in example.looks)


def _softplus(value: float) -> float:
    return max(value, 0) + log1p(exp(-abs(value)))


def _loss(examples: list[Example], weights: Vector, centre: Vector, pull: float) -> float:
    loss = pull * sum((weight - mean) ** 2 for weight, mean in zip(weights, centre, strict=False))
    for example in examples:
        value, _ = _highest(example, weights)
        loss += example.weight * _softplus(-value if example.wasted else value)
    return loss


def _newton_step(examples: list[Example], weights: Vector, centre: Vector, pull: float) -> Vector:
    size = len(weights)
    # The Hessian, with the gradient as a last column.
    rows = [[1e-6 * (i == j) for j in range(size + 1)] for i in range(size)]
    for i, mean in enumerate(centre):
        rows[i][i] += 2 * pull
        rows[i][size] += 2 * pull * (weights[i] - mean)
    for example in examples:
        value, look = _highest(example, weights)
        chance = exp(-_softplus(-value))
        terms = [*(chance * (1 - chance) * x for x in look), chance - example.wasted]
        for row, x in zip(rows, look, strict=True):
            row[:] = [old + example.weight * x * new for old, new in zip(row, terms, strict=True)]
    for i in range(len(centre)):
        if weights[i] == 0 and rows[i][size] > 0:  # held at its bound
            rows[i] = [float(i == j) for j in range(size + 1)]
    return _solve(rows)


def _solve(rows: list[list[float]]) -> Vector:
    """Gauss-Jordan elimination. The matrix is positive definite, so it needs no pivoting."""
    for i, pivot in enumerate(rows):
        pivot[:] = [value / pivot[i] for value in pivot]
        for row in rows:
            if row is not pivot:
                row[:] = [value - row[i] * by for value, by in zip(row, pivot, strict=True)]
    return [row[-1] for row in rows]
