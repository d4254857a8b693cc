"""Finished transcripts, through the same core as live ones."""

from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from monitor.core.events import Skipped
from monitor.core.findings import Decision, Look
from monitor.core.pipeline import Pipeline
from monitor.core.policy.schema import Match, Policy
from monitor.core.run import Run
from monitor.core.trace import Trace
from monitor.tail.files import read


class Replayed(Struct, frozen=True):
    trace: Trace
    scores: list[float | None]  # one for each look
    decisions: list[Decision]
    wandered: bool | None
    skipped_lines: int  # of the whole transcript


def replay_file(
    path: Path, policy: Policy, format: str | None = None, *, audit: bool = True
) -> list[Replayed]:
    """Each run, as if it were live and under this policy, whatever the policy's [match] says."""
    transcript = read(path, format)
    audit &= "contradicted_claim" in policy.tier1.rules + policy.tier2.rules
    runs: list[Run] = []
    looks: dict[str, list[Look]] = {}
    decisions: dict[str, list[Decision]] = {}
    skipped = 0
    pipeline = Pipeline(
        str(path.absolute()),
        transcript.format.name,
        [replace(policy, match=Match())],
        runs.append,
        audit=audit,
        chain=False,
    )
    for event in transcript.events:
        for finding in pipeline.feed(event):
            match finding:
                case Look():
                    looks.setdefault(finding.run, []).append(finding)
                case Decision():
                    decisions.setdefault(finding.run, []).append(finding)
                case Skipped():
                    skipped += 1
    return [
        Replayed(
            _trace(path, run, looks.get(run.id, [])),
            [look.score for look in looks.get(run.id, [])],
            decisions.get(run.id, []),
            run.wandered,
            skipped,
        )
        for run in runs
    ]


def trace_file(path: Path, policy: Policy, format: str | None = None) -> list[Trace]:
    return [run.trace for run in replay_file(path, policy, format, audit=False)]


def _trace(path: Path, run: Run, looks: list[Look]) -> Trace:
    return Trace(
        path=str(path),
        run=run.id,
        number=run.number,
        format=run.facts.format,
        model=run.facts.model,
        subagent=bool(run.facts.agent),
        interactive=run.facts.interactive,
        turns=run.turn,
        tokens=run.tokens,
        ended=run.ended,
        windows=run.windows,
        looks=tuple(look.reading for look in looks),
        final=run.tracker.reading(),
    )
