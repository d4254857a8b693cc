"""Programs that some tests need. CI installs them, and sets NO_SKIPS so that none is missed."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

AGENTS = Path(__file__).parents[1] / ".venv" / "agents"


def unmet(reason):
    if os.environ.get("NO_SKIPS"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(name):
    beside_python = shutil.which(name, path=sysconfig.get_path("scripts"))
    return beside_python or shutil.which(name) or unmet(f"{name} is not installed")


def agent(name):
    """The project's own copy of a coding agent, never one that the machine has."""
    path = AGENTS / "node_modules" / ".bin" / name
    return path if path.exists() else unmet(f"{name} is not installed: run `make agents`")


def root():
    if os.geteuid() != 0:
        unmet("only root can act as other users")


def succeeds(name, *arguments, **options):
    """Run one of these programs, and give what it printed."""
    command = [program(name), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
