"""`audit` beside `coherence audit`, `replay`, and how both scale."""

import compileall
import gzip
import subprocess
import sys
import time
from pathlib import Path

import turnwatch
from bench.common import TURNWATCH, cost, report, write_session, write_wordy_session
from tests.transcripts import FAILED, Claude, Say, Shell
from turnwatch.core.audit.prose.grammar import assertions
from turnwatch.core.shell import effects, outcomes, parse

RIVAL = "coherence-check==0.11.1"
FLOOR = """
import sys, msgspec
for path in sys.argv[1:]:
    for line in open(path, "rb", buffering=1 << 20):
        try: msgspec.json.decode(line)
        except ValueError: pass
"""
RIVAL_LOOP = """
import contextlib, sys
from importlib.metadata import entry_points
(command,) = entry_points(group="console_scripts", name="coherence")
main = command.load()
for path in sys.argv[1:]:
    sys.argv = ["coherence", "audit", path, "--json"]
    with contextlib.suppress(SystemExit):
        main()
"""
AWKWARD_COMMANDS = ("a | ", "a && ", ")", "$(", "'a' ", "a <<E\nE\n", "sed s/a/b/ ", "x=1 ")
AWKWARD_PROSE = ("tests pass and ", "`", "| ✅ ", "I pushed, ", "a", "- [x] lint\n", '"')
# Each is repeated to fill a reply, with a new number for every #.
LONG_REPLIES = (
    "✅ tests\n",
    "All # tests pass. ",
    "created part_#.py\n",
    "tests pass and ",
    "they pass, " * 60 + "#. ",
    "✅" * 690 + "#\n",
    "#\n",
)
# What a file begins with, and what is repeated after that.
OVERSIZED = {
    "empty records": ("", "{}\n"),
    "the same in a transcript": (Claude()(), "{}\n"),
    "stray lines": (Claude()(), "oops\n"),
    "blank lines": (Claude()(), "\n"),
    "one line": (Claude()(), "x"),
    "one document": ('{"messages": [', "{},"),
}


def install_rival(folder: Path) -> Path:
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    pip = [folder / "bin/pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, RIVAL], check=True)
    return folder / "bin"


def compare(name: str, files: list[Path], rival: Path, target: int) -> None:
    """Its command takes one file, so it is run once for each."""
    ours = cost(TURNWATCH, "audit", *files, "--json").seconds
    theirs = sum(
        cost(rival / "coherence", "audit", file, "--json", rounds=1).seconds for file in files
    )
    floor = cost(sys.executable, "-c", FLOOR, *files).seconds
    times = f"{ours:.2f} s against {theirs:.2f} s; JSON alone {floor:.2f} s"
    report(f"audit, {name}", f"{theirs / ours:.1f}x: {times}", theirs / ours >= target)
    if len(files) > 1:
        looped = cost(rival / "python", "-c", RIVAL_LOOP, *files).seconds
        report("  with its starts taken away", f"{looped / ours:.1f}x: against {looped:.2f} s")


def replay(name: str, files: list[Path]) -> None:
    speed = sum(path.stat().st_size for path in files) / 1e6
    speed /= cost(TURNWATCH, "replay", *files, "--json").seconds
    report(f"replay, {name}", f"{speed:.0f} MB/s")


def scaling(folder: Path) -> None:
    sizes = {
        "commands": [(2000, 20, 4), (20_000, 20, 40)],
        "claims": [(4000, 300, 8), (4000, 3000, 8)],
        "bytes": [(750, 80, 20), (750, 80, 200)],
    }
    for what, pair in sizes.items():
        files = [write_session(folder / f"{n}.jsonl", *size) for n, size in enumerate(pair)]
        for command in ("audit", "replay"):
            small, large = (cost(TURNWATCH, command, file, "--json", rounds=2) for file in files)
            growth, memory = large.seconds / small.seconds, large.megabytes / small.megabytes
            figure = f"{growth:.1f}x the time; {small.megabytes:.0f} to {large.megabytes:.0f} MB"
            report(f"{command}, ten times the {what}", figure, growth <= 12 and memory < 1.5)


def awkward_input() -> None:
    def shell(text: str) -> None:
        outcomes(script := parse(text), 0)
        effects(script)

    for name, read, pieces in (
        ("shell", shell, AWKWARD_COMMANDS),
        ("prose", assertions, AWKWARD_PROSE),
    ):
        times = []
        for size in (60_000, 600_000):
            started = time.process_time()
            for piece in pieces:
                read(piece * (size // len(piece)))
            times.append(time.process_time() - started)
        growth = times[1] / times[0]
        report(f"awkward {name}, ten times as long", f"{growth:.1f}x the time", growth <= 12)


def long_replies(folder: Path) -> None:
    path, slowest = folder / "reply.jsonl", 0.0
    for piece in LONG_REPLIES:
        count = 10**6 // len(piece.replace("#", "10000").encode())
        reply = "".join(piece.replace("#", str(10_000 + n)) for n in range(count))
        path.write_text(Claude()(Shell("pytest", 1, FAILED), Say(reply)))
        slowest = max(slowest, cost(TURNWATCH, "audit", path, "--json", rounds=2).seconds)
    report("audit, 1 MB of claims in a reply", f"{slowest:.1f} s at worst", slowest < 2)


def oversized(folder: Path) -> None:
    path = folder / "oversized.jsonl.gz"
    for name, (start, piece) in OVERSIZED.items():
        megabyte = gzip.compress(piece.encode() * (10**6 // len(piece)))
        path.write_bytes(gzip.compress(start.encode()) + megabyte * 100)
        seconds, megabytes = cost(TURNWATCH, "audit", path, "--json", rounds=1)
        figure = f"{seconds:.1f} s, {megabytes:.0f} MB"
        report(f"audit, a gzip of 100 MB: {name}", figure, seconds < 10 and megabytes < 300)


def beside_rival(folder: Path, real: list[Path]) -> None:
    rival = install_rival(folder / "rival")
    compileall.compile_dir(turnwatch.__path__[0], quiet=1)  # as pip has done for the rival
    wordy = write_wordy_session(folder / "wordy.jsonl", 750, 31_500)
    compare(f"{wordy.stat().st_size / 1e6:.0f} MB, 750 outputs of 30 KB", [wordy], rival, 12)
    big = write_session(folder / "big.jsonl", 750, 80, 52)
    compare(f"{big.stat().st_size / 1e6:.0f} MB, 750 commands, 80 claims", [big], rival, 15)
    replay("the same", [big])
    if real:
        compare(f"{len(real)} real transcripts", real, rival, 3)
        replay("the same", real)


def main(folder: Path) -> None:
    scaling(folder)
    awkward_input()
    long_replies(folder)
    oversized(folder)
