"""Verifying a million entries, and starting on them."""

import hashlib
import resource
import subprocess
from pathlib import Path

from bench.common import TURNWATCH, cost, report
from bench.live import cpu_seconds, sidecar_on
from tests.live import eventually
from turnwatch.ledger.appending import Redacted, append
from turnwatch.ledger.keys import Signer
from turnwatch.ledger.notary import Notary
from turnwatch.store.store import Store

ENTRIES_A_CHECKPOINT = 100
ENTRIES_A_COMMIT = 1000


def write(folder: Path, count: int) -> None:
    with Store(folder) as store:
        signer = Signer.load(folder)
        for start in range(0, count, ENTRIES_A_COMMIT):
            with store.transaction():
                for n in range(start + 1, min(start + ENTRIES_A_COMMIT, count) + 1):
                    if n % ENTRIES_A_CHECKPOINT == 1:  # not last, or the notary would keep no copy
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


def seconds_to_start(folder: Path) -> tuple[float, float]:
    """CPU seconds until a sidecar has signed its first entry, and for `prove -- true`."""
    with Store(folder / "state") as store:
        last = store.ledger.head()[0]
        with sidecar_on(folder) as (_, process):
            eventually(lambda: b'"checkpoint"' in b"".join(store.ledger.lines(after=last)), 300)
            watching = cpu_seconds(process)
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([TURNWATCH, "prove", "--state", folder / "state", "--", "true"], check=True)
    return watching, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main(folder: Path) -> None:
    write(folder / "small" / "state", 10_000)
    write(folder / "state", 1_000_000)
    starts = zip(seconds_to_start(folder / "small"), seconds_to_start(folder), strict=True)
    for name, (short, long) in zip(("watch", "prove"), starts, strict=True):
        figure = f"{long:.2f} s of CPU, and {short:.2f} for 10,000"
        report(f"start `{name}` on a million entries", figure, long < 1.5 * short)
    with (folder / "export").open("wb") as export:
        command = [TURNWATCH, "ledger", "export", "--state", folder / "state"]
        subprocess.run(command, stdout=export, check=True)
    small = cost(TURNWATCH, "ledger", "verify", "--state", folder / "small" / "state", rounds=1)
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
