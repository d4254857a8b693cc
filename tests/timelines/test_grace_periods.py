"""What happens in a grace period decides the stop. The clock is advanced, and not waited for."""

import shutil
from contextlib import asynccontextmanager

import pytest

from tests.inside import ENFORCING, metric, sidecar_inside, until
from tests.live import entries, policy_file
from tests.scenes import continuing
from tests.transcripts import Claude, Own, Say, Shell, looping

GRACE = 40
SHARED = [Shell(f"cat shared_{n}", 0, f"line {n}") for n in range(3)]


@pytest.fixture
def enforcing(monkeypatch, state, folder, tmp_path):
    policy = str(policy_file(tmp_path, f"grace_seconds = {GRACE}"))
    return lambda: sidecar_inside(monkeypatch, state, folder, policies=[policy], **ENFORCING)


@pytest.fixture
def condemned(enforcing, agent, folder, state):
    """Gives the sidecar, and an agent that has looped for 20 turns and is in its grace period."""

    @asynccontextmanager
    async def start(writer, name="a.jsonl"):
        async with enforcing() as sidecar:
            looper = agent(folder / name)
            looper.write(writer(*looping(20)))
            await until(lambda: len(entries(state, "command")) == 20)
            await until(lambda: entries(state, "decision", tier=3))
            yield sidecar, looper

    return start


def results(state):
    return [entry["result"] for entry in entries(state, "stop")]


async def test_the_stop_comes_after_the_grace_period(condemned, state):
    async with condemned(Own()) as (sidecar, looper):
        await sidecar.clock.advance(GRACE // 4)
        assert (looper.alive, results(state)) == (True, [])
        await sidecar.clock.advance(GRACE - GRACE // 4)
        await until(lambda: not looper.alive, GRACE // 2)
        (stop,) = await until(lambda: entries(state, "stop"))
    (decision,) = entries(state, "decision", tier=3)
    assert stop["time"] > decision["time"]
    assert stop["by"] == "policy"


async def test_a_run_that_finishes_meanwhile_is_left_alone(condemned, state):
    async with condemned(writer := Own()) as (sidecar, looper):
        looper.write(writer(Say("I give up.")) + writer.end())
        await until(lambda: all(each.run.ended for each in sidecar.registry.states.values()))
        await sidecar.clock.advance(GRACE)
        await until(lambda: results(state))
    assert (looper.alive, results(state)) == (True, ["finished"])


async def test_renaming_a_condemned_transcript_keeps_the_stop(condemned, folder, state):
    async with condemned(Claude()) as (sidecar, _):
        (run,), moved = sidecar.registry.states, folder / "b.jsonl"
        (folder / "a.jsonl").rename(moved)
        await until(lambda: sidecar.registry.path_of(run) == moved)
        await sidecar.clock.advance(GRACE)
        assert await until(lambda: results(state)) == ["stopped"]
        assert (len(entries(state, "command")), await metric(sidecar, "turns_total")) == (20, 20)


async def test_a_stop_that_is_due_says_that_the_transcript_cannot_be_read(
    condemned, folder, tmp_path, state
):
    async with condemned(Own(), "sub/a.jsonl") as (sidecar, looper):
        (folder / "sub").rename(tmp_path / "away")
        (folder / "sub").symlink_to("sub")
        await sidecar.clock.advance(GRACE)
        stops = await until(lambda: entries(state, "stop"))
    assert "transcript is gone" in stops[0]["reason"]
    assert looper.alive


async def test_deleting_a_copy_of_a_condemned_transcript_changes_nothing(condemned, folder, state):
    async with condemned(Claude()) as (sidecar, looper):
        copy = shutil.copy(folder / "a.jsonl", folder / "copy.jsonl")
        assert await sidecar.reader.catch_up(copy, 40)
        assert await metric(sidecar, "transcripts") == 2
        copy.unlink()
        assert not await sidecar.reader.catch_up(copy, 40)
        await sidecar.clock.advance(GRACE)
        await until(lambda: {"stopped", "finished"} & set(results(state)))
        assert "finished" not in results(state)
        await until(lambda: not looper.alive)
    assert entries(state, "stop", result="stopped")[0]["path"] == str(folder / "a.jsonl")


async def test_a_condemned_run_whose_transcript_is_deleted_has_not_finished(
    condemned, folder, state
):
    async with condemned(Claude()) as (sidecar, looper):
        (folder / "a.jsonl").unlink()
        await sidecar.clock.advance(GRACE)
        await until(lambda: results(state))
    assert (looper.alive, results(state)) == (True, ["withheld"])


@pytest.mark.parametrize(
    ("loops", "forked_late"),
    [("original", False), ("fork", False), ("original", True)],
    ids=["the original loops", "the fork loops", "forked once the original is condemned"],
)
async def test_of_two_forks_only_the_one_that_loops_dies(
    enforcing, agent, folder, state, loops, forked_late
):
    writers = {"original": Claude("original"), "fork": continuing("fork")}
    (works,) = writers.keys() - {loops}
    start = writers["original"](*SHARED)

    async def go_on(name, command):
        agents[name].write(writers[name](Shell(command, 0, f"what {command} shows")))
        await until(lambda: entries(state, "command", command=command) or not agents[name].alive)

    async def fork():
        agents["fork"].write(start.replace('"sessionId": "original"', '"sessionId": "fork"'))
        await go_on("fork", "ls fork")

    async with enforcing() as sidecar:
        agents = {name: agent(folder / f"{name}.jsonl") for name in writers}
        agents["original"].write(start)
        await go_on("original", "ls original")
        if not forked_late:
            await fork()
        agents[loops].write(writers[loops](*looping(25)))
        await until(lambda: entries(state, "decision", tier=3))
        if forked_late:
            await fork()
        await go_on(works, "ls later")
        await sidecar.clock.advance(GRACE)
        await until(lambda: results(state) and not agents[loops].alive)
        assert not any(each.stop_pending for each in sidecar.registry.states.values())

    assert agents[works].alive
    ids = {name: entries(state, "command", command=f"ls {name}")[0]["run"] for name in writers}
    assert ids["original"] != ids["fork"]
    assert not entries(state, "decision", run=ids[works])
    assert len(entries(state, "stop", run=ids[loops], result="stopped")) == 1
    assert [len(entries(state, "command", command=step.command)) for step in SHARED] == [1, 1, 1]
