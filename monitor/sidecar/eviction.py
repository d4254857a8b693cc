"""Memory follows the active runs: what is over or idle is let go, and lives on in the store."""

import time
from collections.abc import Container
from pathlib import Path

from monitor.sidecar.journal import Journal
from monitor.sidecar.reader import OpenTranscript, Reader
from monitor.sidecar.registry import Registry

MOVED_SECONDS = 2  # for a transcript that has gone to turn up under another name
ENDED_SECONDS = 120  # in memory after its runs are over
OPEN_SECONDS = 3600  # in memory without a word from a run that is not


async def evict(
    reader: Reader, registry: Registry, journal: Journal, named: Container[Path]
) -> None:
    # A root stays while its subagents work, even if its own turn has ended.
    working = (
        s.run for s in registry.states.values() if s.run.subagent and s.is_active(time.time())
    )
    delegating = {run.parent or run.session for run in working} - {None}

    def is_idle(each: OpenTranscript) -> bool:
        is_kept = (each.path in named or each.is_output) and not each.last.gone
        if is_kept or each.unchecked or each.failure or each.missing:
            return False
        rested = time.monotonic() - (each.changed_at or each.opened_at)
        if each.changed_at and rested < (MOVED_SECONDS if each.last.gone else ENDED_SECONDS):
            return False
        return not reader.has_unread(each.path) and rested >= _seconds_to_keep(
            each, registry, delegating
        )

    for each in reader.open.values():
        if each.missing and time.monotonic() - (each.changed_at or 0) > MOVED_SECONDS:
            reader.give_up_missing(each)
    if idle := [each for each in reader.open.values() if is_idle(each)]:
        for each in idle:
            await reader.abandon(each)
        await journal.commit()
        for each in filter(is_idle, idle):
            reader.close(each)
    states = registry.states.items()
    registry.forget(run for run, state in states if state.run.closed and not state.stop_pending)


def _seconds_to_keep(
    each: OpenTranscript, registry: Registry, delegating: Container[str | None]
) -> float:
    keep = 0.0
    for state in filter(None, map(registry.states.get, each.runs)):
        if state.attempt or (state.run.session in delegating and not state.run.subagent):
            return float("inf")
        if state.stop_pending:
            keep = max(keep, OPEN_SECONDS + state.terms.tier3.grace_seconds)
        elif state.unfinished and state.heard_at:
            keep = max(keep, OPEN_SECONDS + state.terms.tier2.silence_seconds)
    return keep
