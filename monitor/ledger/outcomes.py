"""Reporting whether a run solved its task, with or without a sidecar."""

from monitor.core.records import Outcome
from monitor.core.run import Run
from monitor.ledger.appending import append, redacted
from monitor.store.store import Store


def record_outcome(store: Store, run: Run, solved: bool, by: str) -> None:
    with store.transaction():
        store.runs.report(run.id, solved)
        append(store, redacted(Outcome(run=run.id, path=run.path, solved=solved, by=by)))
