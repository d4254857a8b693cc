"""A budget without labels: a share of the runs that ended by themselves."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from monitor.core.events import Ending
from monitor.core.policy.rules import first_firing
from monitor.core.policy.schema import Policy
from monitor.offline.calibration.exports import is_export
from monitor.offline.calibration.runs import LabelledRun


class Stop(Struct, frozen=True, kw_only=True):
    path: str
    run: str
    turn: int
    turns: int
    ended: Ending | None


def by_ending(runs: Iterable[LabelledRun]) -> list[LabelledRun]:
    """Finishing takes the place of solving, whatever outcome was reported.

    The runs of one session are alike, so they count as one task.
    """
    return [
        replace(run, ended=ended, solved=ended == "finished", task=task)
        for run in runs
        for ended, task in [(_ending(run), run.task or run.trace.session or "")]
    ]


def _ending(run: LabelledRun) -> Ending | None:
    """Where a format marks no end, a last turn of words alone is the final reply."""
    replied = not (is_export(run.file) or run.trace.calling or run.trace.waiting)
    return run.ended or ("finished" if replied else None)


def would_have_stopped(policy: Policy, runs: Iterable[LabelledRun]) -> list[Stop]:
    """Those that finished come first, since they are what the budget is spent on."""
    stops = [
        Stop(path=t.path, run=t.id, turn=firing.turn, turns=t.turns, ended=run.ended)
        for run in runs
        for t in [run.trace]
        if (firing := first_firing(policy, 3, t.looks))
    ]
    return sorted(stops, key=lambda stop: (stop.ended != "finished", stop.turn - stop.turns))
