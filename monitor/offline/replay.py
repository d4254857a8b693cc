"""Finished transcripts, through the same core as live ones."""

import hashlib
from collections import defaultdict
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict, replace

from monitor.core.events import Call, End, Prompt, Prose, Result, Session, Skipped
from monitor.core.findings import Closed, Look, Triggered
from monitor.core.lifecycle.effects import Effect
from monitor.core.lifecycle.episodes import continuing
from monitor.core.lifecycle.state import State, Terms
from monitor.core.lifecycle.step import step
from monitor.core.pipeline import Pipeline
from monitor.core.policy.coverage import NOT_ASKED
from monitor.core.policy.schema import Caps, Match, Policy
from monitor.core.records import Breach, ClaimJudged, Decision, Stop
from monitor.core.run import Run, Trace
from monitor.core.text import digest
from monitor.offline.caps import CapCheck
from monitor.tail.files import read
from monitor.tail.limits import check_claims
from monitor.tail.subagents import SubagentWork


class Replayed(Struct, frozen=True):
    trace: Trace
    scores: list[float | None]  # one for each look
    decisions: list[Decision]
    held: str | None  # why Tier 3 did not act, where its rule held
    skipped_lines: int  # of the whole transcript
    claims: list[ClaimJudged]  # those that are unsupported or contradicted
    breaches: list[Breach]
    caps: list[Decision]  # where its session passed one, or one could not hold
    last: float | None  # the time of its latest record, if that has one
    content: str  # a digest of what it said and did, and when


class _Notes:
    """What is gathered about one run."""

    def __init__(self) -> None:
        self.looks: list[Look] = []
        self.effects: list[Effect] = []
        self.claims: list[ClaimJudged] = []
        self.breaches: list[Breach] = []
        self.caps: list[Decision] = []
        self._last: float | None = None
        self._content = hashlib.sha256()

    def saw(self, event: Call | Prose | Result) -> None:
        self._last = event.at.time or self._last
        match event:
            case Call():
                said = f"{event.id} {event.command or event.tool}"
            case Prose():
                said = event.text
            case Result():
                said = event.output
        self._content.update(said[:500].encode(errors="surrogatepass"))

    def replayed(self, run: Run, skipped: int) -> Replayed:
        where = (run.format, run.session, run.agent, run.number, run.started)
        return Replayed(
            Trace(**asdict(run), looks=tuple(look.reading for look in self.looks)),
            [look.score for look in self.looks],
            [effect for effect in self.effects if isinstance(effect, Decision)],
            next(filter(None, map(_held, self.effects)), None),
            skipped,
            self.claims,
            self.breaches,
            self.caps,
            self._last,
            digest(*where, run.task, run.model, run.tokens, self._content.hexdigest()),
        )


def replay_file(
    path: Path, policy: Policy, format: str | None = None, *, audit: bool = True
) -> list[Replayed]:
    """Each run, as if it were live and under this policy, whatever the policy's [match] says."""
    audit &= "contradicted_claim" in policy.tier1.rules + policy.tier2.rules
    return replay_transcript(path, policy, format, audit=audit)[0]


def replay_transcript(
    path: Path, policy: Policy, format: str | None, *, audit: bool
) -> tuple[list[Replayed], int]:
    """Also the number of skipped lines, which a transcript without a run can have too."""
    transcript = read(path, format)
    terms = Terms(enforce=True, tier2=policy.tier2, tier3=policy.tier3, caps=policy.caps)
    terms = replace(terms, unarmed=None if policy.arm_tier3 else NOT_ASKED)
    runs: list[Run] = []
    states: dict[str, State] = {}
    notes: defaultdict[str, _Notes] = defaultdict(_Notes)
    caps = defaultdict[str, CapCheck](lambda: CapCheck(terms))  # by lane
    has_caps = policy.caps != Caps()
    skipped = claims = 0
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
                    notes[finding.run].looks.append(finding)
                case Triggered(run=run):
                    if (state := states.get(run.id)) is None:
                        state = State(run=run, terms=terms)
                        if before := states.get(run.follows or ""):
                            state = continuing(state, before)
                    states[run.id], more = step(state, finding, now=0)
                    notes[run.id].effects += more
                case ClaimJudged():
                    check_claims(claims := claims + 1)
                    if finding.claim.verdict in ("unsupported", "contradicted"):
                        notes[finding.run].claims.append(finding)
                case Breach():
                    notes[finding.run].breaches.append(finding)
                case Closed():
                    runs.append(finding.run)
                case Skipped():
                    skipped += 1
        if current := pipeline.run_of(event.at):
            if isinstance(event, (Call, Prose, Result)):
                notes[current.id].saw(event)
            if has_caps:
                notes[current.id].caps += caps[event.at.lane].after(current, event.at.time)
    runs = sorted([*runs, *pipeline.open_runs()], key=lambda run: run.number)
    return [notes[run.id].replayed(replace(run, path=str(path)), skipped) for run in runs], skipped


def run_ids(path: Path) -> set[str]:
    """Only what begins or names a run is looked at, which saves scoring it."""
    transcript = read(path)
    pipeline = Pipeline(str(path.absolute()), transcript.format.name, audit=False, chain=False)
    ids = set()
    for event in transcript.events:
        if isinstance(event, (Session, Prompt, End)) or not pipeline.run_of(event.at):
            pipeline.feed(event)
            if run := pipeline.run_of(event.at):
                ids.add(run.id)
    return ids


def trace_file(path: Path, policy: Policy, format: str | None = None) -> list[Trace]:
    return [run.trace for run in replay_file(path, policy, format, audit=False)]


def _held(effect: Effect) -> str | None:
    if isinstance(effect, Stop):
        return str(effect.reason)
    return effect.held if isinstance(effect, Decision) else None
