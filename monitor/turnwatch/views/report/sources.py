"""Chooses what a report reads, and notes what it could not read."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from turnwatch.core.account.responses import Response
from turnwatch.core.errors import StoreError, UnreadableError
from turnwatch.core.policy.schema import Policy
from turnwatch.core.quantities import Window
from turnwatch.offline.account import Joined, UnnamedSubagents
from turnwatch.offline.inputs import FileResults, existing_usual_folders, named_state, runs_named
from turnwatch.offline.replay import modified
from turnwatch.store.sidecars import Address, running
from turnwatch.store.store import NoStoreError, Store, state_folder
from turnwatch.terminal import counted, pruned_in_words
from turnwatch.transcripts.files import find
from turnwatch.views.report.index import Index
from turnwatch.views.report.records import Coverage, RunRecord, Unread
from turnwatch.views.report.state import grown_since, read_state
from turnwatch.views.report.transcripts import FileFindings, combine, sidecar_ids, with_only_runs

_BACKLOG = re.compile(r"^turnwatch_backlog_bytes (\S+)$", re.MULTILINE)


class Sources:
    def __init__(self, state: Path | None, window: Window, policy: Policy, index: Index) -> None:
        self.folder = state_folder(named_state(state))
        self.interrupted = False
        self._state_is_named = state is not None
        self._window, self._since = window, window.since
        self._policy = policy
        self._index = index
        self._found_files = False
        self._earlier_files = 0
        self._gaps: list[Unread] = []
        self._unfinished: list[str] = []

    @property
    def coverage(self) -> Coverage:
        return Coverage(
            since=self._since,
            until=self._window.until,
            earlier_files=self._earlier_files,
            gaps=tuple(self._gaps),
            unfinished=tuple(self._unfinished),
        )

    def read(self, paths: Sequence[Path]) -> tuple[list[RunRecord], Joined]:
        watched, stored = self._watched()
        if paths:
            return self._named(paths, watched, stored)
        read = [] if self._state_is_named else self._transcripts(existing_usual_folders())
        if not (self._state_is_named or watched or self._found_files):
            raise UnreadableError(
                f"no transcript is in the agents' usual folders, and no run in {self.folder}:"
                " name a file or a folder"
            )
        replayed = {file.account.path for file in read}
        self._note_unread([each for each in watched if each.run.path not in replayed])
        return combine(read, watched, stored, self._policy, self._window)

    def _named(
        self, paths: Sequence[Path], watched: list[RunRecord], stored: list[Response]
    ) -> tuple[list[RunRecord], Joined]:
        """Reads the named files and runs. The state folder only adds to what is known of them."""
        by_id = runs_named(paths, self.folder)
        ids = {id for id, _ in by_id.values()}
        files = [path for path in paths if path not in by_id]
        read = self._transcripts(files)
        if files and not self._found_files:
            raise UnreadableError(f"no transcript was found in {', '.join(map(str, files))}")
        unwatched = ids - {each.run.id for each in watched}
        unwatched -= {id for file in read for id in file.account.runs}
        homes = [home for id, home in by_id.values() if id in unwatched]
        read += [with_only_runs(file, unwatched) for file in self._transcripts(homes)]
        self._note_unread([each for each in watched if each.run.id in ids], whole_files=False)
        ids |= sidecar_ids(read, watched)
        watched = [each for each in watched if each.run.id in ids]
        stored = [each for each in stored if each.holder.run in ids]
        return combine(read, watched, stored, self._policy, self._window)

    def _transcripts(self, paths: Sequence[Path]) -> list[FileFindings]:
        results = FileResults(
            self._index.read, find(paths, self._is_earlier, self._index.recognises)
        )
        subagents, read = UnnamedSubagents(paths, results.files), []
        self._found_files |= bool(results.files or self._earlier_files)
        with suppress(KeyboardInterrupt):
            for path, file in results:
                read.append(file)
                results.add(subagents.of(path, file.account))
                if file.skipped_lines:
                    lost = f"{counted(file.skipped_lines, 'line')} could not be read"
                    self._gaps.append(Unread(str(path), lost))
        self._gaps += [Unread(str(each.path), each.reason, whole=True) for each in results.failures]
        if results.unread:
            self.interrupted = True
            self._unfinished.append(results.unfinished)
        return read

    def _is_earlier(self, path: Path) -> bool:
        """Whether a file is too old to read. Under caps none is, since old spending counts."""
        if self._since is None or self._policy.caps:
            return False
        is_earlier = (modified(path) or self._since) < self._since
        self._earlier_files += is_earlier
        return is_earlier

    def _watched(self) -> tuple[list[RunRecord], list[Response]]:
        try:
            with Store(self.folder, create=False) as store:
                if (until := store.pruned.until()) and store.pruned.reaches(self._since or 0):
                    self._unfinished.append(f"Not whole: {pruned_in_words(until)}.")
                return read_state(store, self._window)
        except StoreError as error:
            if self._state_is_named:
                raise
            if not isinstance(error, NoStoreError):
                self._gaps.append(Unread(str(self.folder), str(error), whole=True))
            return [], []

    def _note_unread(self, watched: list[RunRecord], *, whole_files: bool = True) -> None:
        """Notes what sidecars have not read, for runs that are known only through them."""
        recent = [each for each in watched if each.last >= (self._since or 0)]
        torn = {each.run.path for each in recent if each.run.is_torn}
        self._gaps += [Unread(path, "some lines could not be read") for path in sorted(torn)]
        long = {each.run.path for each in recent if each.run.partly_judged}
        self._gaps += [Unread(path, "a reply was too long to judge whole") for path in sorted(long)]
        if not (whole_files and (watched or self._state_is_named)):
            return
        sidecars = running(self.folder)
        self._unfinished += filter(None, map(_catching_up, sidecars))
        grown = [] if sidecars else grown_since(watched)
        if grown := [path for path in grown if (modified(Path(path)) or 0) >= (self._since or 0)]:
            changed = counted(len(grown), "transcript")
            self._unfinished.append(f"Not finished: {changed} changed after the sidecar ended.")


def _catching_up(sidecar: Address) -> str | None:
    from turnwatch import network  # slow to load

    try:
        with network.client(sidecar.url, direct=True, timeout=3) as http:
            metrics = http.get(f"{sidecar.url.rstrip('/')}/metrics").text
    except network.FAILURES:
        metrics = ""
    if not (found := _BACKLOG.search(metrics)):
        return f"Perhaps not finished: the sidecar with pid {sidecar.pid} does not answer."
    unread = int(float(found[1]))
    return f"Not finished: a sidecar has {counted(unread, 'byte')} to read." if unread else None
