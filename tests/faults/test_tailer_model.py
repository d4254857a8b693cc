"""The follower against a model: whatever is done to a path, it tells what is there now."""

import itertools
import tempfile
from pathlib import Path

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule

from tests.transcripts import Own, Shell, append
from turnwatch.core.events import Call, Skipped
from turnwatch.transcripts.follower import Follower


class Tailing(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name, "a.jsonl")
        self.follower = Follower(self.path)
        self.numbers = itertools.count()
        self.view = []  # what the follower has told of the transcript that is there now
        self.ever = set()
        self.owed = set()  # whole lines of a file that was being followed when it was renamed
        self.begin()

    def begin(self):
        self.writer, self.unwritten, self.commands = Own(), b"", []
        self.followed = False

    def written(self):
        whole = self.path.read_bytes().rpartition(b"\n")[0] if self.path.exists() else b""
        return [command for command in self.commands if f'"{command}"'.encode() in whole]

    @rule(lines=st.integers(0, 3), share=st.sampled_from([0.1, 0.5, 0.99, 1]), big=st.booleans())
    def write(self, lines, share, big):
        for _ in range(lines):
            self.commands.append(f"step {next(self.numbers)}")
            self.unwritten += self.writer(Shell(self.commands[-1], 0, "é" * 30_000 * big)).encode()
        count = int(share * len(self.unwritten))
        append(self.path, self.unwritten[:count])
        self.unwritten = self.unwritten[count:]

    @rule(how=st.sampled_from(["truncate", "rotate", "delete"]))
    @precondition(lambda self: self.path.exists())
    def start_another(self, how):
        if how == "rotate":
            self.owed |= set(self.written()) if self.followed else set()
            self.path.rename(self.path.with_suffix(f".{next(self.numbers)}"))
        elif how == "delete":
            self.path.unlink()
        else:
            self.path.write_bytes(b"")
        self.begin()

    @rule()
    @precondition(lambda self: self.path.exists())
    def replace_with_a_copy(self):
        append(self.path.with_suffix(".new"), self.path.read_bytes()).replace(self.path)
        self.followed = False

    @rule()
    def read(self):
        more = True
        while more:
            batch = self.follower.poll()
            assert not any(isinstance(event, Skipped) for event in batch.events)
            assert batch.restarted != "edited"
            told = [event.command for event in batch.events if isinstance(event, Call)]
            assert not (told and batch.history)
            assert self.ever.isdisjoint(told)
            self.ever.update(told)
            self.view = told if batch.restarted or batch.gone else self.view + told
            more = batch.more
        self.followed = bool(self.written())
        assert self.view == self.written() or not self.followed
        assert self.owed <= self.ever

    def teardown(self):
        self.folder.cleanup()


TestTailing = pytest.mark.faults(Tailing.TestCase)
