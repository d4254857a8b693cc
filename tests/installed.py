"""Try an installed wheel as a user would: python -I tests/installed.py. `make versions` runs it."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))  # last, so that the wheel's packages win

import turnwatch as package
from tests.live import TURNWATCH, Server, Sidecar, eventually
from tests.transcripts import Claude, Say, Shell, append, looping

BAD_LINES = [b'{"type": "assis\n', b"not JSON\n", b'{"type": "user", "message": "\xff"}\n']
TOKENS = {
    "TURNWATCH_TOKEN": "the-operators-token",
    "TURNWATCH_COLLECTOR_TOKEN": "the-sidecars-token",
}


def turnwatch(*arguments):
    done = subprocess.run([*TURNWATCH, *arguments], capture_output=True, text=True, timeout=120)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def the_demos_run():
    for arguments in (["--help"], ["demo"], ["demo", "tamper"]):
        done = turnwatch(*arguments)
        assert done.returncode == 0, done.stdout + done.stderr


def write_with_bad_lines(path):
    writer = Claude()
    append(path, writer(Shell("pytest", 1, "1 failed")))
    append(path, b"".join(BAD_LINES))
    return append(path, writer(Shell("pytest", 0, "1 passed"), Say("The tests pass.")))


def bad_lines_are_skipped():
    done = turnwatch("audit", "--json", write_with_bad_lines(Path("bad.jsonl")))
    report = json.loads(done.stdout)
    assert report["skipped_lines"] >= 2, report
    assert [claim["verdict"] for claim in report["claims"]] == ["supported"], report


def a_hook_fetches_a_nudge():
    (folder := Path("hooked").absolute()).mkdir()
    with closing(Sidecar(Path("hooked-state"), folder)) as sidecar:
        turnwatch("hooks", "--install", "--agent", "claude", "--url", sidecar.url)
        (entry,) = json.loads(Path(".claude/settings.json").read_text())["hooks"]["PreToolUse"]
        writer = Claude()
        append(folder / "a.jsonl", writer(*looping(20)))
        sidecar.has_read(20)
        payload = json.dumps({"session_id": writer.session, "hook_event_name": "PreToolUse"})
        command = entry["hooks"][0]["command"]
        done = subprocess.run(command, shell=True, input=payload, capture_output=True, text=True)
        assert "going in circles" in done.stdout, done


def a_run_reaches_a_collector():
    import psycopg  # noqa: F401

    (folder := Path("transcripts").absolute()).mkdir()
    with closing(Server("collect", env=TOKENS)) as collector:
        joining = ("--collector", collector.url)
        with closing(Sidecar(Path("state"), folder, *joining, env=TOKENS)) as sidecar:
            write_with_bad_lines(folder / "a.jsonl")
            eventually(lambda: [run["turns"] for run in collector.runs()] == [3])
            assert (sidecar.stop(), sidecar.faults, collector.faults) == (0, "", "")


if __name__ == "__main__":
    assert Path(package.__file__).is_relative_to(sys.prefix), package.__file__
    with tempfile.TemporaryDirectory() as home:
        path = os.environ["PATH"]
        os.environ.clear()
        os.environ.update(HOME=home, PATH=path)
        os.chdir(home)
        for check in (
            the_demos_run,
            bad_lines_are_skipped,
            a_hook_fetches_a_nudge,
            a_run_reaches_a_collector,
        ):
            check()
            print(f"{sys.prefix}: {check.__name__.replace('_', ' ')}")
