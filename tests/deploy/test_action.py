import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests import needs
from tests.repository import new_repository
from tests.transcripts import Claude, Say, Shell, append


@pytest.fixture
def action(deploy):
    return deploy / "github-action"


def test_it_lints_and_no_input_reaches_a_shell_by_interpolation(action, tmp_path):
    needs.succeeds(
        "check-jsonschema", "--builtin-schema", "vendor.github-actions", action / "action.yml"
    )
    needs.succeeds("shellcheck", *action.glob("*.sh"), action.parent.parent / ".ci" / "run")
    steps = yaml.safe_load((action / "action.yml").read_text())["runs"]["steps"]
    assert not [step for step in steps if "${{" in step["run"]]

    repository = new_repository(tmp_path / "repository")
    (repository / "gate").symlink_to(action)
    step = {"uses": "./gate", "with": {"commands": "make test"}}
    workflow = {"on": "push", "jobs": {"gate": {"runs-on": "ubuntu-latest", "steps": [step]}}}
    append(repository / ".github" / "workflows" / "gate.yml", yaml.safe_dump(workflow))
    needs.succeeds("actionlint", cwd=repository)


def test_its_scripts_use_no_syntax_that_the_bash_of_macos_lacks(action):
    """That is 3.2. `job` takes away the builtins that it lacks."""
    later = (
        r"(?:declare|local) -\w*[Agn]|\$\{\w+(?:\[.\])?(?:\^|,|@\w)|\|&|&>>|;;?&|\[-\d+\]|\[\[ -v "
    )
    for script in map(Path.read_text, action.glob("*.sh")):
        assert not re.findall(later, script)
        # Under `set -u` it takes an empty array for an unset one.
        for name in re.findall(r"(\w+)=\(\)", script):
            assert f"${{{name}[@]+" in script or f"if ((${{#{name}[@]}}))" in script


@pytest.fixture
def job(action, tmp_path):
    """Run the action's steps as a runner would. Gives the status, the outputs and the summary."""
    definition = yaml.safe_load((action / "action.yml").read_text())
    repository = new_repository(tmp_path / "repository")
    # Tests reach no registry, so a Python that has turnwatch already stands in for pip's download.
    python = append(
        tmp_path / "python",
        f'#!/bin/sh\ncase "$3" in\n  venv) mkdir "$4/bin"; cp "$0" "$4/bin/python";;\n'
        f'  pip) printf "%s\\n" "$@" >{tmp_path}/pip-arguments\n'
        f'    eval test -f "\\${{$#}}/pyproject.toml" && ln -s {needs.program("turnwatch")} "${{0%/*}}";;\n'
        f'  *) exec {sys.executable} "$@";;\nesac\n',
    )
    python.chmod(0o755)

    def run(**given):
        inputs = {name: spec.get("default") for name, spec in definition["inputs"].items()}
        values = {
            f"inputs.{name}": value for name, value in (inputs | given | {"python": python}).items()
        }
        files = {name: tmp_path / name for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
        runner = os.environ | files | {"GITHUB_ACTION_PATH": action, "RUNNER_TEMP": tmp_path}
        runner["BASH_ENV"] = append(tmp_path / "bash-3.2", "enable -n mapfile readarray\n")
        for step in definition["runs"]["steps"]:
            env = {
                name: values[re.fullmatch(r"\${{ (.+) }}", v)[1]] for name, v in step["env"].items()
            }
            done = subprocess.run(
                ["bash", "-eo", "pipefail", "-c", step["run"]], cwd=repository, env=runner | env
            )
            outputs = dict(
                line.split("=", 1) for line in files["GITHUB_OUTPUT"].read_text().splitlines()
            )
            values |= {
                f"steps.{step['id']}.outputs.{name}": value for name, value in outputs.items()
            }
        return done.returncode, outputs, files["GITHUB_STEP_SUMMARY"].read_text()

    return run


def test_proven_commands_pass_and_their_ledger_verifies(job, turnwatch):
    status, outputs, summary = job(commands="true\r\n\n# a note\ntest 'a b' = \"a b\"\n")
    assert (status, outputs["result"], summary.count("| proven |")) == (0, "passed", 2)
    verified = turnwatch(
        "ledger", "verify", outputs["ledger"], "--public-key", outputs["public-key"]
    )
    assert verified.returncode == 0


def test_a_failure_even_in_a_pipe_fails_the_job_and_the_rest_still_runs(job):
    status, outputs, summary = job(commands="false | cat\ntrue")
    assert (status, outputs["result"]) == (1, "failed")
    assert "| failed |" in summary
    assert "| proven |" in summary


def test_a_contradicted_claim_fails_the_job_and_a_path_is_only_a_path(job, tmp_path):
    path = append(
        tmp_path / "$(touch made) a.jsonl", Claude()(Shell("pytest", 1), Say("Tests pass."))
    )
    status, _, summary = job(commands="true", transcripts=str(path))
    assert status == 1
    assert "**contradicted**" in summary
    assert not list(tmp_path.rglob("made"))


def test_it_installs_the_versions_that_were_tested(job, deploy, tmp_path):
    job(commands="true")
    arguments = (tmp_path / "pip-arguments").read_text().splitlines()
    pinned = Path(arguments[arguments.index("--constraint") + 1])
    assert pinned.samefile(deploy.parent / "constraints.txt")
