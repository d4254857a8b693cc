import os
import subprocess

import psutil
import pytest

from tests import needs
from tests.transcripts import append
from turnwatch.core.formats.registry import FORMATS
from turnwatch.processes import system
from turnwatch.processes.search import find_process
from turnwatch.processes.stop import stop_tree, thaw
from turnwatch.processes.system import Process


@pytest.fixture(params=[True, False], ids=["native", "portable"], autouse=True)
def platform(request, monkeypatch):
    """Each test also goes through what stands in for /proc and pidfds on macOS."""
    if not request.param:
        needs.program("lsof")
        monkeypatch.setattr(system, "HAS_PROC", False)


async def test_a_tree_that_keeps_forking_is_recorded_and_ended():
    recorded = []

    async def record(processes):
        recorded.extend(processes)

    script = "trap '' TERM; echo; for n in $(seq 200); do sleep 30 & sleep 0.01; done"
    with subprocess.Popen(  # noqa: ASYNC220
        ["sh", "-c", script], stdout=subprocess.PIPE, start_new_session=True
    ) as root:
        root.stdout.readline()
        with Process.hold(root.pid) as held:
            result = await stop_tree(held, record=record, term_seconds=0.2)
    assert result.gone
    assert result.killed <= len(recorded)
    assert not [each for each in system.snapshot().values() if each.session == root.pid]


async def test_nothing_is_frozen_unless_it_was_recorded_first(agent):
    async def full(_):
        raise OSError("the disk is full")

    idle = agent()
    with Process.hold(idle.pid) as held:
        result = await stop_tree(held, record=full)
    assert (result.gone, result.error) == (False, "the stop was given up: the disk is full")
    assert psutil.Process(idle.pid).status() != psutil.STATUS_STOPPED


def test_a_reused_pid_is_another_process(agent):
    idle = agent()
    with pytest.raises(ProcessLookupError):
        Process.hold(idle.pid, "an earlier start")
    assert thaw([(idle.pid, "an earlier start")]) == 0


def found(path, format, cwd=None):
    process = find_process(path, FORMATS[format], "session", cwd)
    if isinstance(process, str):
        return process
    with process:
        return process.pid


def test_a_writer_is_tied_to_a_transcript_and_a_reader_is_not(agent, folder):
    writer = agent(folder / "a.jsonl")
    agent(prelude=f"reading = open({str(folder / 'a.jsonl')!r})\n")
    assert found(folder / "a.jsonl", "codex") == writer.pid


def test_copilots_lock_file_ties_a_process(agent, folder):
    copilot, path = agent(), append(folder / "session" / "events.jsonl", "")
    assert "no live lock file" in found(path, "copilot")
    append(path.with_name(f"inuse.{copilot.pid}.lock"), "")
    assert found(path, "copilot") == copilot.pid


def test_gemini_is_found_by_its_working_folder(folder, tmp_path):
    script = append(tmp_path / "gemini", "echo; read line\n")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["sh", script], cwd=folder, **pipes) as gemini:
        gemini.stdout.readline()
        path = append(folder / "a.jsonl", "")
        assert found(path, "gemini", os.fspath(folder)) == gemini.pid
        assert "no gemini works" in found(path, "gemini", os.fspath(tmp_path))
