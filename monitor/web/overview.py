"""Runs as an operator sees them: on the page, in the API and in `turnwatch status`."""

from collections.abc import Iterable
from typing import Any

from monitor.store.runs import Summary

RECENT_RUNS = 2000
QUIET_SECONDS = 900  # after this, a run without an end is no longer taken for active

_URGENCY = {"condemned": 0, "escalated": 1, "watching": 2, "spared": 2}


def row(run: Summary, now: float) -> dict[str, Any]:
    ladder = run.ladder
    over = bool(run.ended or run.closed) or ladder.phase == "stopped"
    pending = ladder.deadline is not None and not over
    return {
        "run": run.id,
        "path": run.path,
        "folder": run.cwd,
        "session": run.session,
        "format": run.format,
        "model": run.model,
        "subagent": run.subagent,
        "policy": run.policy,
        "calibrated": bool(run.calibration),
        "phase": ladder.phase,
        "exempt": ladder.exempt,
        "active": pending or (not over and now - run.updated < QUIET_SECONDS),
        "ended": run.ended,
        "waiting": run.waiting,
        "deadline": ladder.deadline if pending else None,
        "turns": run.turns,
        "tokens": run.tokens,
        "score": run.score,
        "peak": run.peak,
        "tool_entropy": run.reading.tool_entropy,
        "thresholds": {"tier2": run.thresholds[0], "tier3": run.thresholds[1]},
        "wandered": _wandered(run),
        "updated": run.updated,
    }


def worst_first(runs: Iterable[Summary], now: float) -> list[dict[str, Any]]:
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


def _wandered(run: Summary) -> bool:
    """It passed Tier 2's threshold or Tier 3's rules, or ended as the paper's v1 describes."""
    threshold = run.thresholds[0]
    escalating = run.peak is not None and threshold is not None and run.peak > threshold
    return escalating or run.crossed or bool(run.wandered)
