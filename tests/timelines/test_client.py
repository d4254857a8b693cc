"""Batch runners: the Python API, and the real mini-swe-agent with a scripted model."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.alertmanager import free_port
from tests.live import ENFORCE, eventually, policy_file
from tests.repository import new_repository
from tests.transcripts import FAILED
from turnwatch.client import Task

FAILING = {"command": "pytest", "output": FAILED, "exit_code": 1}


def test_a_looping_task_is_advised_and_stopped_alone(watch, folder, tmp_path, state):
    sidecar = watch(folder, "--policy", policy_file(tmp_path), *ENFORCE)
    good, bad = Task("good", url=sidecar.url), Task("bad", url=sidecar.url)
    advice = []
    for turn in range(30):
        assert not good.step(command=f"PASSWORD=hunter2222 cat {turn}", output=f"line {turn}")
        if not bad.should_stop and not bad.step("Again.", **FAILING):
            advice.append(bad.take_advice())
    good.finish()
    bad.finish()

    assert "its score" in bad.reason
    assert ["failed in the same way" in text for text in advice if text] == [True]
    endings = {run["run"]: (run["phase"], run["ended"]) for run in sidecar.runs()}
    assert endings == {good.run: ("watching", "finished"), bad.run: ("stopped", "interrupted")}
    assert not [path for path in (state / "tasks").iterdir() if "hunter2222" in path.read_text()]


def test_a_task_warns_once_while_the_sidecar_is_down_and_loses_no_step(watch, folder, caplog):
    address = f"127.0.0.1:{free_port()}"
    task = Task(url=f"http://{address}")
    assert not any(task.step(**FAILING) for _ in range(3))
    first = watch(folder, "--listen", address)
    task.step(**FAILING)
    first.close()
    task.step(**FAILING)
    second = watch(folder, "--listen", address)
    task.finish()
    assert [(run["turns"], run["ended"]) for run in second.runs()] == [(5, "finished")]
    assert len(second.entries("command")) == 5
    Task(url=second.url).finish()
    (warning,) = [record for record in caplog.records if record.name == "turnwatch"]
    assert f"no sidecar answers at http://{address}" in warning.getMessage()


def test_a_task_that_is_refused_says_why(watch, folder, caplog):
    Task(url=watch(folder).url).step(calls=[{"command": "ls"}] * 30_000)
    assert "may add 32 MB" in caplog.text


@pytest.fixture
def mini(monkeypatch):
    monkeypatch.setenv("MSWEA_SILENT_STARTUP", "1")
    from minisweagent.agents.default import DefaultAgent
    from minisweagent.environments.local import LocalEnvironment
    from minisweagent.models.test_models import DeterministicModel, make_output

    def run(commands, cwd, wrap=lambda agent: agent, **config):
        script = [*commands, "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; echo done"]
        model = DeterministicModel(outputs=[make_output("Next.", [{"command": c}]) for c in script])
        templates = {"system_template": "Be brief.", "instance_template": "{{task}}"}
        agent = wrap(DefaultAgent)(
            model, LocalEnvironment(cwd=str(cwd)), cost_limit=0, **templates, **config
        )
        return agent.run("Fix it.")

    return run


def test_the_adapter_ends_one_task_of_four_and_keeps_its_patch(watch, folder, tmp_path, mini):
    from turnwatch.adapters.mini_swe import EXIT_STATUS, watched

    sidecar = watch(folder, "--policy", policy_file(tmp_path), *ENFORCE)

    def work(number):
        commands = [f"echo {n} > file{n}" for n in range(25)]
        if number == 0:
            commands = ["echo the-fix > fix.txt", *["cat missing"] * 60]
        repository = new_repository(tmp_path / f"task{number}")
        return mini(commands, repository, lambda agent: watched(agent, url=sidecar.url))

    with ThreadPoolExecutor(4) as workers:
        results = list(workers.map(work, range(4)))
    assert [result["exit_status"] for result in results] == [EXIT_STATUS, *["Submitted"] * 3]
    assert "+the-fix" in results[0]["submission"]
    runs = sidecar.runs()
    assert {(run["format"], run["model"]) for run in runs} == {("mini-swe-agent", "deterministic")}
    assert sorted(run["ended"] for run in runs) == ["finished"] * 3 + ["interrupted"]


def test_the_real_mini_swe_agent_is_followed_as_it_runs(watch, folder, tmp_path, mini):
    sidecar, go = watch(folder), tmp_path / "go"
    commands = ["exit 3", "echo fine", f"until [ -e {go} ]; do sleep 0.05; done"]
    with ThreadPoolExecutor(1) as worker:
        running = worker.submit(mini, commands, tmp_path, output_path=folder / "last.traj.json")
        try:
            eventually(lambda: len(sidecar.entries("command")) == 2)
        finally:
            go.touch()
        assert running.result()["exit_status"] == "Submitted"
    eventually(lambda: sidecar.runs()[0]["ended"] == "finished")
    assert [entry["exit_code"] for entry in sidecar.entries("command")] == [3, 0, 0, None]


def test_the_client_imports_only_the_standard_library():
    code = (
        "import json, sys; before = set(sys.modules); from turnwatch import Task\n"
        "print(json.dumps([name.partition('.')[0] for name in set(sys.modules) - before]))"
    )
    imported = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert set(imported) - set(sys.stdlib_module_names) == {"turnwatch"}
