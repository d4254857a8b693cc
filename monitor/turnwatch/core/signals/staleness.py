"""Finds the stale turns, in which nothing new was read, written or learned."""

import re
from collections import deque
from typing import Generic, Literal, TypeVar
from zlib import crc32

from turnwatch.core.events import Call, Result
from turnwatch.core.signals.aims import CallAim, aim_of, names_in
from turnwatch.core.signals.novelty import SeenLines, mask
from turnwatch.core.signals.reading import STALE_WINDOW

REMEMBERED = 512  # how many calls, results and edits are kept, of each
MAX_JOBS = 16
TALKS_IN_A_ROW = 2  # a malformed call or two is ordinary work
PATIENT_SECONDS = 5  # a shorter sleep is no sign that something is awaited
SHORT_REPORT = 2000  # bytes

# A turn that is neither stale nor progress is left out of the window.
TurnVerdict = Literal["progress", "stale", None]

_SURELY = rb"pending|queued|in[ _-]progress|still running"
_PERHAPS = (
    rb"running|waiting|provisioning|deploying|building|processing|initiali[sz]ing|starting|updating"
    rb"|(?:container)?creating|not ready"
)
# Neither "0 pending" nor a pod's "1/1 running" is waited for.
_PENDING = re.compile(rb"(?<![a-z])(?<!\b0 )(?<!1/1 )(?:(%b)|%b)(?![a-z])" % (_SURELY, _PERHAPS))
_PENDING_MARKS = re.compile(rb"^\* |\s(?:PD|R|CG|qw)(?:\s+[\d#]|$)", re.M)  # gh, Slurm, Grid Engine
_TEST_REPORT = re.compile(
    rb"[1-9]\d{0,9} (?:tests? )?(?:pass|fail)(?:ed|ing)|^ok\s+\S+\s|test result:", re.M
)
# Besides times and ids, these parts differ each time that the same failure occurs.
_RANDOM_PARTS = re.compile(
    rb"(?i:seed|request[ _-]?id|trace[ _-]?id)\W{1,3}[\w-]+|:[3-6]\d{4}\b|T\d\d_\d\d_[\d_]+Z"
    rb"|\[gw\d+\] (?:\[ *\d+%\])?"
)

T = TypeVar("T")


class Staleness:
    """Counts stale turns. It outlasts a run, so that a loop across prompts is noticed."""

    def __init__(self, wait_allowance: int) -> None:
        self.empty_polls = 0  # since the last progress
        self._allowance = wait_allowance
        self._window: deque[bool] = deque(maxlen=STALE_WINDOW)  # whether each turn was stale
        self._in_window = False  # whether the current turn is in the window yet
        self._calls: dict[str, tuple[Call, CallAim]] = {}
        self._jobs = _Jobs()
        self._changes = self._talks = 0
        self._edits: _Recent[bool] = _Recent()  # whether each was made
        self._edited: _Recent[bool] = _Recent()  # files
        self._answers: _Recent[int] = _Recent()  # a call with its result; `_changes` at the time
        self._results: _Recent[bool] = _Recent()
        self._targets: _Recent[bool] = _Recent(8 * REMEMBERED)
        self._prompts: _Recent[bool] = _Recent()
        self._lines = SeenLines()

    @property
    def stale_turns(self) -> int:
        return sum(self._window)

    @property
    def overdue_polls(self) -> int:
        return self.empty_polls if self.empty_polls > self._allowance else 0

    def prompted(self, text: str) -> None:
        """Start afresh if this request differs from all earlier ones."""
        self.begin_turn()
        request = mask(text[:10_000].encode(errors="replace")).translate(None, b"0123456789# \n")
        if not self._prompts.swap(crc32(request), True):
            self._changes += 1
            self._window.clear()
            self.empty_polls = 0

    def begin_turn(self) -> None:
        self._in_window = False

    def only_talked(self) -> None:
        """Count a turn that made no call, although the run went on."""
        self._talks += 1
        self._count("stale" if self._talks > TALKS_IN_A_ROW else None)

    def called(self, call: Call) -> None:
        self._talks = 0
        self._calls[call.id] = call, aim_of(call)
        if len(self._calls) > REMEMBERED:
            del self._calls[next(iter(self._calls))]

    def answered(self, result: Result, text: bytes) -> None:
        """Judge a call by its result. `text` is the output with its times and ids masked."""
        call, aim = self._calls.pop(result.call, (None, None))
        self._jobs.note(aim, result)
        if call is None or aim is None:  # a job has ended
            self._count("progress" if self._is_new_result(result, text) else None)
            return
        text = _comparable(aim, result, text)
        if aim.edits:
            verdict = self._judge_edit(call, aim, result, text)
        else:
            verdict = self._judge_look(call, aim, result, text)
            # Any program may have changed what the next check is about.
            self._changes += verdict == "progress" and not aim.only_looks
            if self._jobs.is_poll(call, aim, result, text) and verdict != "progress":
                self.empty_polls += 1
                verdict = "stale" if self.overdue_polls else None
        self._count(verdict)

    def _judge_edit(self, call: Call, aim: CallAim, result: Result, text: bytes) -> TurnVerdict:
        # A command can write a file and then fail.
        made = result.status != "refused" and (result.status != "failed" or call.kind == "shell")
        before = self._edits.swap(aim.key, made or bool(self._edits.get(aim.key)))
        if not made:
            is_new = self._is_new_result(result, text)
            return "stale" if before is not None and not (is_new or aim.hides_content) else None
        reverts = aim.undoing is not None and self._edits.get(aim.undoing)
        is_first = [path for path in aim.targets if not self._edited.swap(path, True)]
        if aim.hides_content or is_first or not (before or reverts or aim.only_whitespace):
            self._changes += 1
            self._is_new_result(result, text)
            return "progress"
        # The same command may write, and then run something that now says otherwise.
        return "progress" if call.kind == "shell" and self._is_new_result(result, text) else "stale"

    def _judge_look(self, call: Call, aim: CallAim, result: Result, text: bytes) -> TurnVerdict:
        seen_at = self._answers.swap(crc32(text, aim.key) ^ (result.exit_code or 0), self._changes)
        named = aim.targets | aim.settings | aim.captures
        new = {key for key in named if not self._targets.swap(key, True)}
        new_lines, lines = self._lines.add(text, numbered=call.kind == "read")
        is_new_result = self._is_new_result(result, text)
        if seen_at is not None:
            # To see whether a change has made a difference is no repeat.
            return "stale" if seen_at == self._changes else None
        if call.kind == "inert":
            return None
        if is_new_result and (new_lines or not lines or call.kind != "read"):
            return "progress"
        if lines and result.status == "failed":
            new &= aim.addresses  # the same failure does not depend on what else was named
        elif _TEST_REPORT.search(text):
            new &= aim.targets  # another number for a runner's option is rewording
        if new - aim.captures:
            return "progress"
        return "stale" if self._answers.swap(crc32(text), self._changes) == self._changes else None

    def _is_new_result(self, result: Result, text: bytes) -> bool:
        return not self._results.swap(crc32(text, result.status == "failed"), True)

    def _count(self, verdict: TurnVerdict) -> None:
        if verdict == "progress":
            self.empty_polls = 0
        if verdict and not self._in_window:
            self._in_window = True
            self._window.append(verdict == "stale")
        elif verdict == "progress":
            self._window[-1] = False


class _Recent(dict[int, T], Generic[T]):
    def __init__(self, size: int = REMEMBERED) -> None:
        super().__init__()
        self._size = size

    def swap(self, key: int, value: T) -> T | None:
        """Store the value, and return the one that the key held before, if any."""
        before = self.pop(key, None)
        self[key] = value
        if len(self) > self._size:
            del self[next(iter(self))]
        return before


class _Jobs:
    """Tracks what the agent has left running, and so may be waiting for."""

    def __init__(self) -> None:
        self._names: dict[str, frozenset[str]] = {}  # by the call that started each
        self._slept = 0.0

    def note(self, aim: CallAim | None, result: Result) -> None:
        if result.status == "running" or (aim and aim.detaches):
            named = names_in(result.output) | names_in(aim.text if aim else "")
            self._names[result.call] = self._names.pop(result.call, frozenset()) | named
            if len(self._names) > MAX_JOBS:
                del self._names[next(iter(self._names))]
        else:
            self._names.pop(result.call, None)

    def is_poll(self, call: Call, aim: CallAim, result: Result, text: bytes) -> bool:
        slept, only_sleeps = self._slept + aim.sleeps, aim.sleeps and not aim.targets
        self._slept = aim.sleeps if only_sleeps else 0
        if call.kind == "wait" or only_sleeps:
            return True
        if aim.only_looks and self._names:
            named = names_in(aim.text)
            about_a_job = any(not names.isdisjoint(named) for names in self._names.values())
            if about_a_job or aim.looks_at_processes or slept:
                return True
        if (aim.only_looks or aim.asks_for_status) and slept >= PATIENT_SECONDS:
            return True
        return call.kind != "read" and _shows_pending(
            aim, result, text, patient=slept >= PATIENT_SECONDS
        )


def _shows_pending(aim: CallAim, result: Result, text: bytes, *, patient: bool) -> bool:
    is_short = len(text) <= SHORT_REPORT and text.count(b"\n") <= 10
    if not (aim.asks_for_status or (is_short and result.status != "failed")):
        return False
    said = b" ".join(text.lower().split())
    found = [each for each in _PENDING.finditer(said) if each[0] not in aim.words]
    if not (found or aim.asks_for_status):
        return False
    is_sure = any(each[1] for each in found)
    if _TEST_REPORT.search(text):
        return is_sure and aim.asks_for_status
    if aim.asks_for_status:
        return bool(found or _PENDING_MARKS.search(text))
    return is_sure or (bool(found) and (aim.only_looks or patient))


def _comparable(aim: CallAim, result: Result, text: bytes) -> bytes:
    """Remove the agent's own echoed words, and the random parts of a failure, from output."""
    if aim.echoes:
        own = {mask(line) for line in aim.echoes}
        text = b"\n".join(line for line in text.split(b"\n") if line not in own)
    if result.status == "failed":
        text = b"\n".join(sorted(_RANDOM_PARTS.sub(b"#", text).split(b"\n")))
    return text
