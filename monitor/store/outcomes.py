"""Reporting whether a run solved its task, with or without a sidecar."""

from monitor.store.runs import Summary
from monitor.store.store import Store


def record_outcome(store: Store, run: Summary, solved: bool, by: str) -> None:
    with store.transaction():
        store.runs.report(run.id, solved)
        store.ledger.append(
            "outcome", {"run": run.id, "path": run.path, "solved": solved, "by": by}
        )
