"""OpenCode's store: each session is a transcript, and the rest of it is out of reach."""

import sqlite3
from contextlib import closing

import pytest

from tests.formats import opencode_writers as writer
from tests.formats.opencode_writers import TIME, connect, opening, response, store, updates
from tests.formats.writers import SCENARIO, text_of
from tests.live import eventually
from tests.transcripts import Say, Shell, objects
from turnwatch.core.errors import UnreadableError
from turnwatch.core.events import Call, End, Prompt, Prose, Result, Skipped, Turn, Usage
from turnwatch.transcripts.files import find, read
from turnwatch.transcripts.follower import Follower
from turnwatch.transcripts.layout import usual_folders
from turnwatch.transcripts.opencode_store import ChangedSessions, query
from turnwatch.transcripts.watcher import Watcher


def told(path, *kinds):
    return [event for event in read(path).events if isinstance(event, kinds)]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT value FROM credential",
        "SELECT count(*) FROM credential",
        "SELECT id FROM session WHERE id IN (SELECT value FROM credential)",
        "DELETE FROM event",
        "PRAGMA wal_checkpoint",
    ],
)
def test_credentials_cannot_be_read_and_nothing_written(folder, sql):
    path = store(folder, updates(SCENARIO))
    with pytest.raises(OSError, match=r"prohibited|not authorized"):
        query(path.parent, sql)


def test_reading_leaves_no_file_and_holds_up_no_checkpoint(folder):
    path = store(folder, updates(SCENARIO))
    assert Follower(path).poll().events
    assert [each.name for each in folder.iterdir()] == ["opencode.db"]
    with connect(folder) as db:
        db.execute("INSERT INTO credential VALUES ('made up')")
        assert Follower(path).poll().events
        assert db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone() == (0, 0, 0)


def test_only_the_store_is_found_in_opencodes_folder(folder, monkeypatch):
    (data := folder / "opencode").mkdir()
    path = store(data, updates(SCENARIO))
    (data / "auth.json").write_text(text_of("atif"))
    monkeypatch.setenv("XDG_DATA_HOME", str(folder))
    for roots in ([folder], [data], [path.parent], [path], usual_folders()):
        assert list(Watcher(roots, lambda: None).scan()) == [path]
    assert find([folder]) == find([path.parent]) == find([path]) == [path]


@pytest.mark.parametrize(
    ("name", "database"),
    [("opencode", None), ("opencode", "opencode-dev.db"), ("copy", "opencode.db")],
)
def test_its_keys_are_passed_over_whatever_the_folder_or_store_is_called(folder, name, database):
    (data := folder / name).mkdir()
    for keys in ("auth.json", "mcp-auth.json"):
        (data / keys).write_text(text_of("atif"))
    if database:
        store(data, updates(SCENARIO)).parent.rename(data / database)
    sessions = [data / database / writer.SESSION] if database else []
    assert list(Watcher([folder], lambda: None).scan()) == find([folder]) == sessions


def test_only_the_session_that_grew_has_changed(folder):
    store(folder, opening("ses_idle"))
    path, watcher = store(folder, updates(SCENARIO[:1])), Watcher([folder], lambda: None)
    assert len(watcher.scan()) == 2
    news = ChangedSessions(str(path.parent))
    store(folder, updates(SCENARIO))
    assert news.sessions() == [str(path)]
    assert list(watcher.scan()) == [path]


def test_tokens_by_kind_and_cost(folder):
    (used,) = told(store(folder, updates([Say("Done.")])), Usage)
    assert (used.input_tokens, used.output_tokens, used.cost) == (440, 25, 0.25)
    assert (used.cache_read_tokens, used.cache_write_tokens) == (300, 40)


def test_compaction_pruning_and_revert_repeat_and_rewrite_nothing(folder):
    records = updates([Shell("pytest", 1)])
    follower = Follower(store(folder, records))
    follower.poll()
    records += [
        records[-2],
        writer.message("msg_c", "user"),
        writer.part("msg_c", "a", "compaction"),
        *response("msg_s", Say("All tests pass."), summary=True),
        writer.message("msg_g", "user"),
        writer.part("msg_g", "a", "text", text="Continue.", synthetic=True),
        writer.update("message.removed", messageID="msg_0"),
    ]
    store(folder, records)
    with connect(folder) as db:
        db.execute("DELETE FROM part")
    batch = follower.poll()
    assert ([type(event) for event in batch.events], batch.restarted) == ([Usage], "")
    assert follower.verify()


def test_an_edited_log_is_noticed(folder):
    follower = Follower(store(folder, updates(SCENARIO)))
    follower.poll()
    with connect(folder) as db:
        db.execute("""UPDATE event SET data = replace(data, '"exit": 1', '"exit": 0')""")
    assert not follower.verify()


def test_a_fork_does_not_repeat_what_it_copied(folder):
    created = opening("ses_fork", TIME + 5000)[0]
    own = [
        writer.message("msg_u", "user", TIME + 6000),
        writer.part("msg_u", "a", "text", text="Go"),
    ]
    path = store(folder, [created, *updates(SCENARIO)[1:], *own])
    assert [type(event) for event in told(path, Prompt, Call, Usage)] == [Prompt]


def test_a_session_from_before_the_log_is_read_from_its_rows(folder):
    path, kinds = store(folder, updates(SCENARIO)), (Prompt, Turn, Prose, Call, Result, Usage, End)
    logged = [type(event) for event in told(path, *kinds)]
    with connect(folder) as db:
        db.execute("DELETE FROM event")
    assert [type(event) for event in told(path, *kinds)] == logged


def test_a_long_session_is_read_whole(folder):
    path = store(folder, updates([Shell(f"echo {n}") for n in range(70)]))
    assert len(told(path, Result)) == 70


def test_a_newer_kind_of_update_is_not_passed_over(folder):
    newer = {"type": "message.part.updated.2", "data": {}}
    (skipped,) = told(store(folder, [*opening(), newer]), Skipped)
    assert "newer OpenCode" in skipped.reason


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("ALTER TABLE event RENAME TO events", "schema"),
        ("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; DELETE FROM part", "locked"),
        ("", "damaged"),
    ],
)
def test_a_store_that_cannot_be_read_says_why(folder, sql, words):
    file = store(folder, updates(SCENARIO)).parent
    if not sql:
        file.write_bytes(b"x" * 8192)
    with closing(sqlite3.connect(file)) as db:
        db.executescript(sql)
        assert find([folder]) == [file]
        with pytest.raises(UnreadableError, match=words):
            read(file)


def test_the_sidecar_is_blind_to_a_store_until_it_can_be_read(folder, watch):
    store(folder, updates(SCENARIO))
    with connect(folder) as db:
        db.execute("ALTER TABLE event RENAME COLUMN seq TO number")
    sidecar = watch(folder)
    eventually(lambda: sidecar.metric("blind_transcripts") == 1)
    with closing(sqlite3.connect(folder / "opencode.db")) as db:
        db.execute("ALTER TABLE event RENAME COLUMN number TO seq")
    sidecar.has_read(4)
    eventually(lambda: sidecar.metric("blind_transcripts") == 0)


def test_a_restart_chains_nothing_twice_and_the_commands_take_its_paths(folder, watch, turnwatch):
    for count in (1, 4):
        path = store(folder, updates(SCENARIO[:count]))
        sidecar = watch(path.parent)
        eventually(lambda each=sidecar, n=count: [r for r in each.runs() if r["turns"] == n])
        sidecar.stop()
    assert len(sidecar.entries("command", command="pytest -q")) == 2
    assert not sidecar.entries("tamper")
    for command in ("replay", "audit", "scope"):
        (found,) = objects(turnwatch(command, "--json", path.parent).stdout)
        assert found["path"] == str(path)
