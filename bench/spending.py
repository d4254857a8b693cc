"""`report` on a gigabyte of Claude Code sessions, beside ccusage."""

import json
import os
import re
import resource
import subprocess
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import count, cycle
from pathlib import Path
from typing import NamedTuple

from bench.common import TURNWATCH, report, steps
from tests.transcripts import Claude, Say

RIVAL = "ccusage@20.0.24"
BYTES = 10**9
CHANGED = 10
MODEL = "claude-sonnet-4-5-20250929"
# What must differ between the copies of a session, so that they are not counted once.
IDS = re.compile(r'("(?:uuid|parentUuid|sessionId|requestId)":"|"id":"msg_)')
DATES = re.compile(r'(?<="timestamp":")\d{4}-\d\d-\d\d')


class Timed(NamedTuple):
    seconds: float
    cpu: float
    output: str


def timed(home: Path, *command: object) -> Timed:
    """Runs a command on all cores, and counts the CPU time of its workers too."""

    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    started, before = time.perf_counter(), cpu()
    environment = {"HOME": str(home), "PATH": os.environ["PATH"]}
    output = subprocess.check_output(list(map(str, command)), env=environment, text=True)
    return Timed(time.perf_counter() - started, cpu() - before, output)


def compact(text: str) -> str:
    lines = (json.dumps(json.loads(line), separators=(",", ":")) for line in text.splitlines())
    return "".join(line.replace("claude-test", MODEL) + "\n" for line in lines)


def generated() -> Iterator[str]:
    """Gives sessions of about a megabyte, each with five prompts in the course of an hour."""
    for seed in range(12):
        text = ""
        for prompt in range(5):
            start = datetime(2026, 1, 5, 8 + seed, 12 * prompt, tzinfo=UTC)
            writer = Claude(f"s{seed}p{prompt}", start, cwd=f"/srv/project-{seed}")
            run = writer(*steps(40, 2, 4000, 5 * seed + prompt), Say("That is all."))
            run = run.replace('"msg_', f'"msg_{prompt}_')
            text += run.replace(f'Id": "{writer.session}"', f'Id": "s{seed}"')
        yield compact(text)


def fill(projects: Path, sessions: list[str]) -> list[Path]:
    """Writes copies of the sessions, with ids of their own, over ninety days."""
    files, size = list[Path](), 0
    for number, text in zip(count(), cycle(sessions)):
        day = datetime.now(UTC).date() - timedelta(days=1 + number % 90)
        files.append(path := projects / f"project-{number % 12}/{number}.jsonl")
        path.parent.mkdir(parents=True, exist_ok=True)
        size += path.write_bytes(DATES.sub(str(day), IDS.sub(rf"\g<1>{number}x", text)).encode())
        if size >= BYTES:
            break
    return files


def main(folder: Path, real: list[Path]) -> None:
    subprocess.run(["npm", "install", "--silent", "--prefix", folder / "rival", RIVAL], check=True)
    rival = folder / "rival/node_modules/.bin/ccusage", "claude", "daily", "--json", "--offline"
    ours = TURNWATCH, "report", "--since", "all", "--by", "day", "--json"
    sessions = [path.read_text("utf-8") for path in real] or list(generated())
    files = fill(folder / ".claude/projects", sessions)
    first = timed(folder, *ours)
    figure = f"{first.seconds:.0f} s, {first.cpu:.0f} s of CPU"
    report(f"report, 1 GB in {len(files):,} files, the first time", figure)
    size = sum(each.stat().st_size for each in (folder / ".cache").rglob("*"))
    report("  its index", f"{size / 1e6:.0f} MB")
    same = min(timed(folder, *ours) for _ in range(3))
    report("  with no file changed", f"{same.seconds:.2f} s, {same.cpu:.2f} s of CPU")
    rounds = []
    for _ in range(3):
        for path in files[:: len(files) // CHANGED][:CHANGED]:
            with path.open("a") as file:
                file.write("\n")
        rounds.append((timed(folder, *ours), timed(folder, *rival)))
    again, theirs = map(min, zip(*rounds, strict=True))
    report("  with ten files changed", f"{again.seconds:.2f} s", again.seconds < 1)
    figure = f"{again.cpu / theirs.cpu:.0%}: {again.cpu:.2f} s against {theirs.cpu:.2f} s"
    report("  its CPU time, of ccusage's", figure, again.cpu <= theirs.cpu / 3)
    tokens = json.loads(again.output.splitlines()[0])["tokens"]
    their_tokens = json.loads(theirs.output)["totals"]["totalTokens"]
    report("  tokens counted", f"{tokens:,} against {their_tokens:,}")
