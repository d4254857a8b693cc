"""What release 0ebe030 had counted stays, and is not counted again. make_spending.py made it."""

import shutil
from pathlib import Path

import pytest

from tests.account.test_caps import capped, work
from tests.live import eventually
from tests.release.depot import DEPOT, mounted
from tests.release.make_spending import KEY
from tests.transcripts import Claude, append, objects

WRITTEN = Path(__file__).with_name("0ebe030") / "spending"


@pytest.fixture
def files(tmp_path):
    copy = shutil.copytree(WRITTEN, tmp_path / "srv" / "depot")
    append(copy / "state" / "signing.key", KEY.read_bytes()).chmod(0o600)
    return copy


def test_its_totals_are_read_without_writing(turnwatch, files):
    state, before = files / "state", (files / "state" / "turnwatch.db").read_bytes()
    runs = objects(turnwatch("status", "--state", state, "--json").stdout)
    assert sorted(run["cost"] or 0 for run in runs) == [0, 1, 3]
    said = turnwatch("report", "--state", state, "--since=all").stdout
    assert "at least $4.00" in said
    assert "home-made" in said
    assert (state / "turnwatch.db").read_bytes() == before


def test_a_run_that_goes_on_is_not_counted_twice(watch, files):
    with mounted(files.parent) as depot:
        capped(files, "")
        options = (DEPOT / "transcripts", "--policy", DEPOT / "capped.toml")
        env = {"TURNWATCH_TOKEN": "the-token-of-the-operator"}
        sidecar = watch(*options, state=DEPOT / "state", prefix=depot.prefix(), env=env)

        def summary():
            return sidecar.api("overview").json()["summary"]

        assert (summary()["cost"], summary()["turns"]) == (4, 6)
        original = files / "transcripts" / "a.jsonl"
        writer = Claude("later", sessionId=objects(original.read_text())[0]["sessionId"])
        append(original, writer(*work(2)).replace("claude-test", "depot-1"))
        eventually(lambda: summary()["turns"] >= 8)
        assert (summary()["cost"], summary()["turns"]) == (6, 8)
