"""Finished transcripts, through the same core as live ones."""

from collections import defaultdict
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict, replace

from monitor.core.events import Skipped
from monitor.core.findings import Closed, Look, Triggered
from monitor.core.lifecycle.effects import Effect
from monitor.core.lifecycle.episodes import continuing
from monitor.core.lifecycle.state import State, Terms
from monitor.core.lifecycle.step import step
from monitor.core.pipeline import Pipeline
from monitor.core.policy.schema import Match, Policy
from monitor.core.records import Decision, Stop
from monitor.core.run import Run, Trace
from monitor.tail.files import read
from monitor.tail.subagents import SubagentWork


class Replayed(Struct, frozen=True):
    trace: Trace
    scores: list[float | None]  # one for each look
    decisions: list[Decision]
    held: str | None  # why Tier 3 did not act, where its rule held
    skipped_lines: int  # of the whole transcript


def replay_file(
    path: Path, policy: Policy, format: str | None = None, *, audit: bool = True
) -> list[Replayed]:
    """Each run, as if it were live and under this policy, whatever the policy's [match] says."""
    transcript = read(path, format)
    audit &= "contradicted_claim" in policy.tier1.rules + policy.tier2.rules
    terms = Terms(enforce=True, tier2=policy.tier2, tier3=policy.tier3)
    runs: list[Run] = []
    states: dict[str, State] = {}
    looks: defaultdict[str, list[Look]] = defaultdict(list)
    effects: defaultdict[str, list[Effect]] = defaultdict(list)
    skipped = 0
    policies = [replace(policy, match=Match())]
    name = transcript.format.name
    pipeline = Pipeline(str(path.absolute()), name, policies, audit=audit, chain=False)
    subagents = SubagentWork(path, name)
    for event in transcript.events:
        if audit:
            pipeline.witness(subagents.before(event))
        for finding in pipeline.feed(event):
            match finding:
                case Look():
                    looks[finding.run].append(finding)
                case Triggered(run=run):
                    if (state := states.get(run.id)) is None:
                        state = State(run=run, terms=terms)
                        if before := states.get(run.follows or ""):
                            state = continuing(state, before)
                    states[run.id], more = step(state, finding, now=0)
                    effects[run.id] += more
                case Closed():
                    runs.append(finding.run)
                case Skipped():
                    skipped += 1
    return [
        Replayed(
            Trace(
                **asdict(replace(run, path=str(path))),
                looks=tuple(look.reading for look in looks[run.id]),
            ),
            [look.score for look in looks[run.id]],
            [effect for effect in effects[run.id] if isinstance(effect, Decision)],
            next(filter(None, map(_held, effects[run.id])), None),
            skipped,
        )
        for run in sorted([*runs, *pipeline.open_runs()], key=lambda run: run.number)
    ]


def trace_file(path: Path, policy: Policy, format: str | None = None) -> list[Trace]:
    return [run.trace for run in replay_file(path, policy, format, audit=False)]


def _held(effect: Effect) -> str | None:
    if isinstance(effect, Stop):
        return str(effect.reason)
    return effect.held if isinstance(effect, Decision) else None
