"""One thing that is stuck or slow holds up no other. bench/stalls.py has the timings."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from tests import needs
from tests.live import ENFORCE, eventually, policy_file
from tests.scenes import (
    DATABASE,
    HookTask,
    UnreadPipe,
    large_step,
    posted,
    running,
    stops_a_loop,
    suspend_in_a_commit,
    suspended,
    watching_unheard,
)
from tests.transcripts import Own, Shell, append, looping

HUNG_SECONDS = 15  # no measure of speed: only so that a hang ends before SQLite's own wait does


@pytest.fixture
def enforcing(folder, tmp_path):
    return folder, "--policy", policy_file(tmp_path), *ENFORCE


def keeps_answering(url):
    """Asked over some time, since the sidecar may not have met the obstacle yet."""
    for _ in range(10):
        time.sleep(0.2)
        assert httpx.get(f"{url}/healthz", timeout=HUNG_SECONDS).status_code in (200, 503)
        assert "turnwatch_turns_total" in httpx.get(f"{url}/metrics", timeout=HUNG_SECONDS).text


def test_a_run_that_is_suspended_in_a_commit_holds_up_no_watch(
    watch, agent, enforcing, folder, tmp_path, state
):
    if not Path("/proc/locks").exists():
        needs.unmet("only Linux shows who holds a lock")
    sidecar, looper, path = watch(*enforcing), agent(folder / "a.jsonl"), tmp_path / "own.jsonl"
    with running(state, path) as run:
        run.stdout.readline()
        suspend_in_a_commit(run, state, path)
        looper.write(Own()(*looping(20)))
        keeps_answering(sidecar.url)
        eventually(lambda: not looper.alive)
        eventually(lambda: sidecar.entries("stop", result="stopped"))
        assert sidecar.http.get("/healthz").status_code == 200
        assert suspended(run)


def test_while_the_database_is_locked_it_answers_and_the_stop_waits(
    watch, agent, enforcing, folder, state
):
    sidecar, looper = watch(*enforcing), agent(folder / "a.jsonl")
    with closing(sqlite3.connect(state / DATABASE, timeout=30, isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        looper.write(Own()(*looping(20)))
        keeps_answering(sidecar.url)
        assert looper.alive
    eventually(lambda: not looper.alive)
    assert len(sidecar.entries("decision", tier=3)) == 1
    assert len(sidecar.entries("command")) == 20


@pytest.mark.parametrize("from_the_start", [False, True], ids=["filling up", "full from the start"])
def test_a_standard_error_that_nobody_reads_holds_up_nothing(
    agent, enforcing, folder, tmp_path, state, from_the_start
):
    with closing(UnreadPipe(tmp_path / "errors")) as pipe:
        if from_the_start:
            pipe.fill()
        with watching_unheard(state, pipe, *enforcing) as url:
            pipe.fill()
            looper = agent(folder / "a.jsonl")
            looper.write(Own()(*looping(20)))
            keeps_answering(url)
            eventually(lambda: not looper.alive)
            stops_a_loop(folder / "later.jsonl")


# The reading of a large command begins, and lasts until the test lets it end.
SLOW = """
import pathlib, time, turnwatch.core.commands as commands
parse, here = commands.parse, pathlib.Path(__file__).parent
def slowly(text):
    while len(text) > 10**6 and not (here / "may end").exists():
        (here / "has begun").touch()
        time.sleep(0.02)
    return parse(text)
commands.parse = slowly
"""


@pytest.fixture
def site(tmp_path):
    return append(tmp_path / "site" / "sitecustomize.py", SLOW).parent


def is_overtaken(sidecar, folder, site):
    """Whether a command that is written now is chained before the large one that came first."""
    eventually((site / "has begun").exists)
    append(folder / "small.jsonl", Own()(Shell("ls")))
    eventually(lambda: sidecar.entries("command"))
    (site / "may end").touch()
    eventually(lambda: sidecar.metric("commands_total", status="ok") == 2, 120)
    return [entry["command"].split()[0] for entry in sidecar.entries("command")] == ["ls", "cat"]


def test_a_large_heredoc_holds_up_no_other_run(watch, folder, site):
    sidecar = watch(folder, env={"PYTHONPATH": str(site)})
    append(folder / "large.jsonl", Own()(large_step()))
    assert is_overtaken(sidecar, folder, site)


def test_a_large_request_holds_up_no_other_run(watch, folder, site):
    sidecar = watch(folder, env={"PYTHONPATH": str(site)})
    with posted(sidecar.url, HookTask().body(Own()(large_step(2_000_000)))) as connection:
        assert is_overtaken(sidecar, folder, site)
        assert connection.getresponse().status == 200
