"""Tells why `run` cannot see what its child does, and reports that while the child works."""

from pathlib import Path

import structlog

from turnwatch.core.text import digest, storable
from turnwatch.ingest.intake import OpenTranscript
from turnwatch.launch.child import Child
from turnwatch.launch.spool import Spool
from turnwatch.processes.ties import is_interactive_agent
from turnwatch.sidecar.app import Sidecar

log = structlog.get_logger()

PATIENCE_SECONDS = 40
SPAN_PATIENCE_SECONDS = 120  # A span is sent only once the model has answered.
STRANGE_RECORDS = 5


class UnseenAgent:
    def __init__(self, child: Child, sidecar: Sidecar, spool: Spool | None) -> None:
        self._child = child
        self._sidecar = sidecar
        self._reader = sidecar.reader
        self._spool = spool
        self._clock = sidecar.clock
        self._named = sidecar.settings.roots
        self._awaits_spans = not (self._named or sidecar.settings.guessing)
        self._started = self._clock.monotonic()

    async def run(self) -> None:
        await self._clock.sleep(PATIENCE_SECONDS)
        while not self._reader.child_account:
            if not self._may_be_waiting():
                self._report(self._why_no_turn())
                return
            await self._clock.sleep(1)

    def why(self, *, ended: bool) -> str | None:
        """Say why some of the child's turns cannot be counted, and what would mend that."""
        if lost := self._what_is_lost():
            return lost
        patience = SPAN_PATIENCE_SECONDS if self._awaits_spans else PATIENCE_SECONDS
        is_early = self._clock.monotonic() < self._started + patience
        if self._reader.child_account or (not ended and (is_early or self._may_be_waiting())):
            return None
        return f"no turn of the agent was seen: {self._why_no_turn()}"

    def _what_is_lost(self) -> str | None:
        if lost := self._sidecar.inbox.lost:
            return f"some of its spans were refused: {lost}"
        if (journal := self._sidecar.journal).full and journal.failure:
            return f"nothing more is read until it can be recorded: {journal.failure}"
        for each in self._reader.open.values():
            if each.runs and each.is_output and self._spool and self._spool.lost:
                return f"no copy of its output can be kept in TMPDIR: {self._spool.lost}"
            if each.runs and (fault := each.failure or each.last.unreadable):
                return f"{_name(each)} can no longer be read: {fault}"
        return None

    def _may_be_waiting(self) -> bool:
        """Tell whether the agent may be waiting for its first prompt or the model's answer."""
        is_sound = not any(map(_fault_of, self._reader.open.values()))
        return is_sound and (self._has_begun() or is_interactive_agent(self._child.pid))

    def _has_begun(self) -> bool:
        return any(each.last.format and each.changed_at for each in self._reader.open.values())

    def _why_no_turn(self) -> str:
        for each in self._reader.open.values():
            if fault := _fault_of(each):
                return f"{_name(each)} {fault}; name its transcript with --transcript"
        if self._has_begun():
            return "its transcript has no answer of a model"
        if self._awaits_spans:
            return "it has sent no spans of a model or a tool; it needs an OTLP exporter for HTTP"
        if self._named:
            return f"nothing was written to {storable(self._named[0])}"
        return (
            "it has no transcript in the usual folders or its output; "
            "have it print its events as JSON, or give --transcript or --otlp"
        )

    def _report(self, cause: str) -> None:
        pid = self._child.pid
        log.warning("no turn of the agent is seen", cause=cause)
        summary = f"turnwatch sees no turn of process {pid}, which is still at work: {cause}."
        data = {"rule": "blind", "reason": cause, "pid": pid, "folder": storable(Path.cwd())}
        id = digest("blind", pid, self._clock.now())
        alert = self._sidecar.notices.general(id, "run.unseen", 2, id, summary, data)
        self._sidecar.recorder.alert(alert)


def _name(each: OpenTranscript) -> str:
    return "its output" if each.is_output else storable(each.path)


def _fault_of(each: OpenTranscript) -> str | None:
    if each.failure:
        return f"cannot be read: {each.failure}"
    if each.last.unreadable and each.stamp.size:
        return f"is not a transcript: {each.last.unreadable}"
    return (
        "grows, but holds no known event" if each.last.unknown_records >= STRANGE_RECORDS else None
    )
