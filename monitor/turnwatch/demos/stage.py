"""What the demos share: the real commands, kept apart from the user's own settings and state. A webhook receiver on loopback."""

import json
import os
import shlex
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

from turnwatch.processes.foreground import PREFIX


@contextmanager
def receiving(on_alert: Callable[[dict[str, Any]], object]) -> Iterator[str]:
    """Gives its URL."""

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


TURNWATCH = (sys.executable, "-P", "-m", "turnwatch")


def environment(folder: Path) -> dict[str, str]:
    foreign = (PREFIX, "GIT_", "XDG_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    return kept | {
        "TURNWATCH_STATE": str(folder / "state"),
        "GIT_CEILING_DIRECTORIES": str(folder.parent),
        "no_proxy": "127.0.0.1",
    }


def turnwatch(folder: Path, *arguments: str) -> int:
    say(f"\n$ turnwatch {shlex.join(arguments)}")
    command, env = [*TURNWATCH, *arguments], environment(folder)
    code = subprocess.run(command, cwd=folder, env=env, stdin=subprocess.DEVNULL).returncode
    say(f"[exit {code}]\n")
    return code


def say(text: str) -> None:
    print(text, flush=True)
