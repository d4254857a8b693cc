"""Sessions with forks, copies, subagents, resumes and restarts have one total in every view."""

import random
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from tests.account.test_caps import capped, work
from tests.live import eventually
from tests.transcripts import Claude, Say, append, objects


class World:
    """Makes Claude Code sessions at random, in which each response costs a dollar."""

    def __init__(self, folder, seed):
        self.dollars = 0
        self._folder, self._random = folder, random.Random(seed)
        self._clock = datetime.now(UTC) - timedelta(hours=5)
        self._sessions = []

    def go_on(self, steps):
        for _ in range(steps):
            moves = [self._fork, self._copy, self._delegate, self._resume]
            self._random.choice([self._start, *moves] if self._sessions else [self._start])()

    def _new_id(self):
        return str(uuid.UUID(int=self._random.getrandbits(128)))

    def _run(self, session, **extra):
        """The records of a prompt and its turns."""
        self._clock += timedelta(minutes=7)
        writer, turns = Claude(self._new_id(), self._clock, **extra), self._random.randint(1, 4)
        self.dollars += turns + 1
        text = writer(*work(turns), Say("That is all.")).replace("claude-test", "depot-1")
        text = text.replace('"msg_', f'"msg_{writer.session}_')
        return text.replace(f'Id": "{writer.session}"', f'Id": "{session}"')

    def _path(self, session):
        return self._folder / f"{session}.jsonl"

    def _start(self):
        self._sessions.append(session := self._new_id())
        append(self._path(session), self._run(session))

    def _resume(self):
        session = self._random.choice(self._sessions)
        append(self._path(session), self._run(session))

    def _delegate(self):
        session, agent = self._random.choice(self._sessions), self._new_id()[:8]
        path = self._folder / session / "subagents" / f"agent-{agent}.jsonl"
        append(path, self._run(session, isSidechain=True, agentId=agent))

    def _copy(self):
        original = self._path(self._random.choice(self._sessions))
        append(self._folder / self._new_id() / original.name, original.read_text())

    def _fork(self):
        """It may leave in the middle of a run, and it may have lost its start to a compaction."""
        original, fork = self._random.choice(self._sessions), self._new_id()
        lines = self._path(original).read_text().splitlines(keepends=True)
        first, last = sorted(self._random.sample(range(len(lines) + 1), 2))
        kept = "".join(lines[first * self._random.randint(0, 1) : last])
        own = self._run(fork).splitlines(keepends=True)[self._random.randint(0, 1) :]
        append(
            self._path(fork), kept.replace(f'Id": "{original}"', f'Id": "{fork}"') + "".join(own)
        )
        self._sessions.append(fork)


@pytest.mark.parametrize("seed", range(4))
def test_every_view_gives_the_true_total(watch, turnwatch, folder, tmp_path, state, seed):
    def rows(*arguments):
        return objects(turnwatch(*arguments, "--json").stdout)

    world, priced, counted = World(folder, seed), ("--policy", capped(tmp_path, "")), 0
    for _ in ("a start", "a restart"):
        world.go_on(8)
        sidecar = watch(folder, *priced)
        world.go_on(8)
        sidecar.has_read(world.dollars - counted)
        eventually(lambda s=sidecar: not s.api("overview").json()["catching_up"])
        assert sidecar.api("overview").json()["summary"]["cost"] == world.dollars
        assert sidecar.metric("cost_dollars_total") == world.dollars - counted
        sidecar.stop()
        counted = world.dollars

    views = {
        "status": sum(row["cost"] for row in rows("status", "--state", state, "--limit", 999)),
        "replay": sum(row["cost"] for row in rows("replay", folder, *priced)),
        "report": rows("report", folder, *priced)[0]["dollars"],
        "report, again": rows("report", folder, *priced)[0]["dollars"],
        "report of the state": rows("report", "--state", state)[0]["dollars"],
        "report of both": rows("report", folder, "--state", state, *priced)[0]["dollars"],
    }
    for by in ("project", "model", "day", "session"):
        groups = [row for row in rows("report", folder, *priced, "--by", by) if "by" in row]
        views[by] = sum(row["dollars"] for row in groups if row["type"] == "group")
    assert views == pytest.approx(dict.fromkeys(views, world.dollars))
