"""Measures whether the latest turns got anywhere, from edits, repeats and new output."""

import re
from collections import deque
from collections.abc import Sequence
from zlib import crc32

from msgspec import Struct
from msgspec.structs import astuple

from turnwatch.core.events import Result
from turnwatch.core.signals.actions import MAX_TEXT, Action
from turnwatch.core.signals.novelty import SeenLines
from turnwatch.core.signals.reading import Windows
from turnwatch.core.text import digest, one_line, shortened

REMEMBERED_FILES = 256
MAX_JOBS = 16
REMEMBERED_CALLS = 64
LONGEST_CYCLE = 6
LOOP_FROM = 3  # a second try is ordinary work
COMPARED_ACTIONS = 9

# This detects a failure in formats that record no status.
_ERROR = re.compile(rb"Error\b|Exception\b|\berror\b|FAILED|not found|No such file")


class Tally(Struct, gc=False):
    """Holds one turn's figures, or their sums over the window. `Reading` explains each."""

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
    """Tallies idle, looping and repeated work over the progress window."""

    def __init__(self, windows: Windows) -> None:
        self.files = ChangedFiles()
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
        """Count a turn that made no call, although the run went on."""
        self._turn("")

    def add(self, action: Action, result: Result, text: bytes) -> None:
        """Count a call and its result. `text` is the output in the form that is compared."""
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
        """Record the files that a call changed, and return whether one of them is new."""
        # A command can write a file and then fail.
        failed = result.status == "failed" and action.kind != "shell"
        if not action.changes or failed or result.status == "refused":
            return False
        if not again:
            self._changes += 1
            self.turns_since_change = 0
        return self.files.change(action.changes)

    def _turn(self, name: str) -> Tally:
        """Return the current turn's tally. A result that is no poll adds it to the window."""
        if not self._counted:
            self._counted = True
            self._past.append(astuple(self._now))
            self._past_sums = tuple(map(int.__add__, self._past_sums, self._past[-1]))
            if len(self._past) >= self._size:
                self._past_sums = tuple(map(int.__sub__, self._past_sums, self._past.popleft()))
            self._now = Tally(working_turns=1, idle_turns=1, same_actions=self._actions.count(name))
            self._actions.append(name)
        return self._now


class ChangedFiles:
    """Remembers which files a run has changed."""

    def __init__(self) -> None:
        self._changed: dict[str, None] = {}  # by digest, the least recently changed first

    @property
    def has_patch(self) -> bool:
        return bool(self._changed)

    def change(self, paths: Sequence[str]) -> bool:
        """Record these paths, and return whether one of them had not been changed before."""
        first = False
        for key in map(digest, paths):
            first |= key not in self._changed
            self._changed.pop(key, None)
            self._changed[key] = None
        while len(self._changed) > REMEMBERED_FILES:
            del self._changed[next(iter(self._changed))]
        return first


class Waits:
    """Recognises polls of a running job, and excuses a limited number that show nothing new."""

    def __init__(self, allowance: int) -> None:
        self._allowance = allowance
        self._jobs: list[str] = []  # calls that are still running
        self._slept = False
        self.waiting = False
        self.empty_polls = 0  # since anything new was last seen

    def note_job(self, result: Result) -> None:
        if result.call in self._jobs:
            self._jobs.remove(result.call)
        if result.status == "running":
            self._jobs = [*self._jobs[1 - MAX_JOBS :], result.call]

    def excuses(self, action: Action, *, called_before: bool, new: bool) -> bool:
        """Whether this call is a poll within the allowance, and so no sign of being stuck."""
        looks_at_job = self._slept or (called_before and bool(self._jobs))
        self.waiting = action.waits or (looks_at_job and not action.changes)
        self._slept = action.waits
        self.empty_polls = 0 if new else self.empty_polls + self.waiting
        return self.waiting and self.empty_polls <= self._allowance


class SeenResult(Struct, gc=False):
    """Counts how often one call has given one result."""

    failed: bool
    changes: int  # how many real changes the run had made when it was last seen
    times: int = 0
    text: str = ""  # its beginning, once it is repeated: cutting it safely is slow


class Repeats:
    """Finds calls that were made before: alone, with the same result, or in short cycles."""

    def __init__(self) -> None:
        self._calls: deque[int] = deque(maxlen=REMEMBERED_CALLS)
        self._pairs: dict[int, SeenResult] = {}  # the least recently seen first
        self._order: deque[SeenResult] = deque(maxlen=LONGEST_CYCLE)
        self._matches = [0] * LONGEST_CYCLE  # [n]: pairs in a row equal to the one n + 1 before

    def called_before(self, action: Action) -> bool:
        before = action.key in self._calls
        self._calls.append(action.key)
        return before

    def count(self, action: Action, digest: int, *, failed: bool, changes: int) -> int:
        """Record a result, and return how often this call has now given it."""
        key = action.key << 32 | digest
        if seen := self._pairs.pop(key, None):
            seen.text = seen.text or shortened(action.text, MAX_TEXT)
        else:
            seen = SeenResult(failed, changes)
        if seen.changes != changes and not failed and not action.changes:
            seen.times = 0  # a check that still succeeds after a change has told it something
        seen.times += 1
        seen.changes = changes
        self._pairs[key] = seen
        if len(self._pairs) > REMEMBERED_CALLS:
            del self._pairs[next(iter(self._pairs))]
        for back, earlier in enumerate(self._order):
            self._matches[back] = self._matches[back] + 1 if earlier is seen else 0
        self._order.appendleft(seen)
        return seen.times

    def cycle(self) -> tuple[int, int]:
        """Return the length and the rounds of the shortest cycle that the run is in, or zeros."""
        for length, matches in enumerate(self._matches, 1):
            if matches >= length:
                return length, matches // length + 1
        return 0, 0

    def describe(self) -> str:
        length, rounds = self.cycle()
        if length > 1 and rounds >= LOOP_FROM:
            steps = reversed(list(self._order)[:length])
            calls = ", ".join(f"`{one_line(step.text, 60)}`" for step in steps)
            return f"the same {length} calls gave the same results {rounds} times in a row: {calls}"
        worst = max(self._order, key=lambda seen: seen.times, default=None)
        if worst is None or worst.times < LOOP_FROM:
            return ""
        outcome = "failed in the same way" if worst.failed else "gave the same result"
        return f"`{one_line(worst.text, 120)}` {outcome} {worst.times} times"
