"""Reporting whether a run solved its task, with or without a sidecar."""

from collections.abc import Sequence

from monitor.core.errors import TurnwatchError
from monitor.store.runs import Summary
from monitor.store.store import Store


class UnknownRunError(TurnwatchError):
    pass


def find_run(starting_so: Sequence[Summary], prefix: str) -> Summary:
    if not (prefix and starting_so):
        raise UnknownRunError(f"no run {prefix!r} is known here")
    if len(starting_so) > 1:
        raise UnknownRunError(f"{len(starting_so)} runs start with {prefix!r}: give more of the id")
    return starting_so[0]


def record_outcome(store: Store, run: Summary, solved: bool, by: str) -> None:
    with store.transaction():
        store.runs.report(run.id, solved)
        store.ledger.append(
            "outcome", {"run": run.id, "path": run.path, "solved": solved, "by": by}
        )
