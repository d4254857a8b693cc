"""Runs as an operator sees them: on the page, in the API and in `turnwatch status`."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from msgspec.structs import asdict

from monitor.core.account.bill import in_dollars
from monitor.core.listing import Listed, Totals
from monitor.core.redact import redact
from monitor.web.standing import Entry, span, standing


def row(listed: Listed, now: float, entries: Sequence[Entry] = ()) -> dict[str, Any]:
    state = listed.state
    run = state.run
    folder = run.cwd and redact(run.cwd)
    deadline = state.order.given_at if state.order else state.deadline
    return {
        "run": run.id,
        "path": run.path,
        "folder": folder,
        "project": run.service or PurePath(folder or run.path).name or folder or run.id,
        "task": run.task,
        "task_id": listed.identity.get("task"),
        "pod": listed.identity.get("pod") or listed.identity.get("host"),
        "session": run.session,
        "format": run.format,
        "model": run.model,
        "missing": run.missing or None,
        "subagent": run.subagent,
        "policy": run.policy,
        "calibrated": bool(state.calibration),
        "phase": state.phase,
        "exempt": state.exempt,
        "active": state.is_active(now) and not listed.absence,
        "ended": run.ended,
        "waiting": run.waiting,
        "deadline": deadline if state.unfinished and not listed.absence else None,
        "turns": run.turns,
        "tokens": run.tokens,
        "cost": run.cost,
        "cost_text": _cost_text(run.bill.known or run.cost, is_whole=run.cost is not None),
        "unpriced": run.bill.unpriced,
        "contradicted_claims": run.contradicted_claims,
        "breaches": run.breaches,
        "solved": listed.solved,
        "score": run.score,
        "peak": run.peak,
        "tool_entropy": run.reading.tool_entropy,
        "thresholds": {"tier2": run.thresholds[0], "tier3": run.thresholds[1]},
        "wandered": state.wandered,
        "started": run.started,
        "updated": state.updated,
        "seen": f"{span(now - state.updated)} ago",
        "state": asdict(standing(state, now, entries, listed.absence)),
    }


def summary(totals: Totals) -> dict[str, Any]:
    """Of N runs, M wandered, at what cost."""
    return asdict(totals) | {
        # Every run has turns, but not every run has tokens or a price.
        "wandered_share": totals.wandered_turns / totals.turns if totals.turns else 0,
        "cost_text": _cost_text(totals.cost, is_whole=not totals.unknown_cost),
        "wandered_cost_text": _cost_text(
            totals.wandered_cost, is_whole=not totals.wandered_unknown_cost
        ),
    }


def _cost_text(known: float | None, *, is_whole: bool) -> str:
    if is_whole:
        return in_dollars(known)
    return f"at least {in_dollars(known)}" if known else in_dollars(None)
