"""Reads outcomes from the reports that SWE-bench's harness and leaderboard write."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from turnwatch.core.errors import UsageError
from turnwatch.files.text import MB, read_text

# The lists of a summary, and what each says. Later ones override earlier ones. None is an
# evaluation that broke or never ran, which says nothing about the run.
_LISTS = {
    "generated": False,
    "applied": False,
    "no_logs": None,
    "install_fail": None,
    "reset_failed": None,
    "incomplete_ids": None,
    "error_ids": None,
    "no_generation": False,
    "empty_patch_ids": False,
    "unresolved": False,
    "unresolved_ids": False,
    "infra_failure_ids": None,
    "resolved": True,
    "resolved_ids": True,
}
_INSTANCE = re.compile(r"[A-Za-z0-9][\w.-]{0,100}__[\w.-]{1,100}-\d+")
_WORD = re.compile(r"[^\W_]+")


class HarnessReport(Struct):
    outcomes: dict[str, bool | None]  # by instance id
    unlisted_failed: bool = False  # the leaderboard's results.json lists no plain failures

    def instance_of(self, names: Sequence[str]) -> str | None:
        """Finds the first of these names that holds an instance as whole words, and gives that."""
        for name in names:
            words = list(_WORD.finditer(name))
            spans = (name[a.start() : b.end()] for i, a in enumerate(words) for b in words[i:])
            if known := [span for span in spans if span in self.outcomes]:
                return max(known, key=len)
            if self.unlisted_failed and (shaped := _INSTANCE.match(name)):
                return shaped[0]
        return None

    def solved(self, instance: str) -> bool | None:
        return self.outcomes.get(instance, False)


def read_report(paths: Sequence[Path]) -> HarnessReport:
    """Reads summaries, reports of single instances, or folders of the harness's logs."""
    report = HarnessReport({})
    for path in paths:
        found = HarnessReport({})
        for file in sorted(path.rglob("report.json")) if path.is_dir() else [path]:
            for document in _documents(file):
                for instance, solved in _outcomes(document):
                    found.outcomes[instance] = _agreed(found, instance, solved, file)
                found.unlisted_failed |= _lists_only_successes(document)
        if not found.outcomes:
            raise UsageError(
                f"{path}: not a SWE-bench report: it has no `resolved_ids`, "
                "and no instance with `resolved`"
            )
        for instance, solved in found.outcomes.items():
            report.outcomes[instance] = _agreed(report, instance, solved, path)
        report.unlisted_failed |= found.unlisted_failed
    return report


def _agreed(report: HarnessReport, instance: str, solved: bool | None, path: Path) -> bool | None:
    before = report.outcomes.get(instance)
    if None not in (before, solved) and before != solved:
        raise UsageError(f"{path}: reports disagree on {instance}; label one evaluation at a time")
    return before if solved is None else solved


def _documents(path: Path) -> list[object]:
    text = read_text(path, 1024 * MB)  # some harnesses put the trajectories in it too
    try:
        try:
            document = json.loads(text)
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":
                raise
            document = [json.loads(line) for line in text.split("\n") if line.strip()]
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not JSON: {error}") from None
    return document if isinstance(document, list) else [document]


def _outcomes(document: object) -> Iterator[tuple[str, bool | None]]:
    match document:
        case {"instance_id": str(instance), "resolved": bool(solved)}:
            yield instance, solved
        case {"instance_id": str(instance), "report": {"resolved": bool(solved)}}:
            yield instance, solved
        case {"resolved_ids": list()} | {"resolved": list()} if isinstance(document, dict):
            lists = [key for key in _LISTS if isinstance(document.get(key), list)]
            yield from {str(id): _LISTS[key] for key in lists for id in document[key]}.items()
        case dict():
            for instance, details in document.items():
                if isinstance(details, dict) and isinstance(details.get("resolved"), bool):
                    broke = details.get("infra_failure") and not details["resolved"]
                    yield instance, None if broke else details["resolved"]


def _lists_only_successes(document: object) -> bool:
    return (
        isinstance(document, dict)
        and isinstance(document.get("resolved"), list)
        and document.keys().isdisjoint({"generated", "unresolved", "unresolved_ids"})
    )
