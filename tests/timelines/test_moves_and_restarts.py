"""A transcript that is copied, moved or unreadable, and a sidecar that starts with other options."""

import contextlib
import shutil
import sqlite3

import pytest

from tests.formats.writers import save
from tests.live import ENFORCE, eventually, policy_file
from tests.scenes import DATABASE, HookTask
from tests.transcripts import Claude, Own, Shell, append, healthy, looping


@pytest.mark.parametrize("writer", [Claude, Own])
def test_a_mirror_of_a_spared_run_is_spared(watch, agent, folder, tmp_path, writer):
    looper, write = agent(folder / "a.jsonl"), writer()
    policy = policy_file(tmp_path, "grace_seconds = 600")
    sidecar = watch(folder, "--pid", looper.pid, "--policy", policy, *ENFORCE)
    looper.write(write(*looping(20)))
    sidecar.has_read(20)
    sidecar.api(f"runs/{sidecar.runs()[0]['run']}/spare", {}).raise_for_status()
    append(shutil.copy(folder / "a.jsonl", folder / "mirror.jsonl"), write(*looping(2)))
    eventually(lambda: [run["turns"] for run in sidecar.runs()].count(22))
    assert [(run["phase"], run["deadline"]) for run in sidecar.runs()] == [("spared", None)] * 2


def test_a_dry_run_does_not_use_up_the_stop(watch, agent, folder, tmp_path):
    options, looper, write = ("--policy", policy_file(tmp_path)), agent(folder / "a.jsonl"), Own()
    dry = watch(folder, *options)
    looper.write(write(*looping(20)))
    dry.has_read(20)
    dry.stop()
    armed = watch(folder, *options, *ENFORCE)
    eventually(lambda: looper.write(write(*looping(1))) or not looper.alive)
    assert [entry["action"] for entry in armed.entries("decision", tier=3)] == ["dry-run", "stop"]


def test_each_refused_order_has_its_result(watch, folder):
    sidecar = watch(folder, *ENFORCE)
    append(folder / "a.jsonl", Own()(*healthy(3)))
    sidecar.has_read(3)
    for _ in range(2):
        assert sidecar.api(f"runs/{sidecar.runs()[0]['run']}/stop", {}).status_code == 409
    assert len(sidecar.entries("stop", result="withheld")) == 2


def test_an_order_that_waits_is_saved_without_secrets(watch, folder, state):
    sidecar, token = watch(folder, *ENFORCE), "ghp_" + "a1B2c3D4e5" * 3
    run = HookTask().send(sidecar, Own()(*healthy(3)))["run"]
    sidecar.api(f"runs/{run}/stop", {"by": f"ci {token}"}).raise_for_status()
    with contextlib.closing(sqlite3.connect(state / DATABASE)) as db:
        ((saved,),) = db.execute("SELECT summary FROM runs")
    assert b"ci [REDACTED]" in saved
    assert token.encode() not in saved


@pytest.mark.parametrize("before_the_restart", [1, 3, 6])
def test_a_second_attempt_while_the_sidecar_is_down_is_chained_as_a_run_of_its_own(
    watch, folder, before_the_restart
):
    def attempt(name, count):
        steps = [Shell("ls", 0, "ship.py"), *(Shell(f"cat {name}{n}", 0, "x") for n in range(5))]
        save("swe-agent", folder, steps[:count])
        return [step.command for step in steps[:count]]

    def commands(sidecar):
        return [entry["command"] for entry in sidecar.entries("command")]

    first, sidecar = attempt("a", 4), watch(folder)
    eventually(lambda: commands(sidecar) == first)
    sidecar.stop()
    begun, sidecar = attempt("b", before_the_restart), watch(folder)
    eventually(lambda: commands(sidecar) == first + begun)
    second = attempt("b", 6)
    eventually(lambda: commands(sidecar) == first + second)
    assert sorted(run["turns"] for run in sidecar.runs()) == [4, 6]
    assert sidecar.stop() == 0
    assert not sidecar.entries("tamper")
