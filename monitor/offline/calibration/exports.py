"""A sidecar's runs as JSON Lines of numbers, so that a fleet is calibrated without transcripts.

Each line is one run and carries its own versions, so exports can be concatenated.
"""

import json
from collections.abc import Container, Iterable, Iterator, Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from monitor.core.errors import UnreadableError
from monitor.core.signals.reading import Windows
from monitor.core.signals.score import SCORE_VERSION
from monitor.core.trace import Trace

SUFFIX = ".signals.jsonl"
EXPORT_VERSION = 1


class Versions(Struct, frozen=True, kw_only=True):
    turnwatch_signals: int  # the version of this format
    score_version: int


class ExportedRun(Versions, frozen=True, kw_only=True):
    identity: dict[str, str]  # host, pod, namespace, job, task…
    solved: bool | None = None  # where an outcome was reported
    exempt: bool = False  # chosen at random to be only observed
    trace: Trace


class Export(Struct, frozen=True):
    runs: list[ExportedRun]
    skipped: list[str]  # why, for each line that could not be read


def export_lines(
    traces: Iterable[Trace],
    identity: Mapping[str, str],
    outcomes: Mapping[str, bool],
    exempt: Container[str] = (),
) -> Iterator[bytes]:
    """One line for each run, with its newline. `outcomes` and `exempt` go by run id."""
    for trace in traces:
        run = ExportedRun(
            turnwatch_signals=EXPORT_VERSION,
            score_version=SCORE_VERSION,
            identity=dict(identity),
            solved=outcomes.get(trace.run),
            exempt=trace.run in exempt,
            trace=trace,
        )
        try:
            line = msgspec.json.encode(run)
        except UnicodeEncodeError:  # a file name that is not UTF-8
            line = json.dumps(msgspec.to_builtins(run), ensure_ascii=False).encode(errors="replace")
        yield line + b"\n"


def is_export(path: Path) -> bool:
    return path.name.endswith(SUFFIX)


def read_export(path: Path, windows: Windows) -> Export:
    """The runs of an export, which is refused unless they were measured as they would be now."""
    export = Export([], [])
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            line = line.removeprefix(b"\xef\xbb\xbf")
            if not line.strip():
                continue
            try:
                _check_versions(msgspec.json.decode(line, type=Versions))
                run = msgspec.json.decode(line, type=ExportedRun)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                export.skipped.append(f"line {number}: {error}")
                continue
            _check_windows(run.trace.windows, windows)
            export.runs.append(run)
    if export.skipped and not export.runs:
        raise UnreadableError(f"not an export of signals ({export.skipped[0]})")
    return export


def _check_versions(versions: Versions) -> None:
    if versions.turnwatch_signals != EXPORT_VERSION:
        raise UnreadableError(
            f"export format {versions.turnwatch_signals}, and this release reads "
            f"{EXPORT_VERSION}: upgrade turnwatch"
        )
    if versions.score_version != SCORE_VERSION:
        raise UnreadableError(
            f"exported for score version {versions.score_version}, and this release has "
            f"{SCORE_VERSION}: use the release that wrote it, or the transcripts"
        )


def _check_windows(exported: Windows, wanted: Windows) -> None:
    differences = [
        f"{name} is {getattr(exported, name) or 'unset'} there "
        f"and {getattr(wanted, name) or 'unset'} in the policy"
        for name in Windows.__struct_fields__
        if getattr(exported, name) != getattr(wanted, name)
    ]
    if differences:
        raise UnreadableError(
            f"exported with other windows ({'; '.join(differences)}): "
            "pass the sidecar's policy as --policy"
        )
