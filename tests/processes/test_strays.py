import os
import subprocess
import sys

import pytest

from tests.live import eventually
from tests.transcripts import append
from turnwatch.processes import system
from turnwatch.processes.stop import stop_tree
from turnwatch.processes.strays import Strays
from turnwatch.processes.system import Process

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="start times are read in ticks")

OURS = {"CLAUDE_CODE_SESSION_ID": "ours"}


@pytest.fixture
def start(tmp_path):
    started = []

    def launch(variables, script="echo; read line", name="job"):
        command = ["sh", append(tmp_path / str(len(started)) / name, script)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        variables = {"PATH": os.defpath} | variables
        started.append(subprocess.Popen(command, env=variables, start_new_session=True, **pipes))
        started[-1].stdout.readline()
        return started[-1]

    yield launch
    for process in started:
        process.communicate()


async def stop(agent):
    async def record(_):
        pass

    with Process.hold(agent.pid) as held:
        return await stop_tree(held, record=record, strays=Strays.of(held, "ours", None))


async def test_only_the_sessions_own_commands_are_ended(start, tmp_path):
    older = start(OURS)
    eventually(lambda: system.status(start({}).pid).since > system.status(older.pid).since + 0.02)
    agent = start({})
    stray = start(OURS)
    nested = append(tmp_path / "codex", "echo; read line")
    untied = [start({"GEMINI_CLI": "1"}), start(OURS, f"sh {nested}; true")]
    others = [
        older,
        start({}),
        start({"CLAUDE_CODE_SESSION_ID": "theirs"}),
        start(OURS | {"CODEX_SESSION_ID": "a nested agent's"}),
        start(OURS, name="claude"),
        start(OURS, name="turnwatch"),
    ]
    result = await stop(agent)
    assert (result.gone, result.signalled, stray.wait(30)) == (True, 2, -15)
    assert [each.poll() for each in untied + others] == [None] * 8
    assert {each.pid for each in untied} <= set(result.untied)
    assert not {each.pid for each in others} & set(result.untied)


async def test_a_variable_that_the_agent_inherited_ties_nothing(start):
    agent, sibling = start(OURS), start(OURS)
    assert (await stop(agent)).signalled == 1
    assert sibling.poll() is None
