import pytest

from tests.formats.writers import save, text_of
from tests.transcripts import Own, Shell, append
from turnwatch.core.events import Call
from turnwatch.transcripts.follower import Follower


def drain(follower):
    """Each command that is new, with whether it is history; and how the reading restarted."""
    told, restarted, more = [], "", True
    while more:
        batch = follower.poll()
        told += [(e.command, batch.history) for e in batch.events if isinstance(e, Call)]
        restarted, more = restarted or batch.restarted, batch.more
    return told, restarted


def test_history_ends_where_it_was_marked(folder):
    writer = Own()
    follower = Follower(append(folder / "a.jsonl", writer(Shell("old"))), history=True)
    follower.mark_history()
    append(follower.path, writer(Shell("new")))
    assert drain(follower) == ([("old", True), ("new", False)], "")


def test_an_edit_is_read_again_as_history(folder):
    path = append(folder / "a.jsonl", Own()(Shell("aaa"), Shell("b", 0, "x" * 1000)))
    follower = Follower(path)
    drain(follower)
    path.write_text(path.read_text().replace("aaa", "ccc"))
    assert not follower.verify()
    assert drain(follower) == ([("ccc", True), ("b", True)], "edited")


@pytest.mark.parametrize("case", ["swe-agent", "mini-swe-agent-2", "atif", "openai-messages"])
def test_a_document_caught_half_written_is_read_again_later(case, folder):
    steps = [Shell("one"), Shell("two")]
    follower = Follower(save(case, folder, steps[:1]))
    assert drain(follower) == ([("one", False)], "")
    for size in (0, 1, 200):
        follower.path.write_text(text_of(case, steps)[:size])
        assert drain(follower) == ([], "")
    save(case, folder, steps)
    assert drain(follower) == ([("two", False)], "")


def test_a_reused_document_is_another_transcript_even_for_the_same_task(folder):
    follower = Follower(save("mini-swe-agent-2", folder, [Shell("ls")] * 9))
    drain(follower)
    save("mini-swe-agent-2", folder, [Shell("ls")])
    assert drain(follower) == ([("ls", False)], "replaced")


def test_an_event_file_caught_half_written_is_waited_for(folder):
    path = save("openhands-sdk-files", folder, [Shell("one"), Shell("two")])
    *_, call, result = sorted(path.iterdir())
    result.unlink()
    whole = call.read_text()
    call.write_text(whole[:50])
    follower = Follower(path)
    assert drain(follower) == ([("one", False)], "")
    call.write_text(whole)
    assert drain(follower) == ([("two", False)], "")


def test_a_longer_successor_is_noticed_even_if_it_reads_alike_at_the_cursor(folder):
    path = append(folder / "a.jsonl", Own(session="a")(Shell("one", 0, "x" * 999)))
    follower = Follower(path)
    drain(follower)
    path.write_text(Own(session="b")(Shell("two", 0, "x" * 999), Shell("three")))
    assert drain(follower) == ([("two", False), ("three", False)], "replaced")
