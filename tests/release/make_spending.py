"""python -m tests.release.make_spending CHECKOUT OUT

Has the release in CHECKOUT watch a session, its fork and a model without a price.

    git archive --prefix=release/ 0ebe030 | tar x -C /tmp
    python -m tests.release.make_spending /tmp/release tests/release/0ebe030/spending
"""

import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from tests.account.test_caps import capped, forked, work
from tests.release.depot import DEPOT, mounted
from tests.transcripts import Own, append

KEY = Path(__file__).with_name("af8b1b0") / "state" / "signing.key"


def make(checkout, out):
    with tempfile.TemporaryDirectory() as scratch, mounted(Path(scratch)) as depot:
        here = depot.folder
        (here / "transcripts").mkdir(parents=True)
        capped(here, "")
        append(here / "state" / "signing.key", KEY.read_bytes()).chmod(0o600)
        options = ["--state", DEPOT / "state", "--policy", DEPOT / "capped.toml"]
        watch = [sys.executable, "-m", "monitor", "watch", DEPOT / "transcripts", *options]
        command = [*depot.prefix(checkout), *watch, "--listen=127.0.0.1:0"]
        with subprocess.Popen(list(map(str, command))) as sidecar:
            for name, text in zip(
                "abc", (*forked(3), Own(model="home-made")(*work(2))), strict=True
            ):
                time.sleep(6)
                append(here / "transcripts" / f"{name}.jsonl", text)
            time.sleep(6)
            sidecar.terminate()
        shutil.copytree(here / "transcripts", out / "transcripts")
        (out / "state").mkdir()
        with closing(sqlite3.connect(here / "state" / "turnwatch.db")) as db:
            db.execute("VACUUM INTO ?", (str(out / "state" / "turnwatch.db"),))


if __name__ == "__main__":
    make(*(Path(name).absolute() for name in sys.argv[1:]))
