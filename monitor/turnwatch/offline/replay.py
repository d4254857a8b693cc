"""Puts finished transcripts through the same core as live ones."""

import hashlib
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict, replace

from turnwatch.core.account.bill import Bill, bill_of, bills_by
from turnwatch.core.account.responses import Holder, Response, merged
from turnwatch.core.events import LOCAL, Call, End, Prompt, Prose, Result, Session, Skipped
from turnwatch.core.findings import Closed, Finding, Look, Triggered
from turnwatch.core.lifecycle.effects import Effect
from turnwatch.core.lifecycle.episodes import continuing
from turnwatch.core.lifecycle.state import State
from turnwatch.core.lifecycle.step import step
from turnwatch.core.policy.schema import Match, Policy
from turnwatch.core.records import Alarm, Breach, ClaimJudged, Decision, Stop
from turnwatch.core.run import Run, Trace
from turnwatch.core.text import digest, storable
from turnwatch.offline.account import FileAccount, join, own_ids
from turnwatch.offline.caps import Moment, Moments, judge_caps, terms_of
from turnwatch.transcripts.file_pipeline import FilePipeline
from turnwatch.transcripts.files import check_claims, read
from turnwatch.transcripts.stamps import stamp_of


class Replayed(Struct, frozen=True):
    trace: Trace
    scores: list[float | None]  # one for each look
    decisions: list[Decision]
    held: str | None  # why Tier 3 did not act, where its rule held
    skipped_lines: int  # of the whole transcript
    alarms: list[Alarm]
    breaches: list[Breach]
    last: float  # the time of its latest record, or else of its file
    caps: list[Decision] = []  # where its session passed one, or one could not hold
    is_copy: bool = False  # another file has all of its responses


class ReplayedFile(Struct, frozen=True):
    runs: list[Replayed]  # as this file alone shows them
    account: FileAccount
    moments: list[Moment]  # only under a policy with caps
    skipped_lines: int
    has_delegated: bool  # its audit then depends on its subagents' files


def replay_transcript(
    path: Path, policy: Policy, format: str | None, *, audit: bool
) -> ReplayedFile:
    """Reads a file as if it were live and under this policy, whatever its [match] says."""
    written = modified(path) or time.time()
    transcript = read(path, format)
    terms = terms_of(policy)
    runs: list[Run] = []
    states: dict[str, State] = {}
    notes: defaultdict[str, _RunNotes] = defaultdict(_RunNotes)
    latest: dict[tuple[str, Holder], Response] = {}
    timeline = Moments(written) if policy.caps else None
    skipped = claims = 0
    policies = [replace(policy, match=Match())]
    home = path.absolute()
    pipeline = FilePipeline(home, transcript.format.name, policies, audit=audit, chain=False)
    pipeline.begin_read(written)

    def take(findings: list[Finding]) -> None:
        nonlocal skipped, claims
        for finding in findings:
            match finding:
                case Response():
                    latest[finding.id, finding.holder] = finding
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
                case Alarm():
                    notes[finding.run].alarms.append(finding)
                case Breach():
                    notes[finding.run].breaches.append(finding)
                case Closed():
                    runs.append(finding.run)
                case Skipped():
                    skipped += 1

    for event in transcript.events:
        take(findings := pipeline.feed(event))
        current = pipeline.run_of(event.at)
        if current and isinstance(event, (Call, Prose, Result)):
            notes[current.id].saw(event)
        if timeline:
            timeline.note(event.at.time, current, findings)
    take(pipeline.conclude())
    runs = sorted([*runs, *pipeline.open_runs()], key=lambda run: run.number)
    undated = {run.id: notes[run.id].content(run) for run in runs if not run.started}
    ids = _ids_by_content(latest.values(), undated)
    responses: dict[str, Response] = {}
    for each in reversed(latest.values()):  # of equals, the last to be merged holds it
        id = ids.get(each.id, each.id)
        responses[id] = merged(responses.get(id), replace(each, id=id))
    return ReplayedFile(
        [notes[run.id].replayed(replace(run, path=str(path)), skipped, written) for run in runs],
        FileAccount.of(storable(str(home)), pipeline.provenance, runs, list(responses.values())),
        timeline.with_ids(ids) if timeline else [],
        skipped,
        has_delegated=pipeline.subagents.has_delegated,
    )


def bill_runs(files: Sequence[ReplayedFile], policy: Policy) -> tuple[list[Replayed], Bill]:
    """Gives each run, billed for the responses that it holds, and the total."""
    accounts = [file.account for file in files]
    ids = own_ids(accounts)
    joined = join(accounts, ids, itemised=bool(policy.caps))
    runs = [
        replace(run, trace=replace(run.trace, id=own[run.trace.id]))
        for file, own in zip(files, ids, strict=True)
        for run in file.runs
    ]
    timelines = zip((file.moments for file in files), ids, strict=True)
    caps = judge_caps(policy, (run.trace for run in runs), timelines, joined.responses)
    bills = bills_by(lambda each: each.holder.run, joined.responses, policy.prices)

    def billed(run: Replayed) -> Replayed:
        trace, bill = run.trace, bills.get(run.trace.id, Bill())
        # A run that shows only tools has no response, and repeats none.
        is_copy = trace.id not in bills and bool(trace.bill.turns)
        trace = replace(trace, bill=bill, tokens=bill.tokens)
        return replace(run, trace=trace, caps=caps[trace.id], is_copy=is_copy)

    return list(map(billed, runs)), bill_of(joined.responses, policy.prices)


def modified(path: Path) -> float | None:
    try:
        stamp = stamp_of(path)
    except OSError:
        return None
    return stamp.mtime_ns / 1e9 if stamp else None


def run_ids(path: Path) -> set[str]:
    """Gives the ids of a file's runs. To save time, it feeds only events that begin or name one."""
    transcript = read(path)
    pipeline = FilePipeline(path.absolute(), transcript.format.name, audit=False, chain=False)
    ids = set()
    for event in transcript.events:
        if isinstance(event, (Session, Prompt, End)) or not pipeline.run_of(event.at):
            pipeline.feed(event)
            if run := pipeline.run_of(event.at):
                ids.add(run.id)
    return ids


def replay_file(path: Path, policy: Policy, format: str | None = None) -> list[Replayed]:
    """Gives each run as this file alone shows it, without regard to caps."""
    return replay_transcript(path, policy, format, audit=acts_on_claims(policy)).runs


def trace_file(path: Path, policy: Policy, format: str | None = None) -> list[Trace]:
    return [run.trace for run in replay_transcript(path, policy, format, audit=False).runs]


def acts_on_claims(policy: Policy) -> bool:
    return "contradicted_claim" in policy.tier1.rules + policy.tier2.rules


class _RunNotes:
    """Gathers the looks, effects, alarms and breaches of one run."""

    def __init__(self) -> None:
        self.looks: list[Look] = []
        self.effects: list[Effect] = []
        self.alarms: list[Alarm] = []
        self.breaches: list[Breach] = []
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

    def content(self, run: Run) -> str:
        """Gives a digest of what the run said and did."""
        where = (run.format, run.session, run.agent, run.number)
        return digest(*where, run.task, run.model, run.tokens, self._content.hexdigest())

    def replayed(self, run: Run, skipped: int, written: float) -> Replayed:
        return Replayed(
            Trace(**asdict(run), looks=tuple(look.reading for look in self.looks)),
            [look.score for look in self.looks],
            [effect for effect in self.effects if isinstance(effect, Decision)],
            next(filter(None, map(_held, self.effects)), None),
            skipped,
            self.alarms,
            self.breaches,
            self._last or written,
        )


def _ids_by_content(responses: Iterable[Response], contents: dict[str, str]) -> dict[str, str]:
    """Names undated responses by their run's content, so that only exact copies share ids."""
    ids: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for each in responses:
        if each.id.startswith(LOCAL) and (run := each.holder.run) in contents:
            counts[run] += 1
            ids[each.id] = LOCAL + digest(contents[run], counts[run])
    return ids


def _held(effect: Effect) -> str | None:
    if isinstance(effect, Stop):
        return str(effect.reason)
    return effect.held if isinstance(effect, Decision) else None
