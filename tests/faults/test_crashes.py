"""Recorded, then done: the sidecar may die at any moment."""

import os
import random
import signal
import sqlite3
import threading
import time
from collections import Counter
from contextlib import closing

import psutil
import pytest

from tests.chained import commands_in
from tests.live import ENFORCE, eventually, policy_file
from tests.transcripts import Claude, Own, Shell, append, looping
from turnwatch.ingest.crash_marker import KILLS_IN_A_ROW
from turnwatch.processes.system import Process
from turnwatch.store.store import Store

pytestmark = pytest.mark.faults

KILLS = int(os.environ.get("KILLS", "8"))


def is_frozen(agent):
    return agent.alive and psutil.Process(agent.pid).status() == psutil.STATUS_STOPPED


@pytest.mark.alone
def test_kill_9_at_random_moments_under_load(
    watch, agent, folder, tmp_path, receiver, turnwatch, state
):
    chance, over = random.Random(3), threading.Event()
    policy = policy_file(tmp_path, "kills_per_hour = 100000")
    options = (folder, "--policy", policy, *ENFORCE, "--webhook", receiver.url)
    steady, loopers = {}, {}

    def caught_up(sidecar):
        eventually(lambda: not any(map(is_frozen, list(loopers))))
        eventually(lambda: not any(looper.alive for looper in list(loopers)))
        eventually(lambda: sidecar.metric("backlog_bytes") == 0)

    def load():
        for step in range(10**9):
            for path, writer in list(steady.items()):
                append(path, writer(Shell(f"cat {step}", step % 3, f"line {step}")))
            for looper, writer in list(loopers.items()):
                looper.alive and looper.write(writer(*looping(1)))
            if over.wait(0.06):
                return

    writing = threading.Thread(target=load)
    writing.start()
    try:
        for number in range(KILLS):
            if number % 8 == 0:  # other agents take over, so that the work stays within reach
                steady.clear()
                steady.update(
                    {folder / f"{number}-{n}.jsonl": (Own, Claude)[n % 2]() for n in range(6)}
                )
            loopers[agent(folder / f"looper{number}.jsonl")] = Claude()
            sidecar = watch(*options, wait=number % 4 > 0)
            time.sleep(chance.uniform(0, 0.8))
            if number % 8 == 7:
                caught_up(sidecar)
            sidecar.close()
        sidecar = watch(*options)
        caught_up(sidecar)
    finally:
        over.set()
        writing.join()
    eventually(lambda: sidecar.metric("backlog_bytes") == 0)
    decided = [entry["key"] for entry in sidecar.entries("decision")]
    eventually(lambda: {body["id"] for body in receiver.bodies} >= set(decided))
    assert sidecar.stop() == 0

    assert turnwatch("ledger", "verify", "--state", state, "--transcripts").returncode == 0
    chained = sidecar.entries("command")
    for path in folder.iterdir():
        ours = [
            (entry["key"], entry["exit_code"]) for entry in chained if entry["path"] == str(path)
        ]
        assert ours == [(ran.key, ran.exit_code) for ran in commands_in(path)]
    acts = Counter((entry["run"], entry["tier"]) for entry in sidecar.entries("decision"))
    assert (len(acts), set(acts.values())) == (2 * KILLS, {1})


def test_what_a_dead_sidecar_froze_is_thawed(watch, agent, folder, state):
    frozen = agent()
    with Store(state) as store, store.transaction(), Process.hold(frozen.pid) as held:
        store.freezes.add("run", (os.getpid(), "an earlier start"), [(held.pid, held.started)])
    frozen.process.send_signal(signal.SIGSTOP)
    eventually(lambda: is_frozen(frozen))
    assert watch(folder).logged("thawed")
    assert not is_frozen(frozen)


DYING = """
import signal, turnwatch.{module} as module
original = module.{function}
def dying(*arguments):
    if {word!r} in repr(arguments):
        signal.raise_signal(signal.{death.name})
    return original(*arguments)
module.{function} = dying
"""
STEPS = (Shell("before"), Shell("poison"), Shell("after"))


def dying_in(tmp_path, place, death, word="poison"):
    """The environment of a sidecar that dies when a function is given this word."""
    module, _, function = place.rpartition(".")
    code = DYING.format(module=module, function=function, word=word, death=death)
    return {"PYTHONPATH": str(append(tmp_path / "site" / "sitecustomize.py", code).parent)}


def commands_of(sidecar):
    return [entry["command"] for entry in sidecar.entries("command")]


@pytest.mark.parametrize("place", ["core.commands.parse", "core.formats.decoder.parse"])
@pytest.mark.parametrize(
    ("death", "times"), [(signal.SIGABRT, 1), (signal.SIGKILL, KILLS_IN_A_ROW)]
)
def test_only_the_record_that_ended_the_sidecar_is_skipped_on_restart(
    watch, folder, tmp_path, place, death, times
):
    env = dying_in(tmp_path, place, death)
    path = append(folder / "a.jsonl", Own()(*STEPS))
    for _ in range(times):
        assert watch(folder, env=env, wait=False).process.wait(30) == -death

    sidecar = watch(folder, env=env)
    eventually(lambda: commands_of(sidecar) == ["before", "after"])
    assert sidecar.logged("ended the last sidecar")[0]["line"] == 4
    assert sidecar.metric("skipped_lines_total") == 1

    append(tmp_path / "next.jsonl", Claude()(*map(Shell, "1234"))).replace(path)
    eventually(lambda: commands_of(sidecar)[2:] == list("1234"))
    assert sidecar.metric("skipped_lines_total") == 1


def test_kills_outside_any_record_cost_no_record(watch, folder, tmp_path):
    env = dying_in(tmp_path, "transcripts.sources.detect", signal.SIGKILL, "a.jsonl")
    append(folder / "a.jsonl", Own()(*STEPS))
    for _ in range(KILLS_IN_A_ROW):
        assert watch(folder, env=env, wait=False).process.wait(30) == -signal.SIGKILL

    sidecar = watch(folder)
    eventually(lambda: commands_of(sidecar) == ["before", "poison", "after"])


def test_files_that_crash_the_sidecar_outside_any_record_harm_no_other(watch, folder, tmp_path):
    env = dying_in(tmp_path, "transcripts.sources.detect", signal.SIGABRT, "bad-file")
    for name in ("bad-file-1", "bad-file-2"):
        append(folder / f"{name}.jsonl", Claude()(Shell(name)))
        assert watch(folder, env=env, wait=False).process.wait(30) == -signal.SIGABRT

    append(folder / "good.jsonl", Own()(Shell("good")))
    sidecar = watch(folder, env=env)
    eventually(lambda: len(sidecar.logged("cannot read")) == 2 and commands_of(sidecar) == ["good"])


def test_a_transcript_that_an_earlier_release_gave_up_is_read_again(watch, folder, state):
    path = append(folder / "a.jsonl", Own()(*STEPS))
    with Store(state), closing(sqlite3.connect(state / "turnwatch.db")) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS fatal_lines (path, generation, line)")
        db.execute("INSERT INTO fatal_lines VALUES (?, 0, 0)", (bytes(path),))
    sidecar = watch(folder)
    eventually(lambda: commands_of(sidecar) == ["before", "poison", "after"])


SLOW_TO_LOAD = """
import os, signal, sys
class Slow:
    def find_spec(self, name, *_):
        if name == "genai_prices":
            os.kill(os.getpid(), signal.SIGKILL)
sys.meta_path.insert(0, Slow())
"""


def test_no_record_is_blamed_for_kills_while_the_prices_load(watch, folder, tmp_path):
    """Loading takes long enough for one kill after another to land in it."""
    env = {"PYTHONPATH": str(append(tmp_path / "site" / "sitecustomize.py", SLOW_TO_LOAD).parent)}
    append(folder / "a.jsonl", Claude()(Shell("first"), Shell("second")))
    for _ in range(KILLS_IN_A_ROW):
        assert watch(folder, env=env, wait=False).process.wait(30) == -signal.SIGKILL

    sidecar = watch(folder)
    eventually(lambda: sidecar.entries("command", command="second"))
    assert sidecar.entries("command", command="first")
