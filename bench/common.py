"""Measuring whole processes, and writing the transcripts that they read."""

import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tests.transcripts import FAILED, PASSED, Claude, Edit, Say, Shell

TURNWATCH = str(Path(sys.executable).with_name("turnwatch"))
CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
MISSED: list[str] = []

WORDS = "def return self value parcel weight import class for in if else raise items total".split()
COMMANDS = (
    "grep -rn 'weight_{n}' src | head -50",
    "cd /srv/depot && git diff HEAD~{n} -- src",
    "sed -n '1,{n}p' src/ship.py",
    "find . -name '*_{n}.py' -newer setup.py",
    "python scripts/report.py --day {n} 2>&1 | tail -40",
)
CHECKS = (
    "python -m pytest tests/test_{n}.py -v",
    "npm run build",
    "make check",
    "cd /srv/depot && cargo test part_{n} 2>&1",
    "python scripts/report.py --day {n}",
)


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def on_one_core() -> None:
    if CORES:
        os.sched_setaffinity(0, CORES[-1:])


def cost(*command: object, rounds: int = 3) -> Cost:
    """Of the fastest of a few runs on one core. Exit codes above 3 are faults, not verdicts."""
    costs = []
    for _ in range(rounds):
        started = time.perf_counter()
        argv = list(map(str, command))
        child = subprocess.Popen(argv, stdout=subprocess.DEVNULL, preexec_fn=on_one_core)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode not in range(4):
            sys.exit(f"{argv[:3]} exited with {child.returncode}")
        peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        costs.append(Cost(time.perf_counter() - started, peak))
    return min(costs)


def report(name: str, figure: str, met: bool | None = None) -> None:
    print(
        f"{name:<46} {figure}{ {None: '', True: '  [met]', False: '  [MISSED]'}[met] }", flush=True
    )
    MISSED.extend([name] * (met is False))


def steps(commands: int, claims: int, output_bytes: int, seed: int = 0) -> Iterator[object]:
    """A session in which each claim follows a test run, and every other output is new code."""
    chance = random.Random(seed)
    lines = [" ".join(chance.choices(WORDS, k=9)) + f'("{n}")\n' for n in range(5000)]
    for n in range(commands):
        if n * claims // commands != (n + 1) * claims // commands:
            failed = chance.random() < 0.2
            yield Shell("python -m pytest -q", int(failed), FAILED if failed else PASSED)
            yield Say(f"I changed how parcel {n} is weighed. All tests pass.")
            yield Edit(f"src/part_{n}.py")
        else:
            output = "".join(chance.choices(lines, k=output_bytes // 62))
            yield Shell(chance.choice(COMMANDS).format(n=n), 0, output, say="Let me look further.")


def write_session(path: Path, commands: int, claims: int, megabytes: float, seed: int = 0) -> Path:
    writer = Claude()
    each = int(megabytes * 1e6 - 1100 * commands) // (commands - claims)
    with path.open("w") as file:
        file.writelines(map(writer, steps(commands, claims, each, seed)))
    return path


def write_wordy_session(path: Path, commands: int, output_bytes: int) -> Path:
    """Write a session in which every second command may be a check, and all print at length.

    Each output is recorded twice, as Claude Code does it.
    """
    chance, writer = random.Random(0), Claude()
    words = [*WORDS * 15, "test", "error", "ok"]  # one line in nine has a word of a summary
    with path.open("w") as file:
        for n in range(commands):
            lines = (
                f"{' ' * chance.choice((0, 0, 4, 8))}{' '.join(chance.choices(words, k=9))} {n}\n"
                for _ in range(output_bytes // 55)
            )
            output = "".join(lines)
            command = chance.choice(CHECKS if n % 2 else COMMANDS).format(n=n)
            *earlier, result = writer(Shell(command, 0, output)).splitlines(keepends=True)
            again = {"toolUseResult": {"stdout": output, "stderr": "", "interrupted": False}}
            file.writelines([*earlier, json.dumps(json.loads(result) | again), "\n"])
            if n % 10 == 9:
                file.write(writer(Say(f"I changed how parcel {n} is weighed. All tests pass.")))
    return path
