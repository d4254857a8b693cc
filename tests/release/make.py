"""python -m tests.release.make CHECKOUT OUT

Has the release in CHECKOUT write the files that later releases must open. Linux only.

    git archive --prefix=release/ af8b1b0 | tar x -C /tmp
    python -m tests.release.make /tmp/release tests/release/af8b1b0
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.live import ENFORCE, Sidecar, eventually, policy_file
from tests.receiver import RecordingReceiver
from tests.release.depot import DEPOT, PYTHON, mounted
from tests.scenes import HookTask
from tests.transcripts import PASSED, Claude, Edit, Own, Say, Shell, append, healthy, looping

SEED = b"turnwatch test key, not a secret"
STATE = DEPOT / "state"
POLICIES = ("--policy", DEPOT / "observed.toml", "--policy", DEPOT / "strict.toml")
# Loose budgets, which ten runs are enough for.
CALIBRATION = ("--policy", DEPOT / "strict.toml", "--budget", 0.3, "--tier2-budget", 0.5)

# The inbox is not there while the release runs, so the alerts wait.
RECEIVERS = """version = 1

[[receiver]]
name = "inbox"
kind = "notify"
command = "sh -c 'cat > /srv/depot/inbox/$$.json'"
tiers = [3]

[[receiver]]
name = "pager"
kind = "webhook"
url_env = "TURNWATCH_RECEIVER_PAGER"
tiers = [2, 3]
timeout = 15
"""
OWN_SETTINGS = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]}}


def write_inputs(folder):
    pem = Ed25519PrivateKey.from_private_bytes(SEED).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    append(
        folder / "state" / "signing.key", b"For tests only. Its 32 bytes are: %s\n%s" % (SEED, pem)
    )
    policy_file(folder, "grace_seconds = 10")
    only_there = f'[match]\npaths = ["{DEPOT}/transcripts/observed"]'
    policy_file(folder, "exempt_share = 1", name="observed", top=only_there)
    append(folder / "receivers.toml", RECEIVERS)
    append(folder / "settings.json", json.dumps(OWN_SETTINGS))
    (folder / "transcripts").mkdir()


def play(sidecar, transcripts):
    def begin(name, text):
        append(transcripts / f"{name}.jsonl", text)
        path = str(DEPOT / "transcripts" / f"{name}.jsonl")
        return eventually(lambda: [run for run in sidecar.runs() if run["path"] == path])[0]["run"]

    for n in range(10):
        writer = Own(session=f"good-{n}", model="known")
        work = [*looping(2 + n % 4), Edit("ship.py"), Shell("pytest -q", 0, PASSED), *healthy(1)]
        run = begin(f"good-{n}", writer(*work, Say("All tests pass.")) + writer.end())
        sidecar.api(f"runs/{run}/outcome", {"solved": True, "by": "ci"}).raise_for_status()
    writer = Own(session="wasted", model="known")
    run = begin("wasted", writer(*looping(8)) + writer.end("budget"))
    sidecar.api(f"runs/{run}/outcome", {"solved": False, "by": "ci"}).raise_for_status()

    HookTask().send(sidecar, Own(session="task")(*healthy(2)))
    begin("observed/exempt", Claude("exempt")(*healthy(2)))
    run = begin("refused", Claude("refused")(*healthy(2)))
    assert sidecar.api(f"runs/{run}/stop", {"by": "on-call"}).status_code == 409
    run = begin("spared", Claude("spared")(*looping(15)))
    sidecar.api(f"runs/{run}/spare", {"by": "on-call"}).raise_for_status()
    begin("condemned", Claude("condemned")(*looping(15)))


def make(checkout, depot, pager):
    folder, inside = depot.folder, depot.prefix(checkout)

    def turnwatch(*arguments):
        command = [*inside, PYTHON, "-m", "monitor", *arguments]
        return subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True).stdout

    write_inputs(folder)
    options = ("--receivers", DEPOT / "receivers.toml", "--export", DEPOT / "export")
    arguments = (STATE, DEPOT / "transcripts", *POLICIES, *ENFORCE, *options)
    with closing(
        Sidecar(*arguments, prefix=inside, env={"TURNWATCH_RECEIVER_PAGER": pager})
    ) as sidecar:
        play(sidecar, folder / "transcripts")
        assert sidecar.stop() == 0
    for kind in ("ledger", "signals"):
        (exported,) = folder.glob(f"export/*.{kind}.jsonl")
        exported.rename(folder / f"depot.{kind}.jsonl")
    (folder / "export").rmdir()

    signals = DEPOT / "depot.signals.jsonl"
    append(folder / "status.jsonl", turnwatch("status", "--state", STATE, "--json"))
    append(folder / "turnwatch.pub", turnwatch("ledger", "key", "--state", STATE))
    turnwatch("label", "--state", STATE, "--out", DEPOT / "labels.csv", *CALIBRATION[:2])
    turnwatch("calibrate", signals, *CALIBRATION, "--out", DEPOT / "calibrated.toml")
    append(folder / "evaluation.json", turnwatch("evaluate", signals, *CALIBRATION[:4], "--json"))
    turnwatch("hooks", "--install", "--settings", DEPOT / "settings.json")


def main(checkout, out):
    if not (checkout / "monitor" / "__main__.py").exists() or out.exists():
        sys.exit("CHECKOUT must hold a release, and OUT must not exist yet")
    with tempfile.TemporaryDirectory() as temporary, RecordingReceiver() as pager:
        os.environ["HOME"] = temporary
        with mounted(Path(temporary) / "srv") as depot:
            make(checkout, depot, pager.url)
        private = (temporary, checkout, sys.prefix, Path.cwd(), f'"{socket.gethostname()}"')
        for file in filter(Path.is_file, depot.folder.rglob("*")):
            found = [text for text in private if os.fsencode(text) in file.read_bytes()]
            assert not found, f"{file.name} holds {found}"
        shutil.copytree(depot.folder, out)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*(Path(given).resolve() for given in sys.argv[1:]))
