"""Runs the real commands for the demos, apart from the user's own settings and state."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from turnwatch.processes.environment import PREFIX

TURNWATCH = (sys.executable, "-P", "-m", "turnwatch")


def environment(folder: Path) -> dict[str, str]:
    foreign = (PREFIX, "GIT_", "XDG_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    return kept | {
        "TURNWATCH_STATE": str(folder / "state"),
        "GIT_CEILING_DIRECTORIES": str(folder.parent),
        "no_proxy": "127.0.0.1",
    }


def turnwatch(folder: Path, *arguments: str) -> int:
    say(f"\n$ turnwatch {shlex.join(arguments)}")
    command, env = [*TURNWATCH, *arguments], environment(folder)
    code = subprocess.run(command, cwd=folder, env=env, stdin=subprocess.DEVNULL).returncode
    say(f"[exit {code}]\n")
    return code


def say(text: str) -> None:
    print(text, flush=True)
