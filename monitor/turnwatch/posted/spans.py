"""Stores a request's spans, in one file for each trace in which an agent is at work."""

import secrets
import threading
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from turnwatch.clock import Clock
from turnwatch.core.formats import otlp
from turnwatch.posted.files import FullError, PostedFiles
from turnwatch.posted.sizes import ENTRY_BYTES, LOOK_BYTES, RUN_BYTES, recorded_bytes
from turnwatch.posted.span_lines import Line, without_content

FOLDER = "spans"
MAX_SPANS = 10_000  # in a request
MAX_HELD_BYTES = 4 * 2**20


class TakenSpans(NamedTuple):
    paths: list[Path]
    rejected: int
    why: str


class TooManySpansError(Exception):
    pass


class Inbox:
    def __init__(self, state: Path, role: str, clock: Clock) -> None:
        # `run` can stop its child for these spans, so only that child may send them.
        self.key = secrets.token_urlsafe(18) if role == "run" else ""
        self.lost: str | None = (
            None  # This says why spans were refused that will not be sent again.
        )
        self.files = PostedFiles(state, f"{FOLDER}/{role}", clock)
        # These spans' traces show no agent yet. Most never will, and are not kept.
        self._held: dict[str, bytes] = {}
        self._held_bytes = 0
        self._lock = threading.Lock()

    def take(self, lines: Iterable[Line | None]) -> TakenSpans:
        """Store the spans, or raise StoreError if the folder is full. Call it in a thread."""
        traces: defaultdict[str, list[Line]] = defaultdict(list)
        rejected, why, size = 0, "", 0
        for number, line in enumerate(lines, 1):
            size += len(line.data) if line else 0  # Each line repeats the resource.
            if number > MAX_SPANS or size > self.files.MAX_FILE_BYTES:
                raise TooManySpansError(f"a request may have {MAX_SPANS:,} spans, of 100 MB in all")
            if line:
                traces[line.trace].append(line)
            else:
                rejected += 1
                why = "a span needs its ids in hex, and its times in nanoseconds"
        paths = []
        with self._lock:
            for trace, spans in traces.items():
                try:
                    paths += self._keep(trace, spans)
                except FullError as error:
                    rejected, why = rejected + len(spans), str(error)
        return TakenSpans(paths, rejected, why)

    def _keep(self, trace: str, spans: list[Line]) -> list[Path]:
        path, held = self.files.folder / f"{trace}.jsonl", self._held.pop(trace, b"")
        self._held_bytes -= len(held)
        data = held + b"".join(span.data for span in spans)
        if any(span.is_from_an_agent for span in spans) or path.exists():
            limit = self.files.MAX_FILE_BYTES
            try:
                self._append(path, data, limit)
            except FullError:  # Its tokens must still count.
                self._append(path, b"".join(map(without_content, data.splitlines())), 2 * limit)
            return [path]
        self._held[trace] = data
        self._held_bytes += len(data)
        while self._held_bytes > MAX_HELD_BYTES:
            self._held_bytes -= len(self._held.pop(next(iter(self._held))))
        return []

    def _append(self, path: Path, data: bytes, limit: int) -> None:
        # A span may tell more once its parent has come, so each has a least charge.
        least = len(data) + data.count(b"\n") * (ENTRY_BYTES + LOOK_BYTES)
        recorded = max(least, recorded_bytes(otlp.FORMAT, data, run_bytes=0).total())
        # Read alone, every batch would seem to start a run.
        self.files.append(path, data, recorded + RUN_BYTES * (not path.exists()), limit)
