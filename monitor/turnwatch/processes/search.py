"""Finds the one process behind a transcript, or says why there is doubt about it."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from turnwatch.core.formats.base import Format
from turnwatch.processes import opencode, signs, system
from turnwatch.processes.system import Process

# In `agent | tee FILE` the writer is not the agent, and to end it would stop nothing.
_RELAYS = (
    *("tee", "cat", "tail", "dd", "pv", "ts", "sponge", "jq", "sed", "awk", "grep"),
    *("cp", "rsync", "scp", "ssh", "sftp-server", "docker", "podman", "kubectl"),
    "output_relay",  # This is the relay of `turnwatch run`.
)


def find_process(
    path: Path,
    format: Format,
    session_id: str | None,
    cwd: str | None,
    *,
    others: Iterable[Path] = (),
    asked: opencode.Asked | None = None,
) -> Process | str:
    """Return the process that writes `path` and serves no other task, or why there is none.

    `others` are the other active root transcripts. This reads the whole process table, so call it
    on demand, in a thread. The caller closes the process. With `asked`, `path` is a store.
    """
    try:
        return _Search(path, format, session_id or path.stem, cwd, others, asked).process()
    except _Doubt as doubt:
        return str(doubt)
    except OSError as error:
        return f"its process cannot be looked for: {error}"


def find_container(user: int) -> Process | str:
    """Return the main process of the container that runs as `user` and shares our pids.

    Only a process that was started from outside has no parent here, and a later one is an `exec`.
    """
    table = system.snapshot().values()
    mains = [p for p in table if p.parent == 0 and signs.owner(p.pid) == user]
    for main in sorted(mains, key=lambda process: (process.since, process.pid)):
        if not system.forbidden(main.pid):
            with suppress(ProcessLookupError):
                return Process.hold(main.pid, main.started)
    return f"no container of user {user} shares our processes"


class _Doubt(Exception):
    pass


class _Search:
    def __init__(
        self,
        path: Path,
        format: Format,
        session: str,
        cwd: str | None,
        others: Iterable[Path],
        asked: opencode.Asked | None,
    ) -> None:
        self._path = path
        self._file = path.stat()
        self._asked = asked
        self._link = format.process
        self._programs = format.programs
        self._session = session
        self._cwd = cwd
        self._others = [other for other in others if other.resolve() != path.resolve()]
        self._table = system.snapshot()
        self._sessions: dict[int, str] = {}
        if self._link == "pid-file":
            self._sessions = signs.named_by_pid_files(path, self._table, self._programs)

    def process(self) -> Process:
        pid = self._candidate()
        if reason := system.forbidden(pid):
            raise _Doubt(reason)
        if signs.owner(pid) not in (self._file.st_uid, None):
            raise _Doubt(f"process {pid} does not belong to the transcript's owner")
        if self._serves_another(system.family([pid], self._table)):
            raise _Doubt(f"process {pid} serves another session too")
        try:
            return Process.hold(pid, self._table[pid].started)
        except ProcessLookupError:
            raise _Doubt(f"process {pid} has ended") from None

    def _candidate(self) -> int:
        if self._asked:
            found = opencode.serving(self._path, self._session, self._asked, self._table)
            if isinstance(found, str):
                raise _Doubt(found)
            return found
        holders = signs.writers([self._path], self._table.keys() - {os.getpid()})
        relays = {pid for pid in holders if signs.runs(pid, _RELAYS)}
        writers = holders - relays
        if named := self._named():
            # A wrapper or a child may hold the file as well. Any other writer makes it ambiguous.
            top = self._only(named)
            kin = {*system.ancestors(top), *system.family([top], self._table)}
            return self._only(named | (writers - kin))
        if writers:
            return self._only(writers)
        if workers := self._workers():
            return self._only(workers)
        if relays:
            raise _Doubt(f"process {min(relays)} only copies the agent's output; give --pid")
        missing = {
            "pid-file": "no live pid file names its session, and ",
            "lock-file": "no live lock file lies beside it, and ",
            "cwd": f"no {' or '.join(self._programs)} works in its folder, and ",
        }.get(self._link, "")
        raise _Doubt(f"{missing}no process that we can see holds the transcript open for writing")

    def _named(self) -> set[int]:
        if self._link == "lock-file":
            return signs.named_by_locks(self._path.parent, self._table, self._programs)
        return {pid for pid, session in self._sessions.items() if session == self._session}

    def _workers(self) -> set[int]:
        if self._link != "cwd" or not self._cwd:
            return set()
        workers = {
            pid
            for pid in signs.working_in(self._cwd, self._table, self._programs)
            if self._table[pid].since <= self._file.st_mtime + signs.SLACK_SECONDS
        }
        # Such agents keep one folder of transcripts for each working folder.
        folder = self._path.resolve().parent
        if workers and any(other.resolve().parent == folder for other in self._others):
            raise _Doubt("another session is active in the same folder")
        return workers

    def _only(self, pids: set[int]) -> int:
        """Return the topmost of these processes, provided that the others descend from it."""
        tops = sorted(pid for pid in pids if pids.isdisjoint(system.ancestors(pid)))
        if len(tops) != 1:
            listed = ", ".join(map(str, tops[:10]))
            raise _Doubt(f"{len(tops)} separate processes are tied to it: {listed}")
        return tops[0]

    def _serves_another(self, tree: list[int]) -> bool:
        """Whether any process of the tree serves another session, since all would be stopped."""
        if any(self._sessions.get(pid, self._session) != self._session for pid in tree):
            return True
        if self._asked and signs.writers([self._path], tree[1:]):
            return True
        if self._link == "lock-file":
            ours = self._path.absolute().parent
            locks = ours.parent.glob("*/inuse.*.lock")
            for folder in {each.absolute().parent for each in (*locks, *self._others)} - {ours}:
                if signs.named_by_locks(folder, self._table, self._programs).intersection(tree):
                    return True
        return bool(signs.writers(self._others, tree))
