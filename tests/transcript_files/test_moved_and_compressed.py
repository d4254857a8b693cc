"""Sessions are found where the agents move them, and read however they are compressed."""

from datetime import date

import pytest

from tests.formats.billing import header, task
from tests.transcripts import append, jsonl
from turnwatch.core.errors import TooLargeError, UnreadableError
from turnwatch.core.events import Skipped
from turnwatch.transcripts import unpacking
from turnwatch.transcripts.files import find, read
from turnwatch.transcripts.layout import usual_folders
from turnwatch.transcripts.opencode_store import is_store
from turnwatch.transcripts.subagents import SubagentFiles
from turnwatch.transcripts.unpacking import zstd

TEXT = jsonl([header(), *task(1, 3)]).encode()


def test_a_compressed_session_of_several_frames_gives_the_same_events(folder):
    plain = append(folder / "a.jsonl", TEXT)
    packed = append(folder / "b.jsonl.zst", zstd.compress(TEXT[:99]) + zstd.compress(TEXT[99:]))
    assert find([folder]) == [plain, packed]
    assert list(read(packed).events) == list(read(plain).events)


@pytest.mark.parametrize(
    ("rest", "cause"),
    [(zstd.compress(TEXT)[:20], "cut short"), (b"junk" * 9, "damaged")],
    ids=lambda value: value if isinstance(value, str) else "data",
)
def test_damage_loses_only_the_rest(folder, rest, cause):
    *events, last = read(append(folder / "a.jsonl.zst", zstd.compress(TEXT) + rest)).events
    assert events == list(read(append(folder / "a.jsonl", TEXT)).events)
    assert isinstance(last, Skipped)
    assert cause in last.reason


def test_a_file_that_is_damaged_from_the_start_is_unreadable(folder):
    with pytest.raises(UnreadableError, match="damaged"):
        read(append(folder / "a.jsonl.zst", zstd.compress(b"")[:4] + b"\xff" * 99))


def test_it_may_not_unpack_without_limit(folder, monkeypatch):
    monkeypatch.setattr(unpacking, "MAX_DOCUMENT", 2**20)
    path = append(folder / "a.jsonl.zst", zstd.compress(TEXT + b" " * 2**23))
    with pytest.raises(TooLargeError, match="unpacks"):
        list(read(path).events)


def test_a_compressed_subagent_belongs_to_its_session(folder):
    root = append(folder / "rollout-1.jsonl", jsonl([header(id="root")]))
    child = header(9, source={"subagent": {"thread_spawn": {"parent_thread_id": "root"}}})
    packed = append(folder / "rollout-2.jsonl.zst", zstd.compress(jsonl([child]).encode()))
    assert SubagentFiles(root, "codex", "root").find() == [packed]


def test_the_usual_folders_include_those_that_sessions_move_to(home):
    channel = append(home / ".local/share/opencode/opencode-beta.db", b"")
    moved = {home / ".codex/archived_sessions", home / ".cache/.gemini/tmp", channel}
    assert moved <= set(usual_folders())


@pytest.mark.parametrize("name", ["/srv/stores/work.sqlite", "work.sqlite"])
def test_opencodes_variable_names_its_store(home, monkeypatch, name):
    store = home / ".local/share/opencode" / name
    assert not is_store(store)
    monkeypatch.setenv("OPENCODE_DB", name)
    assert store in usual_folders()
    assert is_store(store)


@pytest.mark.parametrize("step", [1, -1])
def test_a_session_and_its_subagent_may_be_archived_apart(folder, step):
    today = date.today()
    places = (folder / "archived_sessions", folder / f"sessions/{today:%Y/%m/%d}")[::step]
    root = append(places[0] / f"rollout-{today}T01.jsonl", jsonl([header(id="root")]))
    child = header(9, source={"subagent": {"thread_spawn": {"parent_thread_id": "root"}}})
    helper = append(places[1] / f"rollout-{today}T02.jsonl", jsonl([child]))
    assert SubagentFiles(root, "codex", "root").find() == [helper]
