"""Real sidecars and real agent processes, for timelines."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from turnwatch.store.sidecars import running
from turnwatch.store.store import Store

TURNWATCH = [sys.executable, "-m", "turnwatch"]
ENFORCE = ["--enforce", "--uncalibrated"]

# It appends what it is sent to the files that it holds open.
SCRIBE = """
import sys
files = [open(path, "ab", buffering=0) for path in sys.argv[1:]]
print("ready", flush=True)
for line in sys.stdin.buffer:
    for file in files[:1]:
        file.write(line)
"""


def eventually(condition, seconds=40):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.03)
    return result


def policy_file(folder, tier3="", tier2="", name="strict", top=""):
    """Escalates a looping run near its 9th turn, and condemns it near its 14th."""
    path = folder / f"{name}.toml"
    path.write_text(
        f'version = 1\nbase = "none"\n{top}\n[score]\nversion = 1\n'
        f'[tier2]\nrules = ["score", "contradicted_claim"]\nthreshold = 0.2\n{tier2}\n'
        f'[tier3]\nrules = ["score"]\nthreshold = 0.31\n{tier3}\n'
    )
    return path


class Agent:
    def __init__(self, *paths, prelude="", **options):
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-c", prelude + SCRIBE, *map(str, paths)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        self.process = subprocess.Popen(command, **pipes, **{"start_new_session": True} | options)
        self.pid = self.process.pid
        self.said = list(iter(self.process.stdout.readline, b"ready\n"))

    def write(self, text):
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(text.encode())

    @property
    def alive(self):
        return self.process.poll() is None

    def close(self):
        self.process.kill()
        self.process.stdin.close()
        self.process.stdout.close()
        self.process.wait()


class Server:
    """A command of turnwatch that serves HTTP, on a port of its own."""

    def __init__(self, name, *arguments, env=None, prefix=(), wait=True, **options):
        self.logs = []
        self._env = env or {}
        listen = [] if "--listen" in arguments else ["--listen", "127.0.0.1:0"]
        command = [*prefix, *TURNWATCH, name, *listen, *arguments]
        self.process = subprocess.Popen(
            list(map(str, command)),
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | self._env,
            **options,
        )
        self._reader = threading.Thread(target=self._read_logs, daemon=True)
        self._reader.start()
        if wait:
            self.wait_until_ready()

    def wait_until_ready(self, seconds=40):
        eventually(lambda: self.logged("ready") or self.process.poll() is not None, seconds)
        assert self.logged("ready"), self.logs
        self.url = self.logged("ready")[0]["link"].rstrip("/")
        self.token = self._env.get("TURNWATCH_TOKEN") or self._made_token()
        self.link = f"{self.url}/?token={self.token}"
        self.http = httpx.Client(base_url=self.url, timeout=30)

    def _made_token(self):
        return Path(self.logged("ready")[0]["token_from"]).read_text()

    @property
    def faults(self):
        """What it logged as faults of its own."""
        said = "".join(line.get("exception") or line["event"] for line in self.logs)
        return said if "Traceback" in said else ""

    def logged(self, event):
        return [line for line in self.logs if event in line["event"]]

    def metric(self, name, **labels):
        for family in text_string_to_metric_families(self.http.get("/metrics").text):
            for sample in family.samples:
                if sample.name == f"turnwatch_{name}" and sample.labels == labels:
                    return sample.value
        return None

    def api(self, path, body=None):
        headers = {"authorization": f"Bearer {self.token}"}
        method = "GET" if body is None else "POST"
        return self.http.request(method, f"/api/{path}", json=body, headers=headers)

    def runs(self):
        return self.api("runs").json()

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        code = self.process.wait(60)
        self._reader.join()
        return code

    def close(self):
        self.stop(signal.SIGKILL)
        self.process.stderr.close()

    def _read_logs(self):
        for line in self.process.stderr:
            self.logs.append(json.loads(line) if line.startswith("{") else {"event": line})


class Sidecar(Server):
    def __init__(self, state, *arguments, **options):
        self.state = state
        super().__init__("watch", "--state", state, *arguments, **options)

    def _made_token(self):
        """None if the state folder is out of sight, as in another mount namespace."""
        return {each.url: each.token for each in running(Path(self.state))}.get(self.url)

    def has_read(self, turns):
        eventually(lambda: self.metric("turns_total") >= turns)

    def entries(self, kind, **fields):
        return entries(self.state, kind, **fields)


def entries(state, kind, **fields):
    with Store(state, create=False) as store:
        found = map(json.loads, store.ledger.lines())
        wanted = (fields | {"kind": kind}).items()
        return [entry for entry in found if all(entry.get(key) == value for key, value in wanted)]
