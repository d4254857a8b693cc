"""Verifying a million entries."""

import hashlib
import subprocess
from pathlib import Path

from bench.common import TURNWATCH, cost, report
from monitor.ledger.appending import Redacted, append
from monitor.ledger.keys import Signer
from monitor.ledger.notary import Notary
from monitor.store.store import Store

ENTRIES_A_CHECKPOINT = 100
ENTRIES_A_COMMIT = 1000


def write(folder: Path, count: int) -> None:
    with Store(folder) as store:
        signer = Signer.load(folder)
        for start in range(0, count, ENTRIES_A_COMMIT):
            with store.transaction():
                for n in range(start + 1, min(start + ENTRIES_A_COMMIT, count) + 1):
                    if n % ENTRIES_A_CHECKPOINT == 0:
                        append(store, Redacted("checkpoint", "", {}), signer)
                    else:
                        digest = hashlib.sha256(b"%d" % n).hexdigest()
                        append(store, Redacted("command", digest[:24], command(n, digest)))
        Notary(signer).verify_and_sign(store)


def command(n: int, digest: str) -> dict[str, object]:
    return {
        "run": f"{n // 50:016x}",
        "line": n % 500,
        "command": f"cd /srv/project && python -m pytest tests/test_{n}.py -x -q 2>&1 | tail -20",
        "status": "ok",
        "exit_code": 0,
        "output_digest": digest,
        "own_status": False,
        "opaque": False,
        "path": f"/srv/transcripts/-srv-project/{n // 250:032x}.jsonl",
        "format": "claude-code",
        "generation": 0,
    }


def main(folder: Path) -> None:
    write(folder / "small", 10_000)
    write(folder / "state", 1_000_000)
    with (folder / "export").open("wb") as export:
        command = [TURNWATCH, "ledger", "export", "--state", folder / "state"]
        subprocess.run(command, stdout=export, check=True)
    small = cost(TURNWATCH, "ledger", "verify", "--state", folder / "small", rounds=1)
    for name, source in {
        "store": ["--state", folder / "state"],
        "export": [folder / "export"],
    }.items():
        subprocess.run([TURNWATCH, "ledger", "verify", *source], capture_output=True, check=True)
        large = cost(TURNWATCH, "ledger", "verify", *source, rounds=1)
        figure = (
            f"{large.seconds:.1f} s; {large.megabytes:.0f} MB, and {small.megabytes:.0f} for 10,000"
        )
        met = large.seconds < 15 and large.megabytes < 1.5 * small.megabytes
        report(f"verify a million entries in the {name}", figure, met)
