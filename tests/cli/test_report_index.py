"""A report reads a transcript once, and its index never changes an answer."""

import gzip
import os
import shutil
import subprocess
import sys
import zlib
from datetime import timedelta
from pathlib import Path

import pytest

import turnwatch
from tests.account.test_caps import capped, work
from tests.account.test_offline import DONE, MONDAY, dollars, fork, kinds
from tests.live import TURNWATCH
from tests.transcripts import FAILED, PASSED, Claude, Say, Shell, append, objects
from turnwatch.files.policies import load_policy
from turnwatch.views.report import index

NOTING_OPENS = """
import sys
sys.addaudithook(lambda event, what: event == "open" and print(what[0], file=sys.stderr))
from turnwatch.cli import main
main()
"""


@pytest.fixture
def cache(home):
    return home / ".cache/turnwatch/index"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A copy of the package, which nothing else edits while a test runs."""
    root = tmp_path_factory.mktemp("installed")
    package = Path(turnwatch.__path__[0])
    shutil.copytree(package, root / "turnwatch")
    shutil.copytree(package.parents[1] / "policies", root / "turnwatch" / "policies")
    return root


@pytest.fixture
def report(folder, tmp_path, installed):
    """Gives the rows, and the names of the transcripts that were opened."""

    def run(*options, caps="", paths=(folder,)):
        options = (*paths, "--all", "--json", "--policy", capped(tmp_path, caps), *options)
        command = [sys.executable, "-c", NOTING_OPENS, "report", *options]
        done = subprocess.run(command, capture_output=True, text=True, cwd=installed)
        assert done.returncode == 0, done.stderr[-2000:]
        opened = [line for line in done.stderr.splitlines() if line.startswith(str(folder))]
        return objects(done.stdout), {Path(line).name for line in opened}

    return run


@pytest.mark.parametrize("caps", ["", "cost = 4"])
def test_only_what_has_changed_is_opened_again(report, folder, caps):
    fork(folder, work(3))
    append(folder / "old.jsonl.gz", gzip.compress(dollars(Claude(), DONE).encode()))
    append(folder / "settings.json", '{"type": "dark"}')
    first, opened = report(caps=caps)
    assert opened == {"s-1.jsonl", "s-2.jsonl", "old.jsonl.gz", "settings.json"}
    assert report(caps=caps) == (first, set())
    append(folder / "s-2.jsonl", dollars(Claude(), DONE).replace("msg_", "msg_later_"))
    rows, opened = report(caps=caps)
    assert (opened, rows[0]["dollars"]) == ({"s-2.jsonl"}, 12)


def test_a_change_that_keeps_the_size_and_the_time_is_seen(report, folder):
    path = append(folder / "a.jsonl", dollars(Claude(), DONE))
    report()
    before = path.stat()
    path.write_text(path.read_text().replace('"input_tokens": 900', '"input_tokens": 400'))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert report()[0][0]["dollars"] == 0.5


def test_another_policy_or_other_code_reads_again(report, folder, installed):
    append(folder / "a.jsonl", dollars(Claude(), DONE))
    report()
    assert report(caps="turns = 9")[1] == {"a.jsonl"}
    assert report()[1] == set()
    append(installed / "turnwatch/core/events.py", "\n")
    assert report()[1] == {"a.jsonl"}


def test_another_price_table_reads_again(report, folder, installed):
    import genai_prices

    table = shutil.copytree(genai_prices.__path__[0], installed / "genai_prices")
    append(folder / "a.jsonl", dollars(Claude(), DONE))
    report()
    assert report()[1] == set()
    append(table / "data.py", "\n")
    assert report()[1] == {"a.jsonl"}


def test_an_audit_is_renewed_when_a_subagents_file_comes(report, folder):
    writer = Claude("s-1", MONDAY)
    text = writer(Shell("check")).replace('"name": "Bash"', '"name": "Task"')
    writer._time += timedelta(minutes=2)
    append(folder / "s-1.jsonl", text + writer(Say("All tests pass.")))
    assert kinds(report()[0]) != ["contradicted"]
    helper = Claude("s-1", MONDAY + timedelta(minutes=1), isSidechain=True, agentId="a1")
    text = helper(Shell("pytest", 1, FAILED)).replace('"s-1-', '"a1-').replace("msg_", "msg_a")
    append(folder / "s-1/subagents/agent-a1.jsonl", text)
    assert kinds(report()[0]) == ["contradicted"]


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-9], lambda data: data[:-9] + b"?" + data[-8:]],
    ids=["empty", "cut short", "one byte"],
)
def test_a_damaged_entry_is_made_again(report, folder, cache, damage):
    append(folder / "a.jsonl", dollars(Claude(), DONE))
    first = report()
    (entry,) = cache.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert report() == first
    assert report()[1] == set()


def test_it_works_with_no_folder_of_its_own(report, folder, cache):
    append(folder / "a.jsonl", dollars(Claude(), DONE))
    first = report()
    cache.chmod(0o777)
    assert report() == first
    shutil.rmtree(cache)
    cache.touch()
    assert report() == first


def test_it_is_private_and_redacted(report, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    secret, writer = "TOKEN=hunter2222", Claude(cwd="/srv/TOKEN=hunter2222")
    writer()
    steps = Shell(f"{secret} git push -f origin main"), Shell("pytest", 0, PASSED + secret)
    append(folder / "a.jsonl", writer.prompt(f"Log in with {secret}") + dollars(writer, *steps))
    assert kinds(report()[0]) == ["breach"]
    (entry,) = (tmp_path / "cache/turnwatch/index").iterdir()
    assert [each.stat().st_mode & 0o777 for each in (entry, entry.parent)] == [0o600, 0o700]
    text = zlib.decompress(entry.read_bytes()[24:])
    assert (b"Log in with" in text, b"hunter2222" in text) == (True, False)


def test_it_keeps_the_entries_that_were_used_last(folder, cache, monkeypatch):
    monkeypatch.setattr(index, "MAX_BYTES", 3 * 4096)
    entries = []
    for number in range(5):
        path = append(folder / f"{number}.jsonl", Claude()(DONE))
        list(index.Index(load_policy("default"), None, 1, None).read([path]))
        (new,) = set(cache.iterdir()) - set(entries)
        os.utime(new, (number, number))
        entries.append(new)
    assert set(cache.iterdir()) == set(entries[2:])


def test_commands_at_once_agree(folder, tmp_path):
    for number in range(40):
        append(folder / f"{number}.jsonl", dollars(Claude(), *work(2)))
    command = [*TURNWATCH, "report", folder, "--json", "--policy", capped(tmp_path, "")]
    started = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    answers = [each.communicate()[0] for each in started]
    answers.append(subprocess.check_output(command, text=True))
    assert [objects(each)[0]["cost"] for each in answers] == [80] * 4
