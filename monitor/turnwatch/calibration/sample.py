"""Selects the runs that can stand for those that a policy will watch."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from turnwatch.calibration.runs import LabelledRun, distinct
from turnwatch.core.policy.coverage import matches_model
from turnwatch.core.policy.schema import Policy
from turnwatch.core.signals.score import Score


class Sample(Struct, frozen=True):
    runs: list[LabelledRun]  # labelled, and left to run their course
    stopped: list[LabelledRun]  # cut short, so that neither outcome nor highest score is known
    left_out: dict[str, int]  # by reason

    @property
    def good(self) -> list[LabelledRun]:
        return [run for run in self.runs if run.solved]

    @property
    def wasted(self) -> list[LabelledRun]:
        return [run for run in self.runs if run.wasted]


def as_observed(policy: Policy, runs: Sequence[LabelledRun], nudged: bool = False) -> Policy:
    """Lets the policy nudge only if the sample was nudged, since a nudge changes what follows."""
    nudged |= any(run.intervention == "nudged" for run in runs)
    return replace(policy, tier2=replace(policy.tier2, nudge=nudged))


def select(found: Sequence[LabelledRun], policy: Policy, needed: int) -> Sample:
    """Selects the usable runs. `needed` is the number of good tasks that would be enough."""
    runs = distinct(found)
    left_out = Counter({"duplicates": len(found) - len(runs)})

    def keep(reason: str, wanted: Callable[[LabelledRun], object]) -> None:
        kept = [run for run in runs if wanted(run)]
        left_out[reason] += len(runs) - len(kept)
        runs[:] = kept

    keep("without a turn", lambda run: run.trace.turns)
    keep("outside the policy's [match]", lambda run: _matches(run, policy))

    # Enforcement picks the runs with high scores, so those that it spared are no fair sample,
    # and leaving out only the others would lower the threshold at every calibration.
    exempt = count_tasks(run for run in runs if run.intervention == "exempt" and run.solved)
    if exempt >= needed and any(run.intervention == "stopped" for run in runs):
        keep("not exempt from enforcement", lambda run: run.intervention == "exempt")

    stopped = [run for run in runs if run.intervention == "stopped"]
    keep("cut short", lambda run: run.intervention != "stopped")
    keep("without an outcome", lambda run: run.solved is not None)
    return Sample(runs, stopped, dict(+left_out))


def count_tasks(runs: Iterable[LabelledRun]) -> int:
    return len({run.group for run in runs})


def shuffled_tasks(runs: Iterable[LabelledRun], seed: int) -> list[str]:
    """Gives the tasks in an order that depends on neither the scores nor the order of the rows."""
    return sorted(
        {run.group for run in runs},
        key=lambda task: hashlib.sha256(f"{seed} {task}".encode(errors="replace")).digest(),
    )


def highest_score(run: LabelledRun, score: Score, from_turn: int) -> float:
    scores = (score.of(look) for look in run.trace.looks if look.turn >= from_turn)
    return max((value for value in scores if value is not None), default=-math.inf)


def worst_by_task(peaks: Iterable[tuple[str, float]]) -> list[float]:
    """Gives each task's highest value, from the highest down."""
    worst: dict[str, float] = {}
    for task, peak in peaks:
        worst[task] = max(peak, worst.get(task, peak))
    return sorted(worst.values(), reverse=True)


def threshold_of(peaks: Sequence[float], above: int) -> float:
    """Gives the value with at most `above` of the descending peaks strictly above it.

    Where that is a run that ended before it had a score, the lowest real score serves instead:
    raising a threshold keeps its guarantee. Minus infinity means that no run had a score.
    """
    return next((peak for peak in peaks[above::-1] if peak > -math.inf), -math.inf)


def _matches(run: LabelledRun, policy: Policy) -> bool:
    """Whether the policy's [match] fits the run. Paths are ignored, since archives are moved."""
    match, trace = policy.match, run.trace
    mode = "interactive" if trace.interactive else "unattended"
    return (
        match.mode in ("any", mode)
        and (not match.formats or trace.format in match.formats)
        and matches_model(match, trace.model)
    )
