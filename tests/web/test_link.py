"""A token is shown on a terminal, and in no log that is kept."""

import os
import pty
import re
import subprocess

import httpx
import pytest

from tests.live import TURNWATCH, Server

LISTEN = ["--listen", "127.0.0.1:0"]


def test_the_log_of_watch_names_the_command_that_prints_the_link(watch, turnwatch, folder, state):
    sidecar = watch(folder)
    assert sidecar.token not in str(sidecar.logs)
    assert sidecar.logged("ready")[0]["token_from"] == f"turnwatch link --state {state}"
    link = turnwatch("link", "--state", state).stdout.strip()
    assert httpx.get(link).status_code == 200
    sidecar.stop()
    after = turnwatch("link", "--state", state)
    assert (after.returncode != 0, "no sidecar is running" in after.stderr) == (True, True)


def test_the_log_of_run_holds_no_token(turnwatch, state):
    done = turnwatch("run", "--state", state, "--", *TURNWATCH, "link", "--state", state)
    token = done.stdout.partition("?token=")[2].strip()
    assert token
    assert (token in done.stderr, "turnwatch link" in done.stderr) == (False, True)


def test_the_log_of_a_collector_names_the_files_that_hold_its_tokens(tmp_path):
    collector = Server("collect", "--database", f"sqlite:///{tmp_path / 'fleet.db'}")
    collector.close()
    files, logs = list(tmp_path.glob("*-token")), str(collector.logs)
    assert [(str(file) in logs, file.read_text() in logs) for file in files] == [(True, False)] * 2


@pytest.mark.parametrize(("ci", "is_shown"), [("", True), ("true", False)])
@pytest.mark.parametrize("command", ["watch", "collect"])
def test_a_terminal_gets_the_token_unless_it_is_that_of_a_ci_job(command, ci, is_shown):
    ours, theirs = pty.openpty()
    env = os.environ | {"CI": ci}
    with subprocess.Popen([*TURNWATCH, command, *LISTEN], stderr=theirs, env=env) as process:
        os.close(theirs)
        with open(ours) as screen:
            try:
                ready = next(line for line in screen if "http://" in line)
            finally:
                process.kill()
    assert bool(re.search(r"\?token=[\w-]{20}", ready)) == is_shown
