"""Each fault gets a clear message or metric, and the other runs stay watched."""

import os
import resource
import subprocess
import time
from contextlib import contextmanager

import pytest

from tests import needs
from tests.live import ENFORCE, eventually, policy_file
from tests.transcripts import Own, append, healthy, looping

pytestmark = pytest.mark.faults


def still_watches(sidecar, folder):
    before = sidecar.metric("active_runs", phase="watching")
    append(folder / "other.jsonl", Own()(*healthy(3)))
    eventually(lambda: sidecar.metric("active_runs", phase="watching") > before)


@contextmanager
def limited(sidecar, what, limit):
    if not hasattr(resource, "prlimit"):
        needs.unmet("only Linux can limit a running process")
    before = resource.prlimit(sidecar.process.pid, what)
    resource.prlimit(sidecar.process.pid, what, (limit, before[1]))
    yield
    resource.prlimit(sidecar.process.pid, what, before)


def test_with_a_full_disk_nothing_is_done_and_nothing_is_lost(watch, agent, folder, tmp_path):
    sidecar, looper = (
        watch(folder, "--policy", policy_file(tmp_path), *ENFORCE),
        agent(folder / "a.jsonl"),
    )
    with limited(sidecar, resource.RLIMIT_FSIZE, 1):
        looper.write(Own()(*looping(20)))
        assert "full" in eventually(lambda: sidecar.logged("cannot record"))[0]["cause"]
        eventually(lambda: sidecar.metric("errors_total", kind="store") >= 2)
        still_watches(sidecar, folder)
        assert looper.alive
    eventually(lambda: not looper.alive)
    assert len(sidecar.entries("command", command="pytest -q")) == 20


def test_without_descriptors_it_waits_and_catches_up(watch, folder):
    sidecar, writer = watch(folder), Own()
    append(folder / "a.jsonl", writer(*healthy(1)))
    sidecar.has_read(1)
    with limited(sidecar, resource.RLIMIT_NOFILE, 3):
        append(folder / "a.jsonl", writer(*healthy(2)))
        eventually(
            lambda: [line for line in sidecar.logs if line.get("cause") == "Too many open files"]
        )
        time.sleep(2.5)  # so that a scan and a look at the policy fail too
    sidecar.has_read(3)
    still_watches(sidecar, folder)


def test_a_file_that_loses_its_permissions_is_blind_until_it_has_them_back(watch, folder):
    as_a_user = [needs.program("setpriv"), "--bounding-set=-all"] if os.geteuid() == 0 else []
    sidecar, writer, path = watch(folder, prefix=as_a_user), Own(), folder / "a.jsonl"
    append(path, writer(*healthy(1)))
    sidecar.has_read(1)
    with path.open("a") as file:
        path.chmod(0)
        file.write(writer(*healthy(1)))
    eventually(lambda: sidecar.metric("blind_transcripts") == 1)
    assert sidecar.logged("cannot read")[0]["cause"] == "Permission denied"
    still_watches(sidecar, folder)
    path.chmod(0o600)
    sidecar.has_read(5)


def test_without_inotify_watches_it_scans(watch, folder):
    # The limit is that of a user namespace of our own.
    script = 'echo 0 > /proc/sys/user/max_inotify_watches && exec "$@"'
    prefix = [needs.program("unshare"), "--user", "--map-root-user", "sh", "-c", script, "sh"]
    if subprocess.run([*prefix, "true"]).returncode:
        needs.unmet("user namespaces cannot be made here")
    sidecar = watch(folder, prefix=prefix)
    eventually(lambda: sidecar.logged("found by scanning"))
    still_watches(sidecar, folder)


def test_a_fifo_a_link_loop_and_an_odd_name_among_the_transcripts(watch, folder):
    sidecar = watch(folder, folder / "named.jsonl")
    os.mkfifo(folder / "pipe.jsonl")
    os.mkfifo(folder / "named.jsonl")
    (folder / "loop.jsonl").symlink_to("loop.jsonl")
    (folder / "again").symlink_to(folder)
    causes = {"it is not a regular file", "Too many levels of symbolic links"}
    eventually(lambda: {line["cause"] for line in sidecar.logged("cannot be watched")} == causes)
    append(folder / os.fsdecode(b"caf\xe9.jsonl"), Own()(*healthy(3)))
    sidecar.has_read(3)
    still_watches(sidecar, folder)
    assert len(sidecar.runs()) == 2


JUMPING = """
import os, time
real = time.time
time.time = lambda: real() + 7200 * os.path.exists({flag!r})
"""


def test_a_clock_jump_uses_up_no_grace(watch, agent, folder, tmp_path):
    site = append(
        tmp_path / "site" / "sitecustomize.py", JUMPING.format(flag=str(tmp_path / "jump"))
    ).parent
    policy = policy_file(tmp_path, "grace_seconds = 600")
    sidecar = watch(folder, "--policy", policy, *ENFORCE, env={"PYTHONPATH": str(site)})
    looper = agent(folder / "a.jsonl")
    looper.write(Own()(*looping(20)))
    sidecar.has_read(20)
    deadline = sidecar.runs()[0]["deadline"]
    (tmp_path / "jump").touch()
    eventually(lambda: sidecar.metric("errors_total", kind="clock") == 1)
    assert sidecar.runs()[0]["deadline"] == pytest.approx(deadline + 7200, abs=1)
    # Only the sidecar's clock has jumped, so a new file looks two hours old and is not active.
    append(folder / "other.jsonl", Own()(*healthy(3)))
    eventually(lambda: len(sidecar.runs()) == 2)
    assert looper.alive


def test_a_pid_whose_process_has_ended_is_never_signalled_again(watch, agent, folder, tmp_path):
    first = agent()
    sidecar = watch(folder, "--pid", first.pid, "--policy", policy_file(tmp_path), *ENFORCE)
    first.close()
    append(folder / "a.jsonl", Own()(*looping(20)))
    assert (
        eventually(lambda: sidecar.entries("stop"))[0]["reason"] == f"process {first.pid} has ended"
    )


def test_a_port_in_use_and_a_state_folder_in_use(watch, turnwatch, folder, state, tmp_path):
    sidecar = watch(folder)
    same_port = turnwatch(
        "watch", folder, "--state", tmp_path / "other", "--listen", sidecar.url[7:]
    )
    assert (same_port.returncode, "already in use" in same_port.stderr) == (64, True)
    same_state = turnwatch("watch", folder, "--state", state, "--listen", "127.0.0.1:0")
    assert (same_state.returncode, f"(pid {sidecar.process.pid})" in same_state.stderr) == (
        74,
        True,
    )
    still_watches(sidecar, folder)
