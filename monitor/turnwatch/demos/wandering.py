"""Runs two scripted agents under the real sidecar, which leaves one alone and stops the other."""

import base64
import json
import secrets
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

from turnwatch.core.errors import TurnwatchError
from turnwatch.demos.commands import TURNWATCH, environment, say, turnwatch
from turnwatch.files.policies import policy_path
from turnwatch.logs import link_command, link_fields
from turnwatch.store.sidecars import running

GRACE_SECONDS = 4
PATIENCE_SECONDS = 90


def run() -> int:
    """Runs the demo, and returns 0 if all went as it should."""
    alerts: list[dict[str, Any]] = []

    def on_alert(alert: dict[str, Any]) -> None:
        alerts.append(alert)
        say(f"  webhook   {alert['type']}: {alert['summary']}")
        for line in alert["data"].get("evidence", ())[:1]:
            say(f"            {line}")

    with tempfile.TemporaryDirectory(prefix="turnwatch-demo-") as name:
        folder = Path(name)
        with _receiving(on_alert) as url, _sidecar(folder, url), ExitStack() as agents:
            say("\nTwo scripted agents get the same failing test.\n")
            started = {
                role: agents.enter_context(_agent(folder, role))
                for role in ("finisher", "wanderer")
            }
            codes = {}
            for role, agent in started.items():
                code = codes[role] = agent.wait(PATIENCE_SECONDS)
                say(
                    f"  {role}  "
                    + (f"was ended by signal {-code}" if code < 0 else f"exited with {code}")
                )
        reports = [
            turnwatch(folder, "replay", "--all", "transcripts"),
            turnwatch(folder, "audit", "--all", "transcripts/finisher.jsonl"),
            turnwatch(folder, "ledger", "verify", "--transcripts"),
        ]
    told = {(Path(alert["data"]["path"]).stem, alert["data"]["tier"]) for alert in alerts}
    if (
        codes["finisher"]
        or codes["wanderer"] >= 0
        or told != {("wanderer", 2), ("wanderer", 3)}
        or any(reports)
    ):
        say(f"The demo failed: agents {codes}, alerts {sorted(told)}, reports {reports}.")
        return 1
    say("The finisher was left alone, the wanderer was escalated and stopped, and the chain holds.")
    return 0


@contextmanager
def _sidecar(folder: Path, webhook: str) -> Iterator[None]:
    (folder / "transcripts").mkdir()
    policy = policy_path("default").read_text()
    hurried = policy.replace("grace_seconds = 60", f"grace_seconds = {GRACE_SECONDS}")
    (folder / "demo.toml").write_text(hurried)
    arguments = ["watch", "transcripts", "--policy", "demo.toml", "--enforce", "--uncalibrated"]
    arguments += ["--webhook", webhook, "--listen", "127.0.0.1:0"]
    secret = "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
    env = environment(folder) | {"TURNWATCH_WEBHOOK_SECRET": secret}
    say(f"$ turnwatch {' '.join(arguments)}")
    with _process([*TURNWATCH, *arguments], folder, env=env, stderr=subprocess.PIPE) as sidecar:
        assert sidecar.stderr
        said = ""
        for said in sidecar.stderr:
            if said.startswith("{") and json.loads(said)["event"] == "ready":
                break
        else:
            raise TurnwatchError(f"the demo's sidecar did not start: {said}")
        (ours,) = running(folder / "state")
        link = link_fields(ours.url, ours.token, link_command(folder / "state"), sys.stdout)
        say(f"The page, while this runs: {', with the token from '.join(link.values())}")
        yield


@contextmanager
def _agent(folder: Path, role: str) -> Iterator["subprocess.Popen[str]"]:
    (folder / role).mkdir()
    transcript = folder / "transcripts" / f"{role}.jsonl"
    command = [sys.executable, "-m", "turnwatch.demos.agent", role, str(transcript)]
    with _process(command, folder / role, env=environment(folder)) as agent:
        yield agent


@contextmanager
def _process(command: list[str], folder: Path, **options: Any) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen(
        command, cwd=folder, stdin=subprocess.DEVNULL, text=True, **options
    ) as child:
        try:
            yield child
        finally:
            child.terminate()
            child.communicate()


@contextmanager
def _receiving(on_alert: Callable[[dict[str, Any]], object]) -> Iterator[str]:
    """Receives webhooks on loopback while the block lasts, and yields the URL to post to."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            on_alert(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_: Any) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()
