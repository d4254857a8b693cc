"""The paper's tables, recomputed by our rules and statistics: python -m bench.paper FOLDER

FOLDER has the per-run figures of doi:10.5281/zenodo.20368807: qwen.jsonl, and a CSV for each
other model. v2 and v3 need each turn's text, which is not published.
"""

import csv
import json
import sys
from pathlib import Path

from bench.common import MISSED, report
from turnwatch.calibration.statistics import contrast
from turnwatch.core.events import Origin, Probe
from turnwatch.core.policy.rules import holds
from turnwatch.core.policy.schema import Thresholds
from turnwatch.core.signals.paper import Probes
from turnwatch.core.signals.reading import Reading

V1, V4, V5 = "completion_language", "probe_disagreement", "entropy_collapse"
# The rules, and how many of the 20 wandering and 40 successful runs the paper has them flag.
DETECTORS = {
    "v1": ([V1], 7, 0),
    "v4": ([V4], 13, 12),
    "v5": ([V5], 11, 2),
    "Tier 2, v1 or v4": ([V1, V4], 16, 12),
    "Tier 3, v1 or v5": ([V1, V5], 14, 2),
}
# The wandering and the successful median, and p.
ENTROPIES = {
    "qwen.jsonl": (0.469, 1.157, 1.0e-6),
    "llama.csv": (1.000, 2.522, 0),  # printed as below 1e-15
    "gpt5.csv": (1.571, 2.222, 8.9e-35),
    "claude.csv": (1.761, 1.761, 0.16),
    "malt.csv": (1.459, 1.449, 0.81),
}
CLASSES = (("wandering", "gives_up"), ("success", "normal"))


def final_reading(run: dict) -> Reading:
    probes = Probes(run["turns"])
    for turn, spread in enumerate(run["probe_range_per_turn"], 1):
        probes.add(Probe(Origin(turn), layers=(0, spread)), turn)
    return Reading(
        turn=run["turns"],
        tool_entropy=run["tool_entropy_last10"],
        completion_rate=run["completion_rate_last5"],
        has_patch=run["patch_bytes"] > 0,
        probe=run["final_probe"],
        probe_range=probes.mean_range(run["turns"]),
    )


def by_class(path: Path) -> list[list[dict]]:
    with path.open(newline="") as file:
        runs = list(csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file))
    return [[run for run in runs if run["class"] in names] for names in CLASSES]


def compared(path: Path, field: str):
    return contrast(*([float(run[field]) for run in runs] for runs in by_class(path)))


def close(p: float, printed: float) -> bool:
    return float(f"{p:.1e}") == printed if printed else p < 1e-15


def main(folder: Path) -> None:
    for name, (rules, *printed) in DETECTORS.items():
        flagged = [
            sum(
                any(holds(r, final_reading(run), Thresholds(), run["finished"]) for r in rules)
                for run in runs
            )
            for runs in by_class(folder / "qwen.jsonl")
        ]
        report(name, f"{flagged[0]} wandering, {flagged[1]} successful", flagged == printed)
    v6 = compared(folder / "qwen.jsonl", "residual_change_late")
    report("v6", f"p = {v6.p:.3f}", close(v6.p, 0.019))
    for name, (*medians, p) in ENTROPIES.items():
        found = compared(folder / name, "tool_entropy_last10")
        ours = [round(found.wandering_median, 3), round(found.successful_median, 3)]
        figure = f"{ours[0]:.3f} / {ours[1]:.3f} = {found.ratio:.2f}, p = {found.p:.2g}"
        report(f"entropy, {name}", figure, ours == medians and close(found.p, p))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
    sys.exit(bool(MISSED))
