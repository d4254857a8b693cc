"""What a threshold would cost and save on runs that it was not set from."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from monitor.core.policy.coverage import why_outside, why_uncalibrated
from monitor.core.policy.rules import first_firing
from monitor.core.policy.schema import Policy
from monitor.core.signals.score_1 import score
from monitor.offline.calibration.calibrating import refit, split_for_fit, starting_point
from monitor.offline.calibration.runs import LabelledRun
from monitor.offline.calibration.sample import (
    Sample,
    count_tasks,
    shuffled_tasks,
    threshold_of,
    worst_by_task,
)
from monitor.offline.calibration.statistics import (
    Contrast,
    Estimate,
    allowed_above,
    contrast,
    ratio_interval,
    runs_needed,
    share_interval,
)

BUDGETS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3)
FOLDS = 10
INTERVAL = 0.95
ENTROPIES = ("tool_entropy", "action_entropy")

Method = Literal["score", "turn_cap", "paper", "policy"]


class Plan(Struct, frozen=True, kw_only=True):
    budgets: tuple[float, ...] = BUDGETS
    confidence: float = 0.95
    lead: int = 5  # a wasted run is caught if it is stopped at least this many turns early
    repeats: int = 10


class Row(Struct, frozen=True, kw_only=True):
    """One way to stop runs. A figure is None where no run bears on it."""

    method: Method
    budget: float | None = None
    margin: bool | None = None  # as `calibrate` sets it; else it aims at the budget exactly
    needs: int | None = None  # good tasks, where there are too few for this budget
    good_killed: Estimate | None = None
    wasted_caught: Estimate | None = None
    lead_turns: Estimate | None = None  # mean, of the wasted runs caught
    turns_saved: Estimate | None = None  # in failed runs, as a share of all runs' turns
    tokens_saved: Estimate | None = None


class Evaluation(Struct, frozen=True, kw_only=True):
    policy: str
    runs: int
    good_runs: int
    wasted_runs: int
    tasks: int
    left_out: dict[str, int]
    folds: int
    plan: Plan
    rows: list[Row]
    entropy: dict[str, Contrast | None]
    notes: list[str]


class _Climb:
    """A run's new highs, so that finding where it crosses a threshold is a search."""

    def __init__(self, values: Iterable[tuple[int, float | None]]) -> None:
        self._turns: list[int] = []
        self._highs: list[float] = []
        self.peak = -math.inf
        for turn, value in values:
            if value is not None and value > self.peak:
                self.peak = value
                self._turns.append(turn)
                self._highs.append(value)

    def crossing(self, threshold: float) -> int | None:
        return self._turns[bisect_right(self._highs, threshold)] if self.peak > threshold else None


class _Tally:
    """What stopping did to each run, summed over the repeats."""

    def __init__(self, runs: Sequence[LabelledRun], lead: int) -> None:
        self._runs, self._lead = runs, lead
        self._sums: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
        self.armed = True

    def stop(self, index: int, turn: int | None, tokens: Mapping[int, int]) -> None:
        if turn is None:
            return
        run = self._runs[index]
        lead = run.trace.turns - turn
        if run.solved:
            self._sums["killed"][index] += 1
            return
        self._sums["turns"][index] += lead
        self._sums["tokens"][index] += run.trace.tokens - tokens[turn]
        if run.wasted and lead >= self._lead:
            self._sums["caught"][index] += 1
            self._sums["lead"][index] += lead

    def row(self, repeats: int, method: Method, budget: float | None, margin: bool | None) -> Row:
        runs, sums = self._runs, self._sums
        return Row(
            method=method,
            budget=budget,
            margin=margin,
            good_killed=self._share("killed", repeats, [run for run in runs if run.solved]),
            wasted_caught=self._share("caught", repeats, [run for run in runs if run.wasted]),
            lead_turns=self._ratio("lead", lambda i: sums["caught"].get(i, 0), math.inf),
            turns_saved=self._ratio("turns", lambda i: repeats * runs[i].trace.turns, 1),
            tokens_saved=self._ratio("tokens", lambda i: repeats * runs[i].trace.tokens, 1),
        )

    # Repeats add no evidence, and nor do further runs of a task: intervals count tasks.

    def _share(self, name: str, repeats: int, among: Sequence[LabelledRun]) -> Estimate | None:
        if not among:
            return None
        share = sum(self._sums[name].values()) / repeats / len(among)
        return share_interval(share, count_tasks(among), INTERVAL)

    def _ratio(self, name: str, whole: Callable[[int], float], ceiling: float) -> Estimate | None:
        tasks: dict[str, tuple[float, float]] = {}
        for index, run in enumerate(self._runs):
            parts, wholes = tasks.get(run.group, (0, 0))
            tasks[run.group] = parts + self._sums[name].get(index, 0), wholes + whole(index)
        return ratio_interval(list(tasks.values()), INTERVAL, ceiling)


def evaluate(
    sample: Sample,
    policy: Policy,
    paper: Policy,
    plan: Plan,
    on_progress: Callable[[int, int], object] = lambda done, total: None,
) -> Evaluation:
    runs = sample.runs
    tokens = [{look.turn: look.tokens for look in run.trace.looks} for run in runs]

    def as_it_stands(method: Method, rules: Policy) -> Row:
        tally = _Tally(runs, plan.lead)
        for index, run in enumerate(runs):
            firing = first_firing(rules, 3, run.trace.looks)
            tally.stop(index, firing.turn if firing else None, tokens[index])
        return tally.row(1, method, rules.calibration.budget if rules.calibration else None, None)

    rows = _cross_validate(runs, tokens, starting_point(policy), plan, on_progress)
    rows.append(as_it_stands("paper", paper))
    if policy.tier3.rules:
        rows.append(as_it_stands("policy", policy))
    return Evaluation(
        policy=policy.name,
        runs=len(runs),
        good_runs=len(sample.good),
        wasted_runs=len(sample.wasted),
        tasks=count_tasks(runs),
        left_out=sample.left_out,
        folds=FOLDS,
        plan=plan,
        rows=rows,
        entropy={
            name: contrast(final_values(sample.wasted, name), final_values(sample.good, name))
            for name in ENTROPIES
        },
        notes=list(_notes(sample, policy)),
    )


def final_values(runs: Iterable[LabelledRun], signal: str) -> list[float]:
    """Rounded, so that equal entropies tie whatever the order in which they were summed."""
    values = (getattr(run.trace.reading, signal) for run in runs)
    return [round(value, 9) for value in values if value is not None]


def _cross_validate(
    runs: Sequence[LabelledRun],
    tokens: Sequence[Mapping[int, int]],
    policy: Policy,
    plan: Plan,
    on_progress: Callable[[int, int], object],
) -> list[Row]:
    """Each task is judged by thresholds that the tasks of the other folds set."""
    kept = _score_climbs(runs, policy.score.weights_in_use, policy.tier3.from_turn)
    caps = [_Climb((look.turn, look.turn) for look in run.trace.looks) for run in runs]
    methods: tuple[Method, ...] = ("score", "turn_cap")
    tallies = {
        (method, budget, margin): _Tally(runs, plan.lead)
        for margin in (True, False)
        for method in methods
        for budget in plan.budgets
    }
    needs = {budget: runs_needed(budget, plan.confidence) for budget in plan.budgets}
    # With runs enough for a refit, folds are slow, and hardly differ from one repeat to the next.
    repeats = 1 if split_for_fit(runs, min(needs.values()))[0] else plan.repeats
    for done, held_out in enumerate(_folds(runs, repeats), 1):
        training = [run for run in runs if run.group not in held_out]
        testing = [index for index, run in enumerate(runs) if run.group in held_out]
        fitting, rest = split_for_fit(training, min(needs.values()))
        refitted = _score_climbs(runs, refit(fitting), policy.tier3.from_turn) if fitting else kept
        choices = {
            "kept": _Choice(runs, kept, training),
            "turn_cap": _Choice(runs, caps, training),
            "refitted": _Choice(runs, refitted, rest),
        }
        for (method, budget, margin), tally in tallies.items():
            refits = fitting and method == "score" and split_for_fit(training, needs[budget])[0]
            choice = choices["refitted" if refits else "kept" if method == "score" else method]
            threshold = choice.threshold(budget, plan.confidence if margin else None)
            if threshold is None:
                tally.armed = False
                continue
            for index in testing:
                tally.stop(index, choice.climbs[index].crossing(threshold), tokens[index])
        on_progress(done, repeats * FOLDS)
    return [
        tally.row(repeats, method, budget, margin)
        if tally.armed
        else Row(
            method=method,
            budget=budget,
            margin=margin,
            needs=math.ceil((needs[budget] if margin else 1) * FOLDS / (FOLDS - 1)),
        )
        for (method, budget, margin), tally in tallies.items()
    ]


class _Choice:
    """Thresholds for one statistic, from the good runs of some tasks."""

    def __init__(
        self, runs: Sequence[LabelledRun], climbs: Sequence[_Climb], known: Iterable[LabelledRun]
    ) -> None:
        self.climbs = climbs
        tasks = {run.group for run in known}
        self._peaks = worst_by_task(
            (run.group, climb.peak)
            for run, climb in zip(runs, climbs, strict=True)
            if run.solved and run.group in tasks
        )

    def threshold(self, budget: float, confidence: float | None) -> float | None:
        """None where there are too few. Without a confidence, it leaves no margin."""
        count = len(self._peaks)
        above = allowed_above(count, budget, confidence) if confidence else int(budget * count)
        if above is None or not count:
            return None
        threshold = threshold_of(self._peaks, above)
        return threshold if threshold > -math.inf else math.inf  # no score, so nothing is armed


def _score_climbs(
    runs: Iterable[LabelledRun], weights: Mapping[str, float], start: int
) -> list[_Climb]:
    return [
        _Climb((look.turn, score(look, weights)) for look in run.trace.looks if look.turn >= start)
        for run in runs
    ]


def _folds(runs: Sequence[LabelledRun], repeats: int) -> Iterator[set[str]]:
    """The tasks of each fold, with the good ones spread evenly."""
    good = {run.group for run in runs if run.solved}
    for repeat in range(1, repeats + 1):
        tasks = sorted(shuffled_tasks(runs, repeat), key=good.__contains__)
        yield from (set(tasks[fold::FOLDS]) for fold in range(FOLDS))


def _notes(sample: Sample, policy: Policy) -> Iterator[str]:
    if policy.calibration:
        yield (
            "The policy as it stands is out of sample only if none of these tasks "
            "was used to calibrate it."
        )
        if reason := why_uncalibrated(policy):
            yield f"The policy claims no budget: {reason}."
        traces = [run.trace for run in sample.runs]
        if outside := sum(bool(why_outside(policy, t.format, [t.model])) for t in traces):
            yield (
                f"{outside} runs are of a format or model outside the policy's calibration. "
                "They are measured here, but the sidecar would never stop them."
            )
    if sample.stopped:
        yield (
            f"{len(sample.stopped)} runs were cut short and are left out. Enforcement picks the "
            "runs with high scores, so the good runs killed are understated."
        )
    if not sample.good:
        yield "No run is labelled as solved, so no threshold can be set."
    if not sample.wasted:
        yield "No run is wasted: none failed and has `ended` = budget, or reached --turn-budget."
