"""Which process is behind a run. It reads the whole process table, so call it in a thread. Finding the process behind a transcript, where that takes what a store says of its sessions."""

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
    """A process that the user named, by --pid, by --container-user, or by starting it."""

    # All that it writes is read, so several tasks show that it is a batch runner.
    wholly_watched: bool

    def process(self) -> Process | str:
        """Or why there is none."""

    def orphans(self) -> Iterable[int]:
        """What its tree left behind, where that is known."""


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
    """The one process that is tied to this run and serves no other, or why there is none.

    `others` are the transcripts of the other tasks that are at work.
    """
    run, may_share = state.run, state.terms.tier3.stop_shared
    given = named.process() if named else None
    if isinstance(given, str):
        return given
    batch = bool(named and named.wholly_watched and saw_several_tasks)
    if given and (
        may_share
        or not (others or batch or is_server(given.pid) or may_be_anothers(path, given.pid))
    ):
        return with_questions(tie_to(given, path, run, inferred=False), path)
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
        return with_questions(tie_to(found, path, run, inferred=given is None), path)


def process_behind(
    path: Path, format: Format, session: str | None, cwd: str | None, others: Iterable[Path] = ()
) -> Process | str:
    if not is_session(path):
        return find_process(path, format, session, cwd, others=others)
    asked = partial(requests, path.parent)
    return find_process(path.parent, format, path.name, cwd, others=others, asked=asked)


def suspects(path: Path, table: Table) -> set[int]:
    """The processes that could be serving a session of a store."""
    if not is_session(path):
        return set()
    with suppress(OSError):  # whoever follows the store reports it
        return opencode.suspects(path.parent, path.name, partial(requests, path.parent), table)
    return set()


def may_be_anothers(path: Path, pid: int) -> bool:
    """All of a user's OpenCodes write to one store, so to name one of them proves little."""
    store = path.parent
    return is_session(path) and not opencode.is_alone(
        pid, store, path.name, partial(requests, store)
    )


def with_questions(tie: Tie, path: Path) -> Tie:
    """OpenCode keeps a question of permission in memory only. `opencode run` answers its own."""
    if not is_session(path) or opencode.invocation(tie.pid).role == "task":
        return tie
    before = time.time() - ASKING_SECONDS  # compared with the times in OpenCode's own file
    sessions = (path, *descendants(path))
    return replace(tie, waiting=any(has_unstarted_call(each, before) for each in sessions))
