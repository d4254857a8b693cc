"""How fast a ledger is written and verified: python bench/ledger.py [ENTRIES]."""

import hashlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from monitor.store.checkpoints import Signer, checkpoint
from monitor.store.store import Store

TARGET_SECONDS = 15  # for a million entries
ENTRIES_A_CHECKPOINT = 100
ENTRIES_A_COMMIT = 1000


def write(folder: Path, count: int) -> None:
    with Store(folder) as store:
        signer = Signer.load(folder)
        for start in range(0, count, ENTRIES_A_COMMIT):
            with store.transaction():
                for n in range(start + 1, min(start + ENTRIES_A_COMMIT, count) + 1):
                    if n % ENTRIES_A_CHECKPOINT == 0:
                        store.ledger.append("checkpoint", {}, signer=signer)
                    else:
                        digest = hashlib.sha256(b"%d" % n).hexdigest()
                        store.ledger.append("command", command(n, digest), key=digest[:24])
        checkpoint(store, signer)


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
        "path": f"/home/user/.claude/projects/-srv-project/{n // 250:032x}.jsonl",
        "format": "claude-code",
        "generation": 0,
    }


def measure(name: str, *arguments: object, output: str | Path = os.devnull) -> float:
    started = time.perf_counter()
    with Path(output).open("wb") as sink:
        argv = [sys.executable, "-m", "monitor", "ledger", *map(str, arguments)]
        _, status, usage = os.wait4((child := subprocess.Popen(argv, stdout=sink)).pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit(f"{name} exited with {child.returncode}")
    cpu = usage.ru_utime + usage.ru_stime
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"{name:<14} {cpu:5.1f} s CPU {time.perf_counter() - started:5.1f} s {megabytes:4.0f} MB")
    return cpu


def main(count: int) -> int:
    with tempfile.TemporaryDirectory() as name:
        folder, export = Path(name) / "state", Path(name) / "export.jsonl"
        started = time.process_time()
        write(folder, count)
        print(f"{count:,} entries, {count / (time.process_time() - started):,.0f} written a second")
        measure("export", "export", "--state", folder, output=export)
        slowest = max(
            measure("verify store", "verify", "--state", folder),
            measure("verify export", "verify", export),
        )
    return slowest > TARGET_SECONDS * max(1, count / 1e6)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000))
