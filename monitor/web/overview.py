"""Runs as an operator sees them: on the page, in the API and in `turnwatch status`."""

from collections.abc import Iterable
from typing import Any

from monitor.core.lifecycle.state import State
from monitor.core.redact import redact

RECENT_RUNS = 2000

_URGENCY = {"condemned": 0, "escalated": 1, "watching": 2, "spared": 2}


def row(state: State, now: float) -> dict[str, Any]:
    run = state.run
    deadline = state.order.given_at if state.order else state.deadline
    return {
        "run": run.id,
        "path": run.path,
        "folder": run.cwd and redact(run.cwd),
        "session": run.session,
        "format": run.format,
        "model": run.model,
        "subagent": run.subagent,
        "policy": run.policy,
        "calibrated": bool(state.calibration),
        "phase": state.phase,
        "exempt": state.exempt,
        "active": state.is_active(now),
        "ended": run.ended,
        "waiting": run.waiting,
        "deadline": deadline if state.unfinished else None,
        "turns": run.turns,
        "tokens": run.tokens,
        "score": run.score,
        "peak": run.peak,
        "tool_entropy": run.reading.tool_entropy,
        "thresholds": {"tier2": run.thresholds[0], "tier3": run.thresholds[1]},
        "wandered": state.wandered,
        "updated": state.updated,
    }


def worst_first(runs: Iterable[State], now: float) -> list[dict[str, Any]]:
    def rank(each: dict[str, Any]) -> tuple[object, ...]:
        if each["active"]:
            return 0, _URGENCY[each["phase"]], -(each["score"] or 0)
        return 1, each["phase"] == "watching" and not each["wandered"], -each["updated"]

    return sorted((row(run, now) for run in runs), key=rank)


def forensics(rows: list[dict[str, Any]]) -> dict[str, int]:
    """Of N runs, M wandered, at what cost."""
    wandered = [each for each in rows if each["wandered"]]
    return {
        "runs": len(rows),
        "active": sum(each["active"] for each in rows),
        "stopped": sum(each["phase"] == "stopped" for each in rows),
        "turns": sum(each["turns"] for each in rows),
        "tokens": sum(each["tokens"] for each in rows),
        "wandered": len(wandered),
        "wandered_turns": sum(each["turns"] for each in wandered),
        "wandered_tokens": sum(each["tokens"] for each in wandered),
    }
