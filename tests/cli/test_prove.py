import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.live import TURNWATCH, entries
from tests.repository import commit, new_repository
from turnwatch.ledger.proofs import Checkout, Proofs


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
    assert gate("check", "--require", "test -f fix") == 0
    assert gate("check", "--require", "make") == 2
    assert gate("check", "--require", "true") == 1  # it ran without the fix
    commit(gate.repository)
    assert gate("check", "--clean", "--require", "test -f fix") == 0


def test_a_proof_holds_only_for_the_contents_that_it_ran_on(gate):
    source = gate.repository / "source"
    source.write_text("broken")
    commit(gate.repository)
    source.write_text("fixed")
    assert gate("prove", "--", "grep", "fixed", "source") == 0
    assert (gate("check"), gate("check", "--clean")) == (0, 1)
    source.write_text("broken")
    assert gate("check") == 1
    source.write_text("fixed")
    commit(gate.repository)
    assert (gate("check"), gate("check", "--clean")) == (0, 0)
    (gate.repository / "new").touch()
    assert gate("check") == 1


def test_a_proof_of_one_commit_is_not_one_of_the_next(gate):
    gate("prove", "--", "true")
    commit(gate.repository)
    assert gate("check") == 1


def test_untracked_files_that_proven_commands_write_spoil_no_proof(gate):
    gate("prove", "--", "touch", "lint.log")
    for _ in range(2):
        gate("prove", "--", "sh", "-c", "echo ran >> test.log")
    assert gate("check") == 0


@pytest.mark.parametrize("change", ["echo broken > source", "rm fix"])
def test_a_proof_does_not_hold_for_what_changed_while_it_ran(gate, change):
    (gate.repository / "source").touch()
    commit(gate.repository)
    (gate.repository / "fix").touch()
    assert gate("prove", "--", "sh", "-c", change) == 0
    assert gate("check") == 1


@pytest.mark.parametrize(("dirty", "standing"), [(False, "proven"), (True, "other_contents")])
def test_a_proof_that_names_no_contents_holds_only_for_a_clean_commit(dirty, standing):
    found = Proofs(Checkout("/depot", commit="abc", dirty=False, contents="123"))
    entry = {"seq": 1, "kind": "command", "proof": True, "exit_code": 0, "root": "/depot"}
    found.see(entry | {"commit": "abc", "dirty": dirty})
    assert [proof.standing for proof in found.judged()] == [standing]


def test_proofs_that_were_pruned_before_the_changes_were_committed_are_missed():
    found = Proofs(Checkout("/depot", commit="new", dirty=False, contents="123"))
    entry = {"seq": 8, "kind": "command", "proof": True, "exit_code": 0, "root": "/depot"}
    found.see(entry | {"commit": "old", "dirty": True, "contents": "123"})
    assert not found.some_were_pruned
    found.see({"seq": 9, "kind": "anchor", "version": 1, "through": 7, "commits": ["old"]})
    assert found.some_were_pruned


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
