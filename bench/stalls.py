"""How long one stuck or slow thing holds up /healthz, and another run's commands."""

import hashlib
import itertools
import json
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from bench.common import on_one_core, report
from bench.ledger import command
from bench.live import commits, sidecar_on
from tests.live import eventually, policy_file
from tests.scenes import (
    DATABASE,
    HookTask,
    UnreadPipe,
    large_step,
    posted,
    running,
    suspend_in_a_commit,
    watching_unheard,
)
from tests.transcripts import Own, Shell, append, looping

HELD_SECONDS = (
    10  # a stall with no end of its own is ended then, so a figure near it means "for ever"
)
LONG_LEDGER = 400_000
PATIENCE_SECONDS = 300


@contextmanager
def measured(name: str, url: str, folder: Path) -> Iterator[dict[str, float]]:
    """Asks and writes ten times a second while the block lasts. Gives what has been chained."""
    over, writer, numbers = threading.Event(), Own(), itertools.count()
    answers: list[float] = []
    written: dict[str, float] = {}

    def ask() -> None:
        started = time.monotonic()
        client.get("/healthz")
        answers.append(time.monotonic() - started)

    def write() -> None:
        step = Shell(f"cat {(n := next(numbers))}", 0, f"line {n}")
        append(folder / "transcripts" / "other.jsonl", writer(step))
        written[step.command] = time.monotonic()

    def repeat(probe: Callable[[], None]) -> None:
        while not over.wait(0.1):
            probe()

    with (
        httpx.Client(base_url=url, timeout=PATIENCE_SECONDS, trust_env=False) as client,
        commits(folder / "state") as committed,
        ThreadPoolExecutor() as pool,
    ):
        # In a long ledger the poller has much to read before it sees what is new.
        write()
        eventually(lambda: written.keys() <= committed.keys(), PATIENCE_SECONDS)
        written.clear()
        probes = [pool.submit(repeat, probe) for probe in (ask, write)]
        try:
            yield committed
            time.sleep(1)
        finally:
            over.set()
        for probe in probes:
            probe.result()
        eventually(lambda: written.keys() <= committed.keys(), PATIENCE_SECONDS)
    health, lag = max(answers), max(committed[key] - written[key] for key in written)
    figure = f"at worst {health:.2f} s to /healthz, {lag:.2f} s to another run's entry"
    report(name, figure, max(health, lag) < 1)


def suspended_run(folder: Path) -> None:
    path = folder / "own.jsonl"
    with (
        sidecar_on(folder) as (sidecar, _),
        measured("a `run` suspended in a commit", sidecar.url, folder),
        running(sidecar.state, path) as run,
    ):
        run.stdout.readline()
        suspend_in_a_commit(run, sidecar.state, path)
        time.sleep(HELD_SECONDS)


def lengthen(state: Path, count: int) -> None:
    """Chain commands, and a checkpoint over them, as docs/reference/ledger.md specifies."""
    key = load_pem_private_key((state / "signing.key").read_bytes(), None)

    def lines(last: int, head: str, when: str) -> Iterator[tuple[int, str]]:
        for seq in range(last + 1, count + 1):
            digest = hashlib.sha256(b"%d" % seq).hexdigest()
            kind, members = "command", command(seq, digest) | {"key": digest[:24]}
            if seq == count:
                public = key.public_key().public_bytes_raw().hex()
                kind, members = "checkpoint", {"public_key": public}
            entry = {"v": 1, "seq": seq, "kind": kind, "time": when, "prev": head} | members
            body = json.dumps(entry, separators=(",", ":")).removesuffix("}")
            if seq == count:
                signature = key.sign(f"turnwatch ledger 1\n{body}".encode())
                body += f',"signature":"{signature.hex()}"'
            head = hashlib.sha256(body.encode()).hexdigest()
            yield seq, f'{body},"hash":"{head}"}}'

    with closing(sqlite3.connect(state / DATABASE)) as db, db:
        last = json.loads(db.execute("SELECT line FROM ledger ORDER BY seq DESC").fetchone()[0])
        rows = lines(last["seq"], last["hash"], last["time"])
        db.executemany("INSERT INTO ledger (seq, line) VALUES (?, ?)", rows)


def starting_run(folder: Path) -> None:
    with sidecar_on(folder):
        pass  # it makes the store and the key
    lengthen(folder / "state", LONG_LEDGER)
    path, name = folder / "own.jsonl", f"a `run` starting on {LONG_LEDGER:,} entries"
    with sidecar_on(folder) as (sidecar, _):
        with measured(name, sidecar.url, folder) as committed, running(sidecar.state, path) as run:
            run.stdout.readline()
            append(path, Own()(Shell("started")))
            eventually(lambda: "started" in committed, PATIENCE_SECONDS)
            run.communicate()  # it signs as it ends, so by then it has verified the chain
        assert not sidecar.logged("tampered"), "a broken chain is not verified to its end"


def unread_errors(folder: Path) -> None:
    transcripts = folder / "transcripts"
    transcripts.mkdir(parents=True)
    options = (transcripts, "--policy", policy_file(folder))
    with (
        closing(UnreadPipe(folder / "errors")) as pipe,
        watching_unheard(folder / "state", pipe, *options, preexec_fn=on_one_core) as url,
        measured("a standard error that nobody reads", url, folder),
    ):
        pipe.fill()
        append(transcripts / "loop.jsonl", Own()(*looping(20)))  # decisions are logged
        time.sleep(HELD_SECONDS)
        pipe.drain()


def is_chained(committed: dict[str, float]) -> bool:
    return any(key.startswith("cat > ") for key in list(committed))


def large_heredoc(folder: Path) -> None:
    text = Own()(large_step())
    with (
        sidecar_on(folder) as (sidecar, _),
        measured("a heredoc of 1.8 MB", sidecar.url, folder) as committed,
    ):
        append(folder / "transcripts" / "large.jsonl", text)
        eventually(lambda: is_chained(committed), PATIENCE_SECONDS)


def large_request(folder: Path, name: str, step: object) -> None:
    body = HookTask().body(Own()(step))
    with (
        sidecar_on(folder) as (sidecar, _),
        measured(name, sidecar.url, folder) as committed,
        posted(sidecar.url, body),
    ):
        eventually(lambda: is_chained(committed), PATIENCE_SECONDS)


def main(folder: Path) -> None:
    for stall in (suspended_run, starting_run, unread_errors, large_heredoc):
        stall(folder / stall.__name__)
    large_request(folder / "command", "a /hook body of 4 MB: one command", large_step(2_000_000))
    calls = [{"command": f"ls part_{n}", "exit_code": 0} for n in range(15_000)]
    turn = {"type": "turn", "calls": [*calls, {"command": "cat > last", "exit_code": 0}]}
    large_request(folder / "calls", "a /hook body of 15,000 calls", turn)
