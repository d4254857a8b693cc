"""Score 1 never changes: thresholds that people calibrated hold for its exact values only.

score_1.json is what release af8b1b0 printed for these runs. Never compute it anew. A change that
fails here belongs in a new version of the score.
"""

import hashlib
import json
from pathlib import Path

import pytest

from tests.transcripts import Claude, Edit, Own, Say, Shell, append, objects

GOLDEN = Path(__file__).with_name("score_1.json")

POLICIES = {
    "as shipped": "version = 1\n[score]\nversion = 1\n",
    "with its own windows and weights": (
        "version = 1\n[signals]\nprogress_window = 60\nwait_allowance = 7\n"
        "[score]\nversion = 1\n[score.weights]\nlooping = 0.4\nmonotony = 3.0\nsearching = 1.1\n"
    ),
}

FAILING = Shell("pytest -q", 1, "FAILED tests/test_ship.py::test_weight\n1 failed")
PASSING = Shell("make lint", 0, "all checks passed")

# Each differs from one try to the next only in what the score masks.
NOISE = [
    "on 2025-03-{n:02}",
    "at 12:30:{n:02}.5",
    "took {n}.5s",
    "took {n}ms",
    "took {n} ms",
    "took {n} seconds",
    "pid={n}",
    "process {n} died",
    "daemon[{n}]: down",
    "retry {n}",
    "attempt {n}",
    "in /tmp/tmpabcde{n}",
    "object 0x00007f00000000{n:02}",
    "commit 3fa9c1d{n:02}",
    "since 17000000{n:02}",
]


def lines(name, count, width=0):
    return "\n".join(f"{name} holds item {n}".ljust(width, ".") for n in range(count))


def turn(*calls):
    return {"type": "turn", "calls": list(calls)}


def shell(command, output="", **more):
    return {"command": command, "output": output} | more


def view(path, first_line):
    text = "\n".join(f"{first_line + n}\tstatement_{n}()" for n in range(30))
    given = {"path": path, "from": first_line}
    return turn({"tool": "view", "kind": "read", "input": given, "output": text, "status": "ok"})


def mixed(turns):
    """Drawn with a hash, which no version of Python changes."""
    for n in range(turns):
        kind, which, size = hashlib.sha256(b"%d" % n).digest()[:3]
        yield [
            FAILING,
            PASSING,
            Edit(f"src/part_{which % 9}.py"),
            Shell(f"cat src/part_{which % 12}.py", 0, lines(f"part {which % 12}", size // 3)),
            Shell(f"cd src && grep -rn name_{which} .", 0, lines(f"name {which}", size % 7)),
            Shell(f"sed -i s/a/b/ src/part_{which % 14}.py"),
            Shell("sleep 5"),
        ][kind % 7]


def cycle(length):
    return [Shell(f"./probe {n}", 1, f"case {n} is wrong") for n in range(length)] * 2 + [
        Shell(f"./probe {n}", 1, f"case {n} is wrong") for n in range(4)
    ]


def touching(files):
    """Changes so many files, and then the first of them again."""
    names = [f"f{n}" for n in range(files)]
    many = [Shell(f"touch {' '.join(names[at : at + 30])}") for at in range(0, files, 30)]
    return [*[FAILING] * 4, *many, Edit("f0"), FAILING]


def with_jobs(count):
    """The newest jobs end, so only whether the first is remembered makes the rest polls."""
    started = [shell(f"./job {n}", id=f"job{n}", status="running") for n in range(count)]
    ended = [{"type": "result", "call": f"job{n}", "exit_code": 0} for n in range(1, count)]
    return [*[FAILING] * 5, turn(*started), *ended, *[Shell("cat log", 0, "busy")] * 4]


RUNS = {
    "a loop that outlasts every window": [FAILING] * 65,
    "steady work": [
        step
        for n in range(10)
        for step in (Shell(f"cat f{n}", 0, lines(f"f{n}", 40)), Edit(f"f{n}"), PASSING)
    ],
    "a loop, then recovery": [FAILING] * 12 + [Edit(f"f{n}") for n in range(42)],
    "edits that do not help": [Edit("ship.py"), FAILING, PASSING] * 8,
    "a search in many places": [
        Shell(f"grep -rn word_{n} .", 0, lines(f"word {n // 2}", 90)) for n in range(110)
    ],
    "results that are about half new": [
        Shell(f"./report {n}", 0, f"{lines('old', 20)}\n{lines(f'new {n}', 14 + n)}")
        for n in range(12)
    ],
    "long results": [FAILING] * 4
    + [Shell(f"cat long{n}", 0, lines(f"l{n}", 150 + 50 * n)) for n in range(4)]
    + [Shell(f"cat wide{n}", 0, lines(f"w{n}", 120, 49 + 25 * n)) for n in range(4)],
    "one long line that changes just out of sight, then just in it": [
        Shell(f"./dump {at}", 1, f"{'x' * at}{n}{'x' * 5000}") for at in (4000, 3999) for n in range(5)
    ],
    "noise": [
        Shell(f"./try {kind}", 1, text.format(n=n))
        for kind, text in enumerate(NOISE)
        for n in (11, 12, 13)
    ],
    "numbers that matter": [Shell("pytest", 1, f"{20 - n} failed") for n in range(12)] + [FAILING] * 3,
    "a file viewed as its lines move": [view("ship.py", n) for n in range(1, 12)],
    "a cycle of 64 calls": cycle(64),
    "a cycle of 65 calls": cycle(65),
    "256 files": touching(256),
    "257 files": touching(257),
    "many files in one command": [FAILING] * 4
    + [Shell(f"touch {' '.join(f'f{n}' for n in range(40))}"), Edit("f31"), FAILING, Edit("f32")],
    "waiting beyond the allowance": [FAILING] * 5 + [Shell("sleep 30"), Shell("cat log", 0, "busy")] * 56,
    "16 jobs": with_jobs(16),
    "17 jobs": with_jobs(17),
    "parallel calls": [
        turn(shell("make", "error", exit_code=2), shell(f"ls d{n // 3}", f"d{n // 3}", exit_code=0))
        for n in range(14)
    ],
    "no exit codes": [Edit("a.py"), Shell("./a", None, "ValueError"), Shell("./b", None, "fine"), Shell("./c", None)] * 5,
    "talk without calls": [FAILING, Say("Let me think."), Say("Let me think again.")] * 5,
    "all kinds": list(mixed(120)),
}  # fmt: skip


def transcripts():
    for name, steps in RUNS.items():
        yield name, Own(session="golden")(*steps)
    yield "all kinds, by Claude Code", Claude(session="golden")(*mixed(60), Say("I stop here."))


def scores(turnwatch, folder, policy):
    """By run, each turn's score."""
    for name, text in transcripts():
        append(folder / f"{name}.jsonl", text)
    file = append(folder / "policy.toml", POLICIES[policy])
    done = turnwatch("replay", folder, "--policy", file, "--signals", "--json", "--jobs", 1)
    assert done.returncode == 0, done.stderr
    return {
        Path(run["path"]).stem: [row["score"] for row in run["signals"]]
        for run in objects(done.stdout)
    }


@pytest.mark.parametrize("policy", POLICIES)
def test_every_turn_has_the_score_that_the_release_gave_it(turnwatch, folder, policy):
    assert scores(turnwatch, folder, policy) == json.loads(GOLDEN.read_text())[policy]
