"""Prepares the interpreter for a process that runs for months and must never pause for long."""

import ctypes
import gc
import sys
from contextlib import suppress

from turnwatch.core.events import Call, Origin, Prompt, Prose, Result, Turn, Usage
from turnwatch.core.pipeline import Pipeline

_M_ARENA_MAX = -8  # glibc's malloc.h defines it.


def tune_interpreter() -> None:
    # After each system call, a thread waits this long for one that reads a backlog. Python's
    # 5 ms would stretch a stop to seconds.
    sys.setswitchinterval(0.0002)
    # A collection halts every thread, so the young ones are kept small, and the full ones rare.
    gc.set_threshold(2000, 4, 200)
    # glibc would give each thread a heap of its own, and keep the most that each has ever held.
    with suppress(AttributeError, OSError):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def warm_up() -> None:
    """Load what the core loads at its first use, before any transcript is read.

    Otherwise the first record of every start would be slow, and be blamed for kills during it.
    """
    pipeline, at = Pipeline("", "turnwatch"), Origin(1)
    for event in (
        Prompt(at, "Make the tests pass."),
        Turn(at),
        Usage(at, 1, 1, model="claude"),
        Call(at, "1", "shell", "shell", {}, "cd src && pytest | tail"),
        Result(at, "1", "ok", "1 passed in 0.1s", 0),
        Prose(at, "All tests pass."),
    ):
        pipeline.feed(event)
