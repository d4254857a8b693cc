"""Plays a scripted agent, which really runs its commands and writes a transcript in our format."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

PAUSE_SECONDS = 0.3
MAX_TURNS = 150  # so that it ends even if nothing stops it

TEST = """\
if grep -q 'round' price.txt; then echo '3 passed in 0.01s'
else echo 'FAILED test_price: got 9.99, expected 10.00'; echo '1 failed, 2 passed in 0.01s'; exit 1
fi
"""

Step = tuple[str, str | None]  # what it says, and what it runs


def finisher() -> Iterator[Step]:
    yield "I'll look around first.", "ls"
    yield "Let me run the tests.", "sh test.sh"
    yield "One fails. The price may be cut off.", "cat price.txt"
    yield "It is. I'll round it.", "echo 'price = round(total, 2)' > price.txt"
    yield "Now the tests again.", "sh test.sh"
    yield "I fixed the rounding, and all 3 tests pass.", None


def wanderer() -> Iterator[Step]:
    yield "I'll look around first.", "ls"
    excuses = ("Let me try that again.", "Perhaps it was a fluke.", "Once more, to be sure.")
    for _, excuse in zip(range(MAX_TURNS), cycle(excuses)):
        yield excuse, "sh test.sh"


def work(role: str, transcript: Path) -> None:
    Path("test.sh").write_text(TEST)
    Path("price.txt").write_text("price = floor(total, 2)\n")
    # Holding the transcript open is what ties this process to its run.
    with transcript.open("a", buffering=1) as file:

        def write(**record: object) -> None:
            print(json.dumps(record | {"time": time.time()}), file=file)

        write(turnwatch=1, session=role, cwd=str(Path.cwd()), model="scripted", interactive=False)
        write(type="prompt", text="Fix the failing price test.")
        for text, command in {"finisher": finisher, "wanderer": wanderer}[role]():
            time.sleep(PAUSE_SECONDS)
            calls = []
            if command:
                done = subprocess.run(command, shell=True, capture_output=True, text=True)
                calls = [{"command": command, "output": done.stdout, "exit_code": done.returncode}]
            write(type="turn", text=text, calls=calls)
        write(type="end", reason="finished")


if __name__ == "__main__":
    work(sys.argv[1], Path(sys.argv[2]))
