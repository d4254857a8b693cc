"""Parts of timelines: continued sessions, callers of /hook, and ways to hold a sidecar up."""

import contextlib
import http.client
import json
import os
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import httpx
import psutil

from tests.alertmanager import free_port
from tests.live import TURNWATCH, Agent, eventually
from tests.transcripts import Claude, Own, Shell, append, healthy, looping, objects

DATABASE = "turnwatch.db"
WAL_WRITE_BYTE = "120"  # of the -shm file, in SQLite's file format


def continuing(session):
    """Gives more of a Claude Code session: no prompt, and no id that its start has used."""
    writer = Claude(session)
    writer(*looping(100))
    return writer


def stops_a_loop(path, **options):
    """A loop that starts now is stopped, so any stop that was due before has had its chance."""
    with contextlib.closing(Agent(path, **options)) as witness:
        witness.write(Own()(*looping(20)))
        eventually(lambda: not witness.alive)
    time.sleep(1)  # stops that fell due together are carried out side by side


def hook(sidecar, session, event="PreToolUse"):
    """Ask as Claude Code's hook does."""
    payload = {"session_id": session, "hook_event_name": event}
    return sidecar.http.post("/hook", json=payload).raise_for_status().json()


class HookTask:
    """Reports a transcript to /hook, as a batch runner does."""

    def __init__(self):
        self._key = uuid.uuid4().hex
        self._records = []

    def body(self, text):
        first = len(self._records)
        self._records += objects(text)
        sent = {"opening": self._records[0], "first": first, "records": self._records[first:]}
        return {"version": 1, "task": self._key} | sent

    def send(self, sidecar, text=""):
        return sidecar.http.post("/hook", json=self.body(text)).raise_for_status().json()


@contextlib.contextmanager
def posted(url, body):
    """The whole body has been sent to /hook when the block begins. Gives the connection."""
    address = http.client.HTTPConnection(url.removeprefix("http://"), timeout=120)
    with contextlib.closing(address) as connection:
        connection.request("POST", "/hook", json.dumps(body), {"content-type": "application/json"})
        yield connection


def large_step(output_bytes=0):
    """A heredoc of 1.8 MB that is slow to read: a command above 2 MB is not parsed at all."""
    lines = (f'echo "$HOME/{n} $(date) ${{unit}}"\n' for n in range(10_000, 61_000))
    return Shell(f"cat > report.sh <<END\n{''.join(lines)}END", 0, "x" * output_bytes)


@contextlib.contextmanager
def running(state, transcript, *options):
    """`turnwatch run`, with an agent that does nothing until its input is closed."""
    idle = [sys.executable, "-c", "import sys; print(flush=True); sys.stdin.read()"]
    command = [*TURNWATCH, "run", "--state", state, "--transcript", transcript, *options, "--"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*map(str, command), *idle], **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def suspended(process):
    return psutil.Process(process.pid).status() == psutil.STATUS_STOPPED


def suspend(process):
    process.send_signal(signal.SIGSTOP)
    eventually(lambda: suspended(process))


def holds_write_lock(process, state):
    inode = (state / f"{DATABASE}-shm").stat().st_ino
    locks = (line.split()[-5:] for line in Path("/proc/locks").read_text().splitlines())
    return any(
        (mode, pid, start) == ("WRITE", str(process.pid), WAL_WRITE_BYTE)
        and file.endswith(f":{inode}")
        for mode, pid, file, start, _ in locks
    )


def suspend_in_a_commit(process, state, transcript):
    """Give a `run` work, and suspend it again and again until it is caught with the write lock."""
    writer = Own()

    def caught():
        append(transcript, writer(*healthy(30)))
        until = time.monotonic() + 0.5
        while time.monotonic() < until:
            if holds_write_lock(process, state):
                suspend(process)
                if holds_write_lock(process, state):
                    return True
                process.send_signal(signal.SIGCONT)
        return False

    eventually(caught)


class UnreadPipe:
    """For a standard error that nobody reads. A FIFO, so that only the filling end never blocks."""

    def __init__(self, path):
        os.mkfifo(path)
        self._filler = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        self.end = os.open(path, os.O_WRONLY)

    def fill(self):
        with contextlib.suppress(BlockingIOError):
            while True:
                os.write(self._filler, b"\n")

    def drain(self):
        with contextlib.suppress(BlockingIOError):
            while True:
                os.read(self._filler, 2**16)

    def close(self):
        os.close(self.end)
        os.close(self._filler)


@contextlib.contextmanager
def watching_unheard(state, pipe, *arguments, **options):
    """`turnwatch watch` with this pipe as its standard error. Gives its address once it is well."""
    address = f"127.0.0.1:{free_port()}"
    command = [*TURNWATCH, "watch", "--state", state, "--listen", address, *arguments]

    def well():
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"http://{address}/healthz", trust_env=False).is_success

    with subprocess.Popen(list(map(str, command)), stderr=pipe.end, **options) as process:
        try:
            eventually(well)
            yield f"http://{address}"
        finally:
            process.kill()
