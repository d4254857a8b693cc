"""Replays transcripts for the report, and combines their runs with those of sidecars."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict, replace

from turnwatch.core.account.responses import Response
from turnwatch.core.policy.schema import Policy
from turnwatch.core.quantities import Window
from turnwatch.core.records import Record, Stop
from turnwatch.core.redact import redact
from turnwatch.core.run import Run
from turnwatch.offline.account import FileAccount, Joined, join, own_ids
from turnwatch.offline.caps import Moment, judge_caps
from turnwatch.offline.replay import Replayed, replay_transcript
from turnwatch.views.report.concerns import concerns_in
from turnwatch.views.report.records import (
    Concern,
    RunRecord,
)

_FREE_TEXT = ("cwd", "service", "model", "provider", "outside")  # the task is redacted already


class FileFindings(Struct, frozen=True, array_like=True):
    """All that a report needs of one file. Its text is redacted."""

    records: list[RunRecord]
    account: FileAccount
    moments: list[Moment]
    skipped_lines: int
    has_delegated: bool


def read_transcript(path: Path, policy: Policy, format: str | None) -> FileFindings:
    file = replay_transcript(path, policy, format, audit=True)
    records = list(map(_record, file.runs))
    return FileFindings(records, file.account, file.moments, file.skipped_lines, file.has_delegated)


def combine(
    files: Sequence[FileFindings],
    watched: Sequence[RunRecord],
    stored: Collection[Response],
    policy: Policy,
    window: Window,
) -> tuple[list[RunRecord], Joined]:
    """Gives the runs of files and of sidecars, with caps judged, and their responses."""
    accounts = [file.account for file in files]
    ids = own_ids(accounts, {each.run.id for each in watched})
    joined = join(accounts, ids, stored, window, itemised=bool(policy.caps))
    records = [
        each if (id := own[each.run.id]) == each.run.id else _with_id(each, id)
        for file, own in zip(files, ids, strict=True)
        for each in file.records
    ]
    timelines = zip((file.moments for file in files), ids, strict=True)
    caps = judge_caps(policy, (each.run for each in records), timelines, joined.responses)
    records = [
        replace(each, concerns=each.concerns + _concerns(caps[each.run.id]))
        if each.run.id in caps
        else each
        for each in records
    ]
    return [*records, *watched], joined


def sidecar_ids(files: Sequence[FileFindings], watched: Sequence[RunRecord]) -> set[str]:
    """Gives the ids by which a sidecar knows these files' runs, also in the agent's stream."""
    ids = own_ids([file.account for file in files], {each.run.id for each in watched})
    formats = {session: format for file in files for format, session in file.account.sessions}
    return {id for own in ids for id in own.values()} | {
        each.run.id
        for each in watched
        if formats.get(each.run.session or "", each.run.format) != each.run.format
    }


def with_only_runs(file: FileFindings, runs: Collection[str]) -> FileFindings:
    """Leaves out the other runs of a file."""
    account = file.account
    account = replace(
        account,
        sums=[each for each in account.sums if each.holder.run in runs],
        content=[each for each in account.responses() if each.holder.run in runs],
    )
    return replace(file, records=[r for r in file.records if r.run.id in runs], account=account)


def _with_id(record: RunRecord, id: str) -> RunRecord:
    return replace(record, run=replace(record.run, id=id))


def _record(replayed: Replayed) -> RunRecord:
    trace = replayed.trace
    found: list[Record] = [*replayed.decisions, *replayed.breaches]
    if replayed.held:
        found.append(
            Stop(
                run=trace.id,
                path=trace.path,
                turn=trace.turns,
                result="withheld",
                reason=replayed.held,
            )
        )
    fields = asdict(trace)
    fields |= {name: redact(fields[name]) for name in _FREE_TEXT if fields[name]}
    run = Run(**{name: fields[name] for name in Run.__struct_fields__})
    return RunRecord(run, replayed.last, _concerns([*found, *replayed.alarms]))


def _concerns(found: Iterable[Record]) -> tuple[Concern, ...]:
    return concerns_in((each.members() | {"kind": each.kind} for each in found), live=False)
