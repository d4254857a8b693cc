"""A run of 20,000 turns: what a restart, a pause and its page cost."""

import signal
import time
from pathlib import Path

from bench.common import report, steps
from bench.live import commits, cpu_seconds, sidecar_on
from tests.live import eventually
from tests.transcripts import Claude, Say, Shell, append, looping
from turnwatch.ingest.eviction import ENDED_SECONDS

TURNS = 20_000


def main(folder: Path) -> None:
    path, writer = folder / "transcripts" / "long.jsonl", Claude()
    append(path, writer(*steps(TURNS, TURNS // 100, 1500)))
    with sidecar_on(folder) as (sidecar, _), commits(sidecar.state) as seen:
        for more in ((), steps(150, 2, 1500, seed=1)):  # the second ends short of a snapshot
            append(path, writer(*more, Shell(last := f"echo {time.time()}")))
            eventually(lambda: last in seen, 300)
        started = time.monotonic()
        sidecar.api(f"runs/{sidecar.runs()[0]['run']}").raise_for_status()
        took = time.monotonic() - started
        report(f"the page of {TURNS:,} turns", f"{took:.2f} s", took < 0.5)
        sidecar.stop(signal.SIGKILL)

    for name in ("kill -9", "an orderly stop"):
        append(path, writer(*looping(3)))
        started = time.monotonic()
        with sidecar_on(folder) as (sidecar, _), commits(sidecar.state) as seen:
            ready = time.monotonic()
            append(path, writer(Shell(name)))
            eventually(lambda: name in seen)  # noqa: B023
            took = seen[name] - ready
            figure = f"{took:.2f} s to a live entry, after {ready - started:.2f} s to start"
            report(f"a restart after {name}", figure, took < 1)

    with sidecar_on(folder) as (sidecar, process), commits(sidecar.state) as seen:
        append(path, writer(Say("Done.")))
        eventually(lambda: sidecar.metric("transcripts"))
        eventually(lambda: not sidecar.metric("transcripts"), ENDED_SECONDS + 60)
        started, cpu = time.monotonic(), cpu_seconds(process)
        append(path, writer.prompt("Go on.") + writer(Shell("next")))
        eventually(lambda: "next" in seen)
        time.sleep(5)  # for what it does in the background
        took, spent = seen["next"] - started, cpu_seconds(process) - cpu
        figure = f"{took:.2f} s to its first entry; {spent:.2f} s of CPU in all"
        report("a prompt after two idle minutes", figure, max(took, spent) < 1)
