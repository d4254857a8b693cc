"""Reads what a run did, turn by turn, from its transcript's last snapshot or from the start."""

import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import anyio

from turnwatch.core.errors import UnreadableError
from turnwatch.core.events import Event
from turnwatch.core.findings import Closed
from turnwatch.core.lifecycle.state import State
from turnwatch.core.pipeline import Pipeline, id_in_copy
from turnwatch.core.run import Run
from turnwatch.core.timelines import Timeline, Timelines
from turnwatch.ingest.snapshots import Snapshot, Snapshots
from turnwatch.store.cursors import Cursor
from turnwatch.store.database import Database
from turnwatch.transcripts.files import read
from turnwatch.transcripts.follower import Follower
from turnwatch.transcripts.stamps import exists

CPU_SHARE = 0.1  # Rereading a growing transcript may take this share of a core.


class TimelineReader:
    """Caches the latest timeline, since a page asks for the same one every second."""

    def __init__(self, database: Database, snapshots: Snapshots) -> None:
        self._database = database
        self._snapshots = snapshots
        self._latest: tuple[str, float, float, dict[str, Any]] = ("", 0, 0, {})
        self._reading = anyio.Lock()

    async def of(self, state: State) -> dict[str, Any]:
        run = state.run
        async with self._reading:
            name, updated, good_until, timeline = self._latest
            # This measures how long a thread really works, so it uses the system's clock.
            if name != run.id or (
                updated != state.activity.updated and time.monotonic() > good_until
            ):
                started = time.monotonic()
                timeline = await anyio.to_thread.run_sync(self._read, run)
                good_until = started + (time.monotonic() - started) / CPU_SHARE
                self._latest = run.id, state.activity.updated, good_until, timeline
            return timeline

    def _read(self, run: Run) -> dict[str, Any]:
        with self._database.reader() as store:
            cursor = store.cursors.get(Path(run.path)) or Cursor()
        opened = self._snapshots.open(Path(run.path), cursor)
        return _timeline_of(run, cursor.generation, opened.snapshot if opened else None)


def _timeline_of(run: Run, generation: int, snapshot: Snapshot | None = None) -> dict[str, Any]:
    try:
        if not exists(Path(run.path)):
            raise UnreadableError("it is gone")
        timeline = (snapshot and _from_snapshot(run, snapshot)) or _from_start(run, generation)
        if timeline is None:
            raise UnreadableError("it no longer holds this run")
        return {"problem": None} | timeline.finish()
    except (UnreadableError, OSError) as error:
        return {
            "problem": f"The transcript cannot be read: {error}.",
            "timeline": [],
            "earlier_steps": 0,
            "scope": None,
        }


def _from_start(run: Run, generation: int) -> Timeline | None:
    pipeline = Pipeline(run.path, run.format, generation=generation, audit=False, chain=False)
    return _follow(run, read(Path(run.path), run.format).events, pipeline, Timelines())


def _from_snapshot(run: Run, snapshot: Snapshot) -> Timeline | None:
    def rest() -> Iterator[Event]:
        while True:
            batch = follower.poll()
            if batch.restarted or batch.gone:
                return
            yield from batch.events
            if not batch.more:
                return

    if snapshot.lanes:  # A lane may be read again, which a timeline cannot follow.
        return None
    follower = Follower(Path(run.path))
    follower.resume(snapshot.bookmark)
    return _follow(run, rest(), snapshot.pipeline, snapshot.timelines)


def _follow(
    wanted: Run, events: Iterable[Event], pipeline: Pipeline, timelines: Timelines
) -> Timeline | None:
    def is_wanted(id: str) -> bool:
        return wanted.id in (id, id_in_copy(id, wanted.path))

    found_id = next(filter(is_wanted, timelines.by_run), None)
    for event in events:
        found = pipeline.feed(event)
        if found_id and any(isinstance(each, Closed) and each.run.id == found_id for each in found):
            break
        run = pipeline.run_of(event.at)
        run = run if run and (run.id == found_id or is_wanted(run.id)) else None
        found_id = run.id if run else found_id
        timelines.feed(event, run)
    return timelines.by_run.get(found_id or "")
