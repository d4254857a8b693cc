"""Writes and reads runs as JSON Lines of numbers, to calibrate a fleet without transcripts.

Each line is one run and carries its own versions, so exports can be concatenated.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from turnwatch.core.errors import UnreadableError
from turnwatch.core.run import Trace
from turnwatch.core.signals.reading import Windows
from turnwatch.core.signals.score import FORMULAS
from turnwatch.files.text import numbered_lines

SUFFIX = ".signals.jsonl"
EXPORT_VERSION = 1
MAX_BAD_START = 1000  # lines without a run, after which a file is taken to be no export

# What an export tells of a run, by its name there. The rest, such as its folder, is left out.
_EXPORTED = {"run": "id", "final": "reading"} | {
    name: name
    for name in (
        *("path", "number", "format", "model", "subagent", "interactive", "turns", "tokens"),
        *("ended", "windows", "looks", "cut_short", "nudged", "session", "bill"),
        *("score", "peak", "thresholds", "contradicted_claims", "breaches", "calling"),
    )
}


class Versions(Struct, frozen=True, kw_only=True):
    turnwatch_signals: int  # the version of this format
    score_version: int


class ExportedRun(Versions, frozen=True, kw_only=True):
    identity: dict[str, str]  # host, pod, namespace, job, task…
    solved: bool | None = None  # where an outcome was reported
    exempt: bool = False
    updated: float | None = None  # when it last wrote, in Unix seconds
    trace: dict[str, Any]

    @property
    def place(self) -> str:
        """Names where the run was made, since pods that write to one path can share a run's id."""
        return " ".join(self.identity.get(key, "") for key in ("host", "namespace", "pod"))

    def as_trace(self) -> Trace:
        fields = {name: self.trace[key] for key, name in _EXPORTED.items() if key in self.trace}
        if missing := {"turns", "tokens", "windows", "final"} - self.trace.keys():
            raise msgspec.ValidationError(f"its trace has no `{min(missing)}`")
        return msgspec.convert(fields | {"exempt": self.exempt}, Trace)


class Export(Struct, frozen=True):
    runs: list[tuple[ExportedRun, Trace]]
    skipped: list[str]  # why, for each line that could not be read


def export_lines(
    traces: Iterable[Trace],
    identity: Mapping[str, str],
    outcomes: Mapping[str, bool],
    updated: Mapping[str, float] | None = None,
) -> Iterator[bytes]:
    """Yields a line for each run, with its newline. `outcomes` and `updated` go by run id."""
    for trace in traces:
        run = ExportedRun(
            turnwatch_signals=EXPORT_VERSION,
            score_version=trace.score_version,
            identity=dict(identity),
            solved=outcomes.get(trace.id),
            exempt=trace.exempt,
            updated=(updated or {}).get(trace.id),
            trace={key: getattr(trace, name) for key, name in _EXPORTED.items()},
        )
        try:
            line = msgspec.json.encode(run)
        except UnicodeEncodeError:  # a file name that is not UTF-8
            line = json.dumps(msgspec.to_builtins(run), ensure_ascii=False).encode(errors="replace")
        yield line + b"\n"


def is_export(path: Path) -> bool:
    return path.name.endswith(SUFFIX)


def read_export(path: Path, windows: Windows | None) -> Export:
    """Reads an export, and refuses it unless its runs were measured over these windows."""
    export = Export([], [])
    for number, line in numbered_lines(path):
        if len(export.skipped) >= MAX_BAD_START and not export.runs:
            break
        line = line.removeprefix(b"\xef\xbb\xbf")  # where files were joined
        try:
            _check_versions(msgspec.json.decode(line, type=Versions))
            run = msgspec.json.decode(line, type=ExportedRun)
            trace = run.as_trace()
        except (msgspec.DecodeError, RecursionError) as error:
            export.skipped.append(f"line {number}: {error}")
            continue
        check_windows(trace.windows, windows or trace.windows)
        export.runs.append((replace(run, trace={}), trace))
    if export.skipped and not export.runs:
        raise UnreadableError(f"not an export of signals ({export.skipped[0]})")
    return export


def _check_versions(versions: Versions) -> None:
    if versions.turnwatch_signals != EXPORT_VERSION:
        raise UnreadableError(
            f"export format {versions.turnwatch_signals}, and this release reads "
            f"{EXPORT_VERSION}: upgrade turnwatch"
        )
    if versions.score_version not in FORMULAS:
        raise UnreadableError(
            f"exported for score version {versions.score_version}, and this release has "
            f"up to {max(FORMULAS)}: use the release that wrote it, or the transcripts"
        )


def check_windows(exported: Windows, wanted: Windows) -> None:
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
