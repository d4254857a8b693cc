"""Choosing what a report reads, and saying what it did not."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from monitor import network
from monitor.cli.files import Results
from monitor.cli.output import counted, pruned_in_words
from monitor.cli.run_ids import existing_usual_folders, named_state, runs_named
from monitor.core.errors import StoreError, UnreadableError
from monitor.offline.report.records import Coverage, Gap, RunRecord
from monitor.offline.report.state import grown_since, read_state
from monitor.offline.report.transcripts import modified
from monitor.store.sidecars import Address, running
from monitor.store.store import NoStoreError, Store, state_folder
from monitor.tail.files import find

Read = Callable[[list[Path]], Results[tuple[list[RunRecord], list[Gap]]]]

_BACKLOG = re.compile(r"^turnwatch_backlog_bytes (\S+)$", re.MULTILINE)


class Sources:
    def __init__(self, state: Path | None, since: float | None, read: Read) -> None:
        self.folder = state_folder(named_state(state))
        self.interrupted = False
        self._state_is_named = state is not None
        self._since = since
        self._read = read
        self._found_files = False
        self._earlier_files = 0
        self._gaps: list[Gap] = []
        self._unfinished: list[str] = []

    @property
    def coverage(self) -> Coverage:
        return Coverage(
            since=self._since,
            earlier_files=self._earlier_files,
            gaps=tuple(self._gaps),
            unfinished=tuple(self._unfinished),
        )

    def records(self, paths: Sequence[Path]) -> list[RunRecord]:
        watched = self._watched()
        if paths:
            return self._named(paths, watched)
        read = [] if self._state_is_named else self._transcripts(existing_usual_folders())
        if not (self._state_is_named or watched or self._found_files):
            raise UnreadableError(
                f"no transcript is in the agents' usual folders, and no run in {self.folder}:"
                " name a file or a folder"
            )
        replayed = {each.run.path for each in read}
        self._vouch_for([each for each in watched if each.run.path not in replayed])
        return read + watched

    def _named(self, paths: Sequence[Path], watched: list[RunRecord]) -> list[RunRecord]:
        """The state folder only adds to what is named. An id names one run, not its transcript."""
        by_id = runs_named(paths, self.folder)
        ids = {id for id, _ in by_id.values()}
        files = [path for path in paths if path not in by_id]
        read = self._transcripts(files)
        if files and not self._found_files:
            raise UnreadableError(f"no transcript was found in {', '.join(map(str, files))}")
        if unwatched := ids - {each.run.id for each in watched}:
            homes = [home for id, home in by_id.values() if id in unwatched]
            read += [each for each in self._transcripts(homes) if each.run.id in unwatched]
        self._vouch_for([each for each in watched if each.run.id in ids], whole_files=False)
        ids |= {each.run.id for each in read}
        # A sidecar may know a run by its stream or its fork, and then under another id.
        starts = {(os.path.realpath(each.run.path), each.run.started) for each in read}
        formats = {each.run.session: each.run.format for each in read if each.run.session}
        return read + [
            each
            for each in watched
            if each.run.id in ids
            or formats.get(each.run.session or "", each.run.format) != each.run.format
            or (each.run.started and (os.path.realpath(each.run.path), each.run.started) in starts)
        ]

    def _transcripts(self, paths: Sequence[Path]) -> list[RunRecord]:
        results, records = self._read(find(paths, self._is_earlier)), []
        self._found_files |= bool(results.files or self._earlier_files)
        with suppress(KeyboardInterrupt):
            for _, (runs, gaps) in results:
                records += runs
                self._gaps += gaps
        self._gaps += [Gap(str(each.path), each.reason, whole=True) for each in results.failures]
        if results.unread:
            self.interrupted = True
            self._unfinished.append(results.unfinished)
        return records

    def _is_earlier(self, path: Path) -> bool:
        is_earlier = self._since is not None and (modified(path) or self._since) < self._since
        self._earlier_files += is_earlier
        return is_earlier

    def _watched(self) -> list[RunRecord]:
        try:
            with Store(self.folder, create=False) as store:
                if (until := store.pruned.until()) and store.pruned.reaches(self._since or 0):
                    self._unfinished.append(f"Not whole: {pruned_in_words(until)}.")
                return read_state(store, self._since)
        except StoreError as error:
            if self._state_is_named:
                raise
            if not isinstance(error, NoStoreError):
                self._gaps.append(Gap(str(self.folder), str(error), whole=True))
            return []

    def _vouch_for(self, watched: list[RunRecord], *, whole_files: bool = True) -> None:
        """Say what sidecars have not read, where the report has only their word."""
        recent = [each for each in watched if each.last >= (self._since or 0)]
        torn = {each.run.path for each in recent if each.run.unreadable_turn is not None}
        self._gaps += [Gap(path, "some lines could not be read") for path in sorted(torn)]
        long = {each.run.path for each in recent if each.run.partly_judged}
        self._gaps += [Gap(path, "a reply was too long to judge whole") for path in sorted(long)]
        if not (whole_files and (watched or self._state_is_named)):
            return
        sidecars = running(self.folder)
        self._unfinished += filter(None, map(_catching_up, sidecars))
        grown = [] if sidecars else grown_since(watched)
        if grown := [path for path in grown if (modified(Path(path)) or 0) >= (self._since or 0)]:
            changed = counted(len(grown), "transcript")
            self._unfinished.append(f"Not finished: {changed} changed after the sidecar ended.")


def _catching_up(sidecar: Address) -> str | None:
    try:
        with network.client(sidecar.url, direct=True, timeout=3) as http:
            metrics = http.get(f"{sidecar.url.rstrip('/')}/metrics").text
    except network.FAILURES:
        metrics = ""
    if not (found := _BACKLOG.search(metrics)):
        return f"Perhaps not finished: the sidecar with pid {sidecar.pid} does not answer."
    unread = int(float(found[1]))
    return f"Not finished: a sidecar has {counted(unread, 'byte')} to read." if unread else None
