"""Forges a failed proof into a pass, and shows that `check` notices."""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from turnwatch.demos.commands import say, turnwatch
from turnwatch.ledger import entries
from turnwatch.store.store import FILE_NAME

FAILING_TEST = 'echo "1 failed, 11 passed"\nexit 1\n'


def run() -> int:
    """Runs the demo, and returns 0 if each step gave the exit code that it should."""
    with tempfile.TemporaryDirectory(prefix="turnwatch-demo-") as name:
        folder = Path(name)
        (folder / "test.sh").write_text(FAILING_TEST)
        store = folder / "state" / FILE_NAME

        say("1. The tests fail, and so does the gate.")
        codes = [turnwatch(folder, "prove", "--", "sh", "test.sh"), turnwatch(folder, "check")]

        say("2. The record is forged: exit 1 becomes exit 0.")
        _forge(store, rehash=False)
        codes.append(turnwatch(folder, "check"))

        say("3. The forger recomputes every hash, but cannot sign without the key.")
        _forge(store, rehash=True)
        codes.append(turnwatch(folder, "check"))

    if codes != [1, 1, 3, 3]:
        say(f"The demo failed: the exit codes were {codes}, not [1, 1, 3, 3].")
        return 1
    say("The gate failed with exit 1, and then reported the tampered entry with exit 3.")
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
