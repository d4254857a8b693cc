"""turnwatch works beside a module of the user's that is also called `monitor`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import turnwatch
from turnwatch.hooks.settings import CLAUDE

THEIRS = "raise SystemExit('the wrong monitor was imported')\n"
RUN = '{"turnwatch": 1}\n{"type": "turn", "text": "Hello."}\n'


@pytest.fixture(params=["monitor.py", "monitor/__init__.py"])
def run(request, tmp_path):
    """Runs a command in a folder that holds the user's module."""
    (tmp_path / request.param).parent.mkdir(exist_ok=True)
    (tmp_path / request.param).write_text(THEIRS)

    def run(*command, **variables):
        options = {"cwd": tmp_path, "env": os.environ | variables, "input": "{}", "text": True}
        done = subprocess.run(command, capture_output=True, **options)
        assert done.returncode == 0, done.stderr
        assert "wrong monitor" not in done.stderr
        return done.stdout

    return run


def test_a_script_imports_the_client_and_the_adapter(run, tmp_path):
    (tmp_path / "runner.py").write_text(
        "import turnwatch\n"
        "from turnwatch.adapters.mini_swe import watched\n"
        "print(turnwatch.Task.__name__, watched.__name__)\n"
    )
    assert run(sys.executable, "runner.py").endswith("Task watched\n")


@pytest.mark.parametrize("variables", [{}, {"PYTHONPATH": "."}], ids=["cwd", "pythonpath"])
def test_the_command_and_its_workers_run(run, tmp_path, variables):
    for name in "ab":
        (tmp_path / f"{name}.jsonl").write_text(RUN.replace("1", f'1, "session": "{name}"', 1))
    replay = ["replay", "--json", "--jobs", "2", "a.jsonl", "b.jsonl"]
    assert len(run(sys.executable, "-m", "turnwatch", *replay, **variables).splitlines()) == 2


def test_an_installed_hook_runs(run):
    (hook,) = CLAUDE.entry("Stop", "http://127.0.0.1:1")["hooks"]
    run("sh", "-c", hook["command"].removesuffix(" || true"), PYTHONPATH=".")


def test_only_one_package_is_installed():
    (folder,) = turnwatch.__path__
    assert [path.name for path in Path(folder).parent.iterdir()] == ["turnwatch"]
