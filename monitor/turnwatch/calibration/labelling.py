"""Where outcomes come from: a SWE-bench report, a sidecar's store, or what a run last said. A budget without labels: a share of the runs that ended by themselves."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from turnwatch.calibration.exports import is_export
from turnwatch.calibration.labels import Label
from turnwatch.calibration.runs import LabelledRun, Loader, intervention_in, names_of
from turnwatch.calibration.swebench import HarnessReport
from turnwatch.core.events import Ending, Origin, Prompt, Prose
from turnwatch.core.pipeline import Pipeline, id_in_copy
from turnwatch.core.policy.rules import first_firing
from turnwatch.core.policy.schema import Policy
from turnwatch.transcripts.files import read
from turnwatch.transcripts.stamps import exists


class PastStop(Struct, frozen=True, kw_only=True):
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


def would_have_stopped(policy: Policy, runs: Iterable[LabelledRun]) -> list[PastStop]:
    """Those that finished come first, since they are what the budget is spent on."""
    stops = [
        PastStop(path=t.path, run=t.id, turn=firing.turn, turns=t.turns, ended=run.ended)
        for run in runs
        for t in [run.trace]
        if (firing := first_firing(policy, 3, t.looks))
    ]
    return sorted(stops, key=lambda stop: (stop.ended != "finished", stop.turn - stop.turns))


Warn = Callable[[str], object]

_TASK_SESSION = re.compile(r"(.+)-[0-9a-f]{8}")  # as the client's Task names its session


class Gist(Struct):
    """Enough of a run for a person to recognise it."""

    prompt: str = ""
    last_words: str = ""


def not_labelled(runs: Iterable[LabelledRun], labels: Iterable[Label]) -> list[LabelledRun]:
    known = {
        (label.file, label.run)
        for label in labels
        if label.solved is not None or label.intervention == "stopped"
    }
    return [
        run
        for run in runs
        if known.isdisjoint((run.file, name) for name in names_of(run))
        and known.isdisjoint((place, "") for place in (run.file, *run.file.parents))
    ]


def from_swebench(
    runs: Sequence[LabelledRun], report: HarnessReport, warn: Warn
) -> list[LabelledRun]:
    named = [(run, report.instance_of(_names(run))) for run in runs]
    attempts: dict[str | None, set[tuple[Path, str]]] = {}
    for run, instance in named:
        attempts.setdefault(instance, set()).add((run.file, run.trace.path))
    for instance, places in attempts.items():
        if instance and len(places) > 1:
            warn(
                f"{instance} has {len(places)} transcripts, and the report speaks of one: "
                "label each attempt with its own report"
            )
    return [
        replace(run, task=instance, solved=report.solved(instance))
        if instance and len(attempts[instance]) == 1
        else run
        for run, instance in named
    ]


def _names(run: LabelledRun) -> list[str]:
    """Where its instance may be: a Task's name, its export's task, its file's name, a folder's."""
    task = _TASK_SESSION.fullmatch(run.trace.session or "")
    return [task[1] if task else "", run.task, *reversed(Path(run.trace.path).parts)]


def from_store(folder: Path, loader: Loader, warn: Warn, every: bool = False) -> list[LabelledRun]:
    """Every run, or those with an outcome and the stopped ones, which calibration must know of."""
    from turnwatch.store.store import Store

    with Store(folder, create=False) as store:
        store.derive_totals()
        outcomes = store.runs.outcomes()
        traces = [
            replace(trace, looks=())
            for trace in store.runs.traces()
            if not trace.subagent and (every or trace.id in outcomes or trace.cut_short)
        ]
    files = [
        path
        for path in dict.fromkeys(Path(trace.path) for trace in traces)
        if exists(path) and not path.is_dir()
    ]
    on_disk = {
        id: run
        for run in loader.found(files)
        for id in (run.trace.id, id_in_copy(run.trace.id, run.trace.path))
    }
    runs = []
    for trace in traces:
        if run := on_disk.get(trace.id):
            runs.append(
                replace(run, solved=outcomes.get(trace.id), intervention=intervention_in(trace))
            )
        else:
            warn(f"run {trace.id} is no longer in {trace.path}; use the sidecar's export")
    return runs


def gists(path: Path, format: str | None) -> dict[int, Gist]:
    """By the runs' numbers."""
    transcript = read(path, format)
    found: dict[int, Gist] = {}
    current = Gist()
    pipeline = Pipeline(str(path), transcript.format.name, audit=False, chain=False)
    for event in transcript.events:
        if isinstance(event, Prompt) and not event.at.agent:
            current = Gist(prompt=event.text)
        elif isinstance(event, Prose) and not event.at.agent and not event.reasoning:
            current.last_words = event.text
        pipeline.feed(event)
        if run := pipeline.run_of(Origin(0, lane=event.at.lane)):
            found.setdefault(run.number, current)
    return found
