"""A huge file, given by mistake, gets one line and is never read whole."""

import resource

import pytest

GB = 2**30


@pytest.mark.parametrize(
    ("name", "command", "code"),
    [
        ("p.toml", "replay . --policy {}", 64),
        ("p.toml", "watch . --policy {}", 64),
        ("p.toml", "run --policy {} -- true", 64),
        ("labels.csv", "evaluate {}", 64),
        ("labels.csv", "calibrate {} --out p.toml", 64),
        ("labels.csv", "label . --out {}", 64),
        ("report.json", "label . --swebench {} --out labels.csv", 64),
        ("outcomes.csv", "outcome --file {} --collector http://127.0.0.1:9", 64),
        ("receivers.toml", "test-alert --receivers {}", 64),
        ("signing.key", "ledger key --key {}", 64),
        ("key.pub", "ledger verify --public-key {}", 64),
        ("checkpoint.json", "ledger verify --checkpoint {}", 64),
        ("settings.json", "hooks --install --settings {}", 64),
        ("a.ledger.jsonl", "ledger verify {}", 3),
    ],
)
def test_a_file_of_3_gb(turnwatch, tmp_path, name, command, code):
    with (tmp_path / name).open("wb") as file:
        file.truncate(3 * GB)
    done = turnwatch(
        *command.format(name).split(),
        cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (GB, GB)),
    )
    (line,) = done.stderr.splitlines()
    assert (done.returncode, name in line, " MB" in line) == (code, True, True), line


def test_a_file_without_an_end(turnwatch):
    done = turnwatch("replay", ".", "--policy", "/dev/zero")
    assert (done.returncode, "larger than 1 MB" in done.stderr) == (64, True)
