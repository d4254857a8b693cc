import subprocess

import pytest

from tests.repository import commit, new_repository
from turnwatch.ledger.worktree import contents


@pytest.fixture
def root(tmp_path):
    root = new_repository(tmp_path / "depot")
    shell(root, "mkdir src; echo one > src/a; echo '*.log' > .gitignore")
    (new_repository(root / "nested") / "b").write_text("one")
    commit(root / "nested")
    commit(root)
    return root


def shell(root, script):
    subprocess.run(["sh", "-ec", script], cwd=root, check=True)


def digest(root):
    return contents(root, ignoring=root / "state").digest()


@pytest.mark.parametrize(
    "change",
    [
        "echo two > src/a",
        "rm src/a",
        "mv src/a src/b",
        "chmod +x src/a",
        "touch 'new\nfile'",
        "rm src/a; mkdir src/a; touch src/a/b",
        "rm -r src; touch src",
        "mv src lib; ln -s lib src",
        "echo two > nested/b",
        "git update-index --assume-unchanged src/a; echo two > src/a",
        "git update-index --skip-worktree src/a; echo two > src/a",
    ],
)
def test_a_change_gives_another_digest_which_committing_keeps(root, change):
    before = digest(root)
    shell(root, change)
    changed = digest(root)
    commit(root)
    assert before != changed == digest(root)


@pytest.mark.parametrize(
    "change",
    [
        "touch src/a",
        "touch a.log",
        "mkdir state; touch state/turnwatch.db",
        "echo two > src/a; git add src/a; echo one > src/a",
        "git sparse-checkout set docs",
        "git update-index --split-index",
        "rm .git/index",
    ],
)
def test_what_changes_no_contents_keeps_the_digest(root, change):
    before = digest(root)
    shell(root, change)
    assert digest(root) == before


def test_the_repository_is_not_written_to_and_its_hooks_are_not_run(root):
    def files():
        return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}

    hook = root / ".git/hooks/post-index-change"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text("#!/bin/sh\ntouch ran\n")
    hook.chmod(0o755)
    shell(root, "echo two > src/a; echo new > new")
    before = files()
    digest(root)
    assert files() == before
