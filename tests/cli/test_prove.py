import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.live import TURNWATCH, entries
from tests.repository import commit, new_repository


@pytest.fixture
def gate(turnwatch, tmp_path, state):
    """Runs a command in a repository, and gives its exit status."""
    repository = new_repository(tmp_path / "repository")

    def run(name, *arguments):
        return turnwatch(name, "--state", state, *arguments, cwd=repository).returncode

    run.repository = repository
    return run


def test_check_follows_the_latest_proof_of_each_command_on_this_commit(gate):
    assert gate("check") == 2
    assert gate("prove", "--", "test", "-f", "fix") == 1
    assert gate("prove", "--", "true") == 0
    assert gate("check") == 1
    (gate.repository / "fix").touch()
    assert gate("prove", "--", "test", "-f", "fix") == 0
    assert (gate("check"), gate("check", "--clean"), gate("check", "--require", "make")) == (
        0,
        1,
        2,
    )
    commit(gate.repository)
    assert gate("check") == 1


def test_killing_a_proof_leaves_no_older_pass(gate, state):
    script = ["sh", "-c", "echo; read line"]
    command = [*TURNWATCH, "prove", "--state", state, "--", *script]
    subprocess.run(command, cwd=gate.repository, input=b"\n", capture_output=True, check=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=gate.repository, **pipes) as prover:
        prover.stdout.readline()
        prover.send_signal(signal.SIGKILL)
    assert gate("check") == 1


def test_provers_and_a_sidecar_share_one_chain(gate, watch, folder, state):
    watch(folder)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda n: gate("prove", "--", "echo", n), range(8))) == {0}
    assert gate("check") == 0
    assert len(entries(state, "command", proof=True, dirty=False, exit_code=0)) == 8
