"""Live and offline are one core: a transcript that arrives in pieces gives what it gives whole."""

import random
import time

from tests.chained import commands_in
from tests.live import policy_file
from tests.transcripts import FAILED, PASSED, Claude, Edit, Own, Say, Shell, append
from turnwatch.files.policies import load_policy
from turnwatch.offline.replay import replay_file
from turnwatch.store.store import Store

STEPS = [
    *[Shell("pytest -q", 1, FAILED)] * 8,
    Shell("pytest -q | tail -1", 0, PASSED, say="The fix is done, naïvely."),
    Shell("sleep 5"),
    Edit("src/a.py"),
    Edit("src/b.py"),
]


def random_transcript(chance):
    writer = chance.choice([Claude, Own])()
    text = writer(*chance.choices(STEPS, k=chance.randint(5, 40)), Say("All tests pass."))
    if isinstance(writer, Claude):
        text += writer.prompt("And another thing.") + writer(*chance.choices(STEPS, k=20))
    else:
        text += writer.end()  # An alarm waits for the run's end, which a replay takes for granted.
    return text.encode()


def test_pieces_give_the_same_signals_decisions_and_entries(watch, folder, tmp_path, state):
    chance, policy = random.Random(7), policy_file(tmp_path)
    sidecar = watch(folder, "--policy", policy)
    unwritten = {folder / f"{n}.jsonl": random_transcript(chance) for n in range(20)}
    paths = list(unwritten)
    while unwritten:
        path = chance.choice(list(unwritten))
        size = chance.choice([1, 7, 300, 5000])
        append(path, unwritten[path][:size])
        if not (rest := unwritten.pop(path)[size:]):
            continue
        unwritten[path] = rest
        time.sleep(chance.choice([0, 0, 0.01]))
    assert sidecar.stop() == 0

    assert len(sidecar.entries("decision", tier=3)) > 5
    for path in paths:
        chained = sidecar.entries("command", path=str(path))
        whole = [each.members() | {"key": each.key} for each in commands_in(path)]
        assert [{key: entry[key] for key in whole[0]} for entry in chained] == whole
        for run in replay_file(path, load_policy(policy)):
            live = sidecar.entries("decision", run=run.trace.id)
            assert [(d["tier"], d["turn"], d["rule"]) for d in live] == [
                (d.tier, d.turn, d.rule) for d in run.decisions
            ]
            with Store(state, create=False) as store:
                looks = store.runs.looks(run.trace.id, "watch")
            assert looks == list(zip(run.trace.looks, run.scores, strict=True))
