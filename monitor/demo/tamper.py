"""A failed proof is forged into a pass, and the gate notices."""

import os
import shlex
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from monitor.environment import PREFIX
from monitor.store import entries
from monitor.store.store import FILE_NAME

FAILING_TEST = 'echo "1 failed, 11 passed"\nexit 1\n'


def run() -> int:
    """0 if each step gave the exit code that it should."""
    with tempfile.TemporaryDirectory(prefix="turnwatch-demo-") as name:
        folder = Path(name)
        (folder / "test.sh").write_text(FAILING_TEST)
        store = folder / "state" / FILE_NAME

        _say("1. The tests fail, and so does the gate.")
        codes = [_turnwatch(folder, "prove", "--", "sh", "test.sh"), _turnwatch(folder, "check")]

        _say("2. The record is forged: exit 1 becomes exit 0.")
        _forge(store, rehash=False)
        codes.append(_turnwatch(folder, "check"))

        _say("3. The forger recomputes every hash, but cannot sign without the key.")
        _forge(store, rehash=True)
        codes.append(_turnwatch(folder, "check"))

    if codes != [1, 1, 3, 3]:
        _say(f"The demo failed: the exit codes were {codes}, not [1, 1, 3, 3].")
        return 1
    _say("The gate failed with exit 1, and then reported the tampered entry with exit 3.")
    return 0


def _forge(store: Path, *, rehash: bool) -> None:
    with closing(sqlite3.connect(store)) as db, db:
        prev = entries.NO_HASH
        for seq, line in db.execute("SELECT seq, line FROM ledger ORDER BY seq").fetchall():
            entry = entries.decode(line.encode())
            if entry["kind"] == "command":
                entry |= {"status": "ok", "exit_code": 0}
            forged = entries.encode(entry)
            if rehash:
                del entry["hash"]
                forged = entries.with_hash(entries.body_of(entry | {"prev": prev}))
                prev = entries.stated_hash(forged)
            db.execute("UPDATE ledger SET line = ? WHERE seq = ?", (forged.decode(), seq))


def _turnwatch(folder: Path, *arguments: str) -> int:
    print(f"\n$ turnwatch {shlex.join(arguments)}", flush=True)
    # None of the user's settings, keys or repositories has a part in this.
    env = {k: v for k, v in os.environ.items() if not k.startswith((PREFIX, "GIT_"))}
    env |= {
        "TURNWATCH_STATE": str(folder / "state"),
        "GIT_CEILING_DIRECTORIES": str(folder.parent),
    }
    command = [sys.executable, "-m", "monitor", *arguments]
    code = subprocess.run(command, cwd=folder, env=env, stdin=subprocess.DEVNULL).returncode
    print(f"[exit {code}]\n", flush=True)
    return code


def _say(text: str) -> None:
    print(text, flush=True)
