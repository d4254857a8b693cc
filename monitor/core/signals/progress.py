"""Whether the latest turns got anywhere."""

import re
from collections import deque
from zlib import crc32

from msgspec import Struct
from msgspec.structs import astuple

from monitor.core.events import Result
from monitor.core.signals.actions import Action
from monitor.core.signals.files import Files
from monitor.core.signals.novelty import SeenLines
from monitor.core.signals.reading import Windows
from monitor.core.signals.repeats import LOOP_FROM, Repeats
from monitor.core.signals.waiting import Waits

COMPARED_ACTIONS = 9

# For formats that record no status.
_ERROR = re.compile(rb"Error\b|Exception\b|\berror\b|FAILED|not found|No such file")


class Tally(Struct, gc=False):
    """One turn's figures, or their sums over the window. Reading says what each means."""

    working_turns: int = 0
    idle_turns: int = 0
    looping_turns: int = 0
    same_actions: int = 0
    repeated_calls: int = 0
    repeated_results: int = 0
    repeated_failures: int = 0
    lines: int = 0
    new_lines: int = 0


class Progress:
    def __init__(self, windows: Windows) -> None:
        self.files = Files()
        self.repeats = Repeats()
        self.waits = Waits(windows.wait_allowance)
        self._seen = SeenLines()
        self._changes = 0
        self.turns_since_change = 0
        self._actions: deque[str] = deque(maxlen=COMPARED_ACTIONS)
        self._size = windows.progress_window
        self._past: deque[tuple[int, ...]] = deque()
        self._past_sums: tuple[int, ...] = astuple(Tally())
        self._now = Tally()
        self._counted = False  # whether the turn in progress is in the window yet

    def begin_turn(self) -> None:
        self._counted = False
        self.turns_since_change += 1

    def only_talked(self) -> None:
        """The turn made no call, and yet the run goes on."""
        self._turn("")

    def add(self, action: Action, result: Result, text: bytes) -> None:
        """`text` is the output as it is compared."""
        from_editor = action.kind in ("read", "edit")
        failed = result.status in ("failed", "refused") or (
            result.status == "unknown" and not from_editor and bool(_ERROR.search(text[-300:]))
        )
        called_before = self.repeats.called_before(action)
        times = self.repeats.count(action, crc32(text), failed=failed, changes=self._changes)
        new_lines, lines = self._seen.add(text, numbered=from_editor)
        first_change = self._note_files(action, result, again=times > 1)

        # An editor's echo of what the agent wrote tells it nothing, and a format without results
        # leaves only the call to judge by.
        unrecorded = result.status == "unknown" and not lines and not called_before
        learned = action.kind != "edit" and times == 1 and (2 * new_lines > lines or unrecorded)
        new = first_change or learned
        if self.waits.excuses(action, called_before=called_before, new=new):
            return

        turn = self._turn(action.name)
        turn.idle_turns &= not new
        turn.looping_turns = turn.idle_turns & (turn.looping_turns | (times >= LOOP_FROM))
        turn.repeated_calls += called_before
        turn.repeated_results += times > 1
        turn.repeated_failures += times > 1 and failed
        turn.lines += lines
        turn.new_lines += new_lines

    def totals(self) -> Tally:
        return Tally(*map(int.__add__, self._past_sums, astuple(self._now)))

    def _note_files(self, action: Action, result: Result, *, again: bool) -> bool:
        """Whether it changed a file that the run had not changed before."""
        # A command can write a file and then fail.
        failed = result.status == "failed" and action.kind != "shell"
        if not action.changes or failed or result.status == "refused":
            return False
        if not again:
            self._changes += 1
            self.turns_since_change = 0
        return self.files.change(action.changes)

    def _turn(self, name: str) -> Tally:
        """The turn in progress, which enters the window with its first result that is no poll."""
        if not self._counted:
            self._counted = True
            self._past.append(astuple(self._now))
            self._past_sums = tuple(map(int.__add__, self._past_sums, self._past[-1]))
            if len(self._past) >= self._size:
                self._past_sums = tuple(map(int.__sub__, self._past_sums, self._past.popleft()))
            self._now = Tally(working_turns=1, idle_turns=1, same_actions=self._actions.count(name))
            self._actions.append(name)
        return self._now
