"""Finds the process behind a run. It reads the whole process table, so call it in a thread."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from turnwatch.core.formats.base import Format
from turnwatch.core.formats.registry import FORMATS
from turnwatch.core.lifecycle.state import State, Tie
from turnwatch.processes import opencode
from turnwatch.processes.search import find_container, find_process
from turnwatch.processes.signs import Table
from turnwatch.processes.system import Process, ancestors
from turnwatch.processes.ties import is_server, tie_to
from turnwatch.transcripts.opencode_store import (
    descendants,
    has_unstarted_call,
    is_session,
    requests,
)

ASKING_SECONDS = 1.0


class Named(Protocol):
    """Stands for a process that the user named by --pid or --container-user, or started."""

    # All that it writes is read, so several tasks show that it is a batch runner.
    wholly_watched: bool

    def process(self) -> Process | str:
        """Return the process, or the reason why there is none."""

    def orphans(self) -> Iterable[int]:
        """Return the processes that its tree left behind, where they are known."""


class ByPid:
    wholly_watched = False

    def __init__(self, process: Process) -> None:
        self._process = process

    def process(self) -> Process | str:
        return self._process if self._process.alive() else f"process {self._process.pid} has ended"

    def orphans(self) -> Iterable[int]:
        return ()


class ByContainer:
    wholly_watched = False

    def __init__(self, user: int) -> None:
        self._user = user
        self._main: Process | str = ""

    def process(self) -> Process | str:
        if isinstance(self._main, str) or not self._main.alive():
            self._main = find_container(self._user)
        return self._main

    def orphans(self) -> Iterable[int]:
        return ()


def process_of(
    state: State, path: Path, named: Named | None, others: Sequence[Path], saw_several_tasks: bool
) -> Tie | str:
    """Return the one process that serves this run and no other, or why there is none.

    `others` are the transcripts of the other tasks that are at work.
    """
    run, may_share = state.run, state.terms.tier3.stop_shared
    given = named.process() if named else None
    if isinstance(given, str):
        return given
    batch = bool(named and named.wholly_watched and saw_several_tasks)
    if given and (
        may_share
        or not (others or batch or is_server(given.pid) or _may_serve_another(path, given.pid))
    ):
        return _with_waiting(tie_to(given, path, run, inferred=False), path)
    found = process_behind(path, FORMATS[run.format], run.session, run.cwd, others)
    shared = given and f"process {given.pid} may serve other runs too"
    if isinstance(found, str):
        return shared or found
    with found:
        if is_server(found.pid) and not may_share:
            return f"process {found.pid} is a server that other sessions share"
        # A runner may give each task a process of its own.
        ours = given and (
            given.pid in ancestors(found.pid) or (given.pid == found.pid and not batch)
        )
        if shared and not ours:
            return shared
        return _with_waiting(tie_to(found, path, run, inferred=given is None), path)


def process_behind(
    path: Path, format: Format, session: str | None, cwd: str | None, others: Iterable[Path] = ()
) -> Process | str:
    if not is_session(path):
        return find_process(path, format, session, cwd, others=others)
    asked = partial(requests, path.parent)
    return find_process(path.parent, format, path.name, cwd, others=others, asked=asked)


def suspects(path: Path, table: Table) -> set[int]:
    """Return the processes that could be serving a session in OpenCode's store."""
    if not is_session(path):
        return set()
    with suppress(OSError):  # The reader of the store reports this error.
        return opencode.suspects(path.parent, path.name, partial(requests, path.parent), table)
    return set()


def _may_serve_another(path: Path, pid: int) -> bool:
    """Tell whether another OpenCode may serve the session, since all share one store."""
    store = path.parent
    return is_session(path) and not opencode.is_alone(
        pid, store, path.name, partial(requests, store)
    )


def _with_waiting(tie: Tie, path: Path) -> Tie:
    """Note whether OpenCode may be waiting for a person's permission.

    It keeps such a question in memory only. `opencode run` answers its own.
    """
    if not is_session(path) or opencode.invocation(tie.pid).role == "task":
        return tie
    before = time.time() - ASKING_SECONDS  # compared with the times in OpenCode's own file
    sessions = (path, *descendants(path))
    return replace(tie, waiting=any(has_unstarted_call(each, before) for each in sessions))
