"""Reads what `--export` writes: for each sidecar, a ledger and signals with the same stem."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, get_args

import msgspec
from msgspec.structs import replace

from turnwatch.calibration.exports import SUFFIX, read_export
from turnwatch.core.errors import UnreadableError, UsageError
from turnwatch.core.lifecycle.state import Phase
from turnwatch.core.listing import Listed
from turnwatch.core.policy.schema import Rule
from turnwatch.core.run import Run, Trace
from turnwatch.core.text import digest
from turnwatch.files.text import read_lines
from turnwatch.ledger.verify import Check, Trust, Verdict, Visit, verify, verify_export
from turnwatch.store.runs import state_from
from turnwatch.terminal import warn

LEDGER_SUFFIX = ".ledger.jsonl"

Entries = list[dict[str, Any]]


def ledger_checks(paths: list[Path]) -> dict[str, Check]:
    """Gives a check for each exported ledger, by its file's name if several were asked for.

    Among several, an empty file counts as a ledger that was cut.
    """

    def check(file: Path, trust: Trust, visit: Visit | None) -> Verdict:
        verdict = verify(read_lines(file, "the export"), trust, visit)
        if verdict.intact and not verdict.entries:
            return replace(verdict, intact=False, bad_entry=1, reason="is missing: it is empty")
        return verdict

    files = _files(paths, LEDGER_SUFFIX, SUFFIX)
    if files == paths[:1]:
        return {"": partial(verify_export, files[0])}
    return {str(file): partial(check, file) for file in files}


def runs_in(paths: Sequence[Path]) -> list[Listed]:
    """Gives each run once, as its latest export has it."""
    found: dict[str, dict[str, Listed]] = defaultdict(dict)
    files, unread = _files(paths, SUFFIX, LEDGER_SUFFIX), 0
    for file in files:
        try:
            for place, listed in _runs_of(file):
                before = found[listed.state.run.id].get(place)
                if before is None or _progress(listed) >= _progress(before):
                    found[listed.state.run.id][place] = listed
        except (UnreadableError, OSError) as error:
            unread += 1
            warn(f"{file}: {getattr(error, 'strerror', error)}")
    if unread == len(files):
        raise UnreadableError("none of the files could be read")
    # An id that several pods have is made anew, or the listing would show only one of them.
    return [
        listed if len(places) == 1 else _renamed(listed, digest(id, place)[: len(id)])
        for id, places in found.items()
        for place, listed in places.items()
    ]


def _files(paths: Sequence[Path], suffix: str, other: str) -> list[Path]:
    """Finds the files with `suffix`. One with `other` stands for its twin, so that `*` works."""
    files = []
    for path in paths:
        if path.is_dir():
            if not (inside := sorted(path.rglob("*" + suffix))):
                raise UsageError(f"{path} holds no exports (*{suffix}); is it for --state?")
            files += inside
        else:
            files.append(_beside(path, other, suffix) if path.name.endswith(other) else path)
    return list(dict.fromkeys(files))


def _beside(path: Path, suffix: str, wanted: str) -> Path:
    return path.with_name(path.name.removesuffix(suffix) + wanted)


def _runs_of(file: Path) -> Iterator[tuple[str, Listed]]:
    export, written = read_export(file, None), file.stat().st_mtime
    for problem in export.skipped:
        warn(f"{file}: skipped {problem}")
    ledger = _entries_by_run(_beside(file, SUFFIX, LEDGER_SUFFIX))
    if anchors := [each for each in ledger.get("None", ()) if each.get("kind") == "anchor"]:
        warn(f"{file}: records up to {anchors[-1].get('until')} were pruned, and are not counted")
    for exported, trace in export.runs:
        entries, identity = ledger.get(trace.id, []), exported.identity
        facts = {name: getattr(trace, name) for name in Run.__struct_fields__}
        facts["bill"] = replace(trace.bill, turns=trace.bill.turns or trace.turns)
        # A prompt's words are not exported. The pod stands in for its folder.
        run = replace(Run(**facts), task=identity.get("task", ""), cwd=identity.get("pod"))
        state = state_from(
            run=run,
            updated=exported.updated or _last_time(entries) or written,
            phase=_phase(trace, entries),
            exempt=trace.exempt,
            nudged=trace.nudged,
            crossed=any(e.get("tier") == 3 and e.get("rule") in get_args(Rule) for e in entries),
        )
        yield exported.place, Listed(state, exported.solved)


def _entries_by_run(file: Path) -> dict[str, Entries]:
    found = defaultdict(list)
    for line in read_lines(file, "the export") if file.is_file() else ():
        with suppress(ValueError, RecursionError):  # `ledger verify` names a damaged line
            entry = msgspec.json.decode(line, type=dict[str, Any])
            found[str(entry.get("run"))].append(entry)
    return found


def _last_time(entries: Entries) -> float | None:
    with suppress(ValueError, IndexError):
        return datetime.fromisoformat(str(entries[-1].get("time"))).timestamp()
    return None


def _phase(trace: Trace, entries: Entries) -> Phase:
    if trace.cut_short:
        return "stopped"
    if any(each.get("order") == "spare" for each in entries):
        return "spared"
    return "escalated" if any(each.get("tier") in (2, 3) for each in entries) else "watching"


def _progress(listed: Listed) -> tuple[int, float, bool]:
    return listed.state.run.turns, listed.state.activity.updated, listed.solved is not None


def _renamed(listed: Listed, id: str) -> Listed:
    return replace(listed, state=replace(listed.state, run=replace(listed.state.run, id=id)))
