"""The sidecar on one core: under load, with one agent, idle, and with a backlog."""

import os
import sqlite3
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import psutil

from bench.common import CORES, on_one_core, report, steps, write_session
from tests.live import Sidecar, eventually
from tests.transcripts import Claude, Shell, append, healthy, looping
from turnwatch.ledger import entries
from turnwatch.store.store import FILE_NAME


@contextmanager
def sidecar_on(folder: Path) -> Iterator[tuple[Sidecar, psutil.Process]]:
    (folder / "transcripts").mkdir(parents=True, exist_ok=True)
    sidecar = Sidecar(folder / "state", folder / "transcripts", preexec_fn=on_one_core)
    try:
        yield sidecar, psutil.Process(sidecar.process.pid)
    finally:
        sidecar.stop()


@contextmanager
def repeating(action: Callable[[], object], seconds: float) -> Iterator[None]:
    """In a thread, for as long as the block lasts."""
    over = threading.Event()

    def repeat() -> None:
        while not over.wait(seconds):
            action()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


@contextmanager
def commits(state: Path) -> Iterator[dict[str, float]]:
    """When each command, and each path's first decision, could first be read from the ledger."""
    seen: dict[str, float] = {}
    last = 0

    def poll() -> None:
        nonlocal last
        query = "SELECT seq, CAST(line AS BLOB) FROM ledger WHERE seq > ?"
        rows, now = db.execute(query, (last,)).fetchall(), time.monotonic()
        for last, line in rows:  # noqa: B007
            entry = entries.decode(line)
            seen.setdefault(entry.get("command") or f"{entry['kind']} {entry.get('path')}", now)

    db = sqlite3.connect(state / FILE_NAME, check_same_thread=False)
    with closing(db), repeating(poll, 0.005):
        yield seen


def cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def megabytes(process: psutil.Process) -> float:
    return process.memory_info().rss / 2**20


def load(folder: Path, transcripts: int, lines_a_second: int, seconds: int, limit: int) -> None:
    """Each step is two lines. A decision is committed together with the command that causes it."""
    paths = [folder / "transcripts" / f"p{n % 50}" / f"{n}.jsonl" for n in range(transcripts)]
    writers = [Claude() for _ in paths]
    pool = [step for step in steps(400, 40, 1500) if isinstance(step, Shell)]
    written: dict[str, float] = {}
    with sidecar_on(folder) as (sidecar, process), commits(sidecar.state) as committed:
        for path, writer in zip(paths, writers, strict=True):
            append(path, writer(*healthy(1)))
        eventually(lambda: sidecar.metric("turns_total") >= transcripts, 300)
        started, cpu = time.monotonic(), cpu_seconds(process)
        for n in range(seconds * lines_a_second // 2):
            time.sleep(max(0, started + 2 * n / lines_a_second - time.monotonic()))
            step, at = pool[(n * 7 + n // transcripts) % len(pool)], n % transcripts
            # Every twentieth agent loops, so that tiers act too.
            step = (
                looping(1)[0]
                if at % 20 == 1
                else Shell(f"{step.command} #{n}", 0, step.output, step.say)
            )
            append(paths[at], writers[at](step))
            if at % 20 != 1:
                written[step.command] = time.monotonic()
        share = (cpu_seconds(process) - cpu) / (time.monotonic() - started)
        eventually(lambda: written.keys() <= committed.keys(), 120)
        memory, decisions = megabytes(process), len(sidecar.entries("decision"))
    lag = statistics.quantiles([committed[key] - written[key] for key in written], n=100)
    name = f"{transcripts:,} active, {lines_a_second:,} lines a second"
    figure = f"p50 {lag[49] * 1e3:.0f} ms, p99 {lag[98] * 1e3:.0f} ms; {memory:.0f} MB; {share:.0%} of a core; {decisions} decisions"
    report(name, figure, lag[98] < 0.1 and memory < limit)


def idle(folder: Path) -> None:
    for n in range(5000):
        path = append(folder / "transcripts" / f"p{n % 100}" / f"{n}.jsonl", Claude()(*healthy(3)))
        os.utime(path, (time.time() - 86_400,) * 2)
    with sidecar_on(folder) as (sidecar, process):
        eventually(
            lambda: sidecar.metric("turns_total") == 15_000 and not sidecar.metric("transcripts"),
            300,
        )
        cpu = cpu_seconds(process)
        time.sleep(30)
        share = (cpu_seconds(process) - cpu) / 30
        report(
            "idle beside 5,000 old transcripts",
            f"{share:.1%} of a core; {megabytes(process):.0f} MB",
            share < 0.02,
        )
    with sidecar_on(folder) as (sidecar, process):
        opened = sidecar.metric("transcripts") + sidecar.metric("backlog_bytes")
        report("after a restart", f"{opened:.0f} read again", opened == 0)


def backlog(folder: Path) -> None:
    (folder / "transcripts").mkdir(parents=True)
    for n, size in enumerate([(4000, 100, 250), *[(1500, 50, 5)] * 50]):
        write_session(folder / "transcripts" / f"old{n}.jsonl", *size, seed=n)
    waits: list[tuple[float, float]] = []
    with sidecar_on(folder) as (sidecar, process), commits(sidecar.state) as committed:
        began = time.monotonic()
        while sidecar.metric("backlog_bytes"):
            path = append(
                folder / "transcripts" / f"live{len(waits)}.jsonl", Claude()(*looping(25))
            )
            started = time.monotonic()
            sidecar.http.get("/metrics")
            scraped = time.monotonic()
            eventually(lambda: f"decision {path}" in committed)  # noqa: B023
            waits.append((committed[f"decision {path}"] - started, scraped - started))
            time.sleep(0.3)
        took, memory = time.monotonic() - began, megabytes(process)
    decision, scrape = map(max, zip(*waits, strict=True))
    figure = f"at worst {decision:.2f} s to a decision, {scrape:.2f} s to /metrics; {took:.0f} s, {memory:.0f} MB"
    report("catching up on 500 MB", figure, max(decision, scrape) <= 1)


def main(folder: Path) -> None:
    if CORES:
        os.sched_setaffinity(0, CORES[:-1] or CORES)  # away from the sidecar's core
    load(folder / "one", 1, 20, 10, limit=80)
    load(folder / "hundred", 100, 100, 20, limit=300)
    load(folder / "thousand at ease", 1000, 200, 40, limit=300)
    load(folder / "thousand", 1000, 1000, 60, limit=300)
    idle(folder / "idle")
    backlog(folder / "backlog")
