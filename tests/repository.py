import subprocess

from tests import needs


def new_repository(folder):
    folder.mkdir()
    subprocess.run([needs.program("git"), "init", "--quiet"], cwd=folder, check=True)
    commit(folder)
    return folder


def commit(folder):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    subprocess.run(["git", "add", "--all"], cwd=folder, check=True)
    subprocess.run(
        ["git", *author, "commit", "-qm", "Change", "--allow-empty"], cwd=folder, check=True
    )
