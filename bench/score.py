"""The score's paired gain over a plain count of repeats: python -m bench.score LABELS.csv...

Over repeated halvings by task, each method's threshold is set on one half for 5% false kills,
and both are measured on the other half.
"""

import statistics
import sys
from collections.abc import Callable
from pathlib import Path

from bench.common import report
from turnwatch.calibration.runs import LabelledRun, Loader
from turnwatch.calibration.sample import shuffled_tasks
from turnwatch.core.signals.reading import Reading
from turnwatch.core.signals.score import Score
from turnwatch.core.signals.score_2 import BROAD_WEIGHTS
from turnwatch.files.policies import load_policy

HALVINGS = 200
LEAD = 5  # turns: a later stop saves too little to count
METHODS: dict[str, Callable[[Reading], float]] = {
    "calibrated": lambda look: Score(version=2, weights=BROAD_WEIGHTS).of(look) or 0,
    "shipped": lambda look: Score(version=2).of(look) or 0,
    "score 1": lambda look: Score(version=1).of(look) or 0,
    "repeats": lambda look: look.repeated_results,
}


def peak(run: LabelledRun, method: Callable[[Reading], float]) -> float:
    last = run.trace.turns - (0 if run.solved else LEAD)
    return max((method(look) for look in run.trace.looks if look.turn <= last), default=0)


def rates(runs: list[LabelledRun], peaks: list[float], seed: int) -> tuple[float, float]:
    """Good runs killed and wasted runs caught."""
    setting = set(shuffled_tasks(runs, seed)[::2])
    pairs = list(zip(runs, peaks, strict=True))
    good = sorted(value for run, value in pairs if run.solved and run.group in setting)
    threshold = good[-1 - int(0.05 * len(good))]
    killed, caught = (
        statistics.fmean(
            v > threshold for run, v in pairs if run.solved is solved and run.group not in setting
        )
        for solved in (True, False)
    )
    return killed, caught


def main(labels: Path) -> None:
    runs = [
        run for run in Loader(load_policy("default")).labelled([labels]) if run.solved or run.wasted
    ]
    caught = {}
    for name, method in METHODS.items():
        peaks = [peak(run, method) for run in runs]
        killed, caught[name] = zip(
            *(rates(runs, peaks, seed) for seed in range(HALVINGS)), strict=True
        )
        figure = (
            f"{statistics.fmean(killed):.1%} killed, {statistics.fmean(caught[name]):.0%} caught"
        )
        report(f"{labels.parent.name}, {name}", figure)
    gains = [
        ours - plain for ours, plain in zip(caught["calibrated"], caught["repeats"], strict=True)
    ]
    low, *_, high = statistics.quantiles(gains, n=20)
    report(
        f"{labels.parent.name}, gain",
        f"{statistics.fmean(gains):+.0%} ({low:+.0%} to {high:+.0%} in 90% of halvings)",
    )


if __name__ == "__main__":
    for name in sys.argv[1:]:
        main(Path(name))
