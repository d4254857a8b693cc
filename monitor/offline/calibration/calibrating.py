"""From a sample of runs to a policy that keeps a budget."""

import math
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from monitor.core.errors import TurnwatchError
from monitor.core.policy.coverage import normalise_model
from monitor.core.policy.schema import Calibration, Policy, Rule, Tier
from monitor.core.signals.fit import fit
from monitor.core.signals.score import Score
from monitor.offline.calibration.runs import LabelledRun
from monitor.offline.calibration.sample import (
    Sample,
    count_tasks,
    highest_score,
    shuffled_tasks,
    threshold_of,
    worst_by_task,
)
from monitor.offline.calibration.statistics import allowed_above, runs_needed, upper_bound

# A refit takes this share of the tasks away from the threshold, which makes that more cautious.
FIT_SHARE = 1 / 3
# So it is done only where the threshold keeps this many times the good tasks that it needs,
SPARE_FACTOR = 10
# and the fit gets this many good and this many wasted tasks.
FIT_TASKS = 200


class CannotCalibrateError(TurnwatchError):
    """The runs cannot back the budget, so nothing is armed."""


class Budgets(Struct, frozen=True):
    tier3: float
    tier2: float
    confidence: float

    @property
    def needed(self) -> int:
        return runs_needed(min(self.tier2, self.tier3), self.confidence)


class Threshold(Struct, frozen=True, kw_only=True):
    threshold: float
    budget: float
    bound: float  # on the share of good runs acted on; at most the budget
    above: int  # of the tasks that set it


class Calibrated(Struct, frozen=True, kw_only=True):
    policy: Policy
    tier2: Threshold
    tier3: Threshold
    threshold_tasks: int
    fitted_tasks: int  # 0 where the weights were kept


def starting_point(base: Policy) -> Policy:
    """Weights from an earlier calibration are dropped: they may have seen these very runs."""
    return replace(base, score=Score(), calibration=None) if base.calibration else base


def split_for_fit(
    runs: Sequence[LabelledRun], needed: int
) -> tuple[list[LabelledRun], list[LabelledRun]]:
    """Runs to fit the weights on, if there are enough, and the other tasks' for the threshold."""
    tasks = shuffled_tasks(runs, seed=0)
    chosen = set(tasks[: int(FIT_SHARE * len(tasks))])
    fitting = [run for run in runs if run.group in chosen]
    rest = [run for run in runs if run.group not in chosen]
    if (
        count_tasks(run for run in rest if run.solved) >= SPARE_FACTOR * needed
        and count_tasks(run for run in fitting if run.solved) >= FIT_TASKS
        and count_tasks(run for run in fitting if run.wasted) >= FIT_TASKS
    ):
        return fitting, rest
    return [], list(runs)


def refit(runs: Sequence[LabelledRun]) -> dict[str, float]:
    good = [run.trace.looks for run in runs if run.solved]
    return fit(good, [run.trace.looks for run in runs if run.wasted])


def calibrate(sample: Sample, base: Policy, budgets: Budgets) -> Calibrated:
    tasks = count_tasks(sample.good)
    if tasks < budgets.needed:
        raise CannotCalibrateError(_too_few(len(sample.good), tasks, budgets))
    policy = starting_point(base)
    fitting, rest = split_for_fit(sample.runs, budgets.needed)
    if fitting:
        policy = replace(policy, score=Score(weights=refit(fitting)))
    good = [run for run in rest if run.solved]

    def set_threshold(tier: Tier, budget: float) -> Threshold:
        peaks = _peaks(good, sample.stopped, policy.score.weights_in_use, tier.from_turn)
        return _threshold(peaks, budget, budgets.confidence)

    tier3 = set_threshold(policy.tier3, budgets.tier3)
    tier2 = set_threshold(policy.tier2, budgets.tier2)
    # A contradicted claim is a fact and no guess at wandering, so it stays, outside the budget.
    claims: list[Rule] = [rule for rule in policy.tier2.rules if rule == "contradicted_claim"]
    policy = replace(
        policy,
        name="",
        description=(
            f"With {percent(budgets.confidence)} confidence, Tier 3 stops at most "
            f"{percent(budgets.tier3)} of good runs."
        ),
        tier1=_no_later(policy.tier1, tier2.threshold),
        tier2=replace(policy.tier2, rules=("score", *claims), threshold=tier2.threshold),
        tier3=replace(policy.tier3, rules=("score",), threshold=tier3.threshold),
    )
    calibration = Calibration(
        budget=budgets.tier3,
        tier2_budget=budgets.tier2,
        confidence=budgets.confidence,
        good_runs=count_tasks(good),
        formats=tuple(sorted({run.trace.format for run in good})),
        models=tuple(sorted({normalise_model(run.trace.model) for run in good})),
        setup=policy.setup,
    )
    return Calibrated(
        policy=replace(policy, calibration=calibration),
        tier2=tier2,
        tier3=tier3,
        threshold_tasks=count_tasks(good),
        fitted_tasks=count_tasks(run for run in fitting if run.solved or run.wasted),
    )


def percent(share: float) -> str:
    return f"{100 * share:g}%"


def _peaks(
    good: Sequence[LabelledRun],
    stopped: Sequence[LabelledRun],
    weights: Mapping[str, float],
    from_turn: int,
) -> list[float]:
    """A run that was cut short might have been good, with any score: the worst is assumed."""
    return worst_by_task(
        [(run.group, highest_score(run, weights, from_turn)) for run in good]
        + [(run.group, math.inf) for run in stopped]
    )


def _threshold(peaks: Sequence[float], budget: float, confidence: float) -> Threshold:
    allowed = allowed_above(len(peaks), budget, confidence) or 0
    threshold = threshold_of(peaks, allowed)
    if threshold == math.inf:
        raise CannotCalibrateError(
            f"{peaks.count(math.inf)} tasks had a run cut short by enforcement, and the runs that "
            "it spared are no fair sample: use runs that were watched without --enforce, or "
            f"{runs_needed(budget, confidence)} good exempt ones (tier3.exempt_share)"
        )
    if threshold == -math.inf:
        raise CannotCalibrateError("no good run is long enough to have a score")
    return Threshold(
        threshold=threshold,
        budget=budget,
        bound=min(budget, upper_bound(allowed, len(peaks), confidence)),
        above=sum(peak > threshold for peak in peaks),
    )


def _no_later(tier1: Tier, tier2_threshold: float) -> Tier:
    """Tier 1 has no budget, but should flag a run by the time that Tier 2 escalates it."""
    if tier1.threshold is None:
        return tier1
    return replace(tier1, threshold=min(tier1.threshold, tier2_threshold))


def _too_few(runs: int, tasks: int, budgets: Budgets) -> str:
    have = f"{runs} good runs of {tasks} tasks, which count once each" if runs > tasks else tasks
    message = (
        f"a budget of {percent(budgets.tier3)} at {percent(budgets.confidence)} confidence needs "
        f"{budgets.needed} good runs, and there are {have}: add {budgets.needed - tasks} more"
    )
    reachable = math.ceil(1000 * upper_bound(0, tasks, budgets.confidence)) / 1000 if tasks else 1
    return message + (f", or allow --budget {reachable}" if reachable < 0.5 else "")
