"""Finds the commands that have left an agent's tree, by the variables that it gave them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

from turnwatch.core.formats.registry import FORMATS
from turnwatch.processes import signs, system
from turnwatch.processes.signs import Table
from turnwatch.processes.system import Process, Status

_SESSION_VARIABLES = ("CLAUDE_CODE_SESSION_ID", "CODEX_SESSION_ID", "COPILOT_AGENT_SESSION_ID")
_PID_VARIABLE = "OPENCODE_PID"
# These show that an agent started a command, but not which session. Gemini CLI sets no other.
_MARKS = ("CLAUDECODE", "CODEX_CI", "COPILOT_CLI", "GEMINI_CLI", _PID_VARIABLE)
_TURNWATCH = ("turnwatch",)
_GUARDED = (*_TURNWATCH, *(name for format in FORMATS.values() for name in format.programs))
_SAME_TICK = 0.005  # seconds


class Found(NamedTuple):
    tied: list[int]
    untied: list[int]  # These may be the session's, but nothing shows that they are safe to end.


class Strays(NamedTuple):
    """Identifies the commands that left one session's tree, even after the agent has ended."""

    session: str | None
    folder: str | None
    user: int | None
    since: float
    agent: int = 0
    above: frozenset[int] = frozenset()  # These are the agent's ancestors.
    # Variables that the agent itself inherited do not show that it started a process.
    inherited: Mapping[str, str] = {}

    @classmethod
    def of(cls, agent: Process, session: str | None, folder: str | None) -> Self | None:
        """Describe a running agent, or return None if it has gone."""
        pid = agent.pid
        found, user, above = system.status(pid), signs.owner(pid), frozenset(system.ancestors(pid))
        inherited = _marks_of(pid)
        if found is None or not agent.alive():
            return None
        return cls(session, folder, user, found.since, pid, above, inherited)

    def find(self, table: Table) -> Found:
        """Find the strays. This reads many processes, so call it in a thread."""
        tree = set(system.family([self.agent], table))
        tied, untied = [], []
        for pid, each in table.items():
            if pid in tree or each.since < self.since - _SAME_TICK or signs.owner(pid) != self.user:
                continue
            marks = dict(_marks_of(pid).items() - self.inherited.items())
            sessions = {marks[name] for name in _SESSION_VARIABLES if name in marks}
            starter = marks.get(_PID_VARIABLE)
            if sessions == {self.session} or (not sessions and starter == str(self.agent)):
                tied.append(pid)
            elif not (sessions or starter) and (marks or self._is_orphan_in_folder(each)):
                untied.append(pid)
        if not (tied or untied):
            return Found([], [])
        others = self._others(table, tree)
        # A person may be using what has a terminal, as in a tmux server that the agent started.
        attended = set(filter(signs.has_terminal, system.family(tied, table)))
        hosts = attended | _hosts_of(others | attended, table)
        return Found(
            [pid for pid in tied if pid not in others and pid not in hosts],
            [pid for pid in (*untied, *hosts.intersection(tied)) if pid not in others],
        )

    def _is_orphan_in_folder(self, process: Status) -> bool:
        folder = signs.folder_of(process.pid) if process.parent == 1 else None
        return bool(folder and self.folder and Path(folder).is_relative_to(self.folder))

    def _others(self, table: Table, tree: set[int]) -> set[int]:
        """Return other agents and every turnwatch, with all that they have started."""
        guarded = {pid for pid in table.keys() - tree if signs.runs(pid, _GUARDED)} | {os.getpid()}
        # The descendants of the agent's ancestors are not spared, since those adopt its orphans.
        return guarded | set(system.family(guarded - self.above, table))


def _marks_of(pid: int) -> dict[str, str]:
    variables = signs.environment(pid)
    return {name: variables[name] for name in (*_SESSION_VARIABLES, *_MARKS) if name in variables}


def _hosts_of(pids: set[int], table: Table) -> set[int]:
    """Return the ancestors and leaders of these processes. Stopping one would stop these too."""
    leaders = {n for pid in pids if pid in table for n in (table[pid].group, table[pid].session)}
    return leaders.union(*(system.ancestors(pid) for pid in pids | leaders))
