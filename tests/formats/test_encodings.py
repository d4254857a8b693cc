"""A transcript gives the same events in each encoding that an editor or a shell saves."""

import pytest

from tests.transcripts import Claude, Say, append
from turnwatch.core.events import Prose
from turnwatch.transcripts.files import read

REPLY = "Done at the café 🎉"


def replies(path):
    return [event.text for event in read(path).events if isinstance(event, Prose)]


@pytest.mark.parametrize("mark", ["", "\ufeff"], ids=["no mark", "mark"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_any_unicode_encoding_is_read(tmp_path, encoding, mark):
    text = mark + Claude()(Say("REPLY")).replace("REPLY", REPLY)
    assert replies(append(tmp_path / "a.jsonl", text.encode(encoding))) == [REPLY]


def test_the_zeros_that_open_a_truncated_log_are_not_taken_for_an_encoding(tmp_path):
    data = bytes(64) + Claude()(Say(REPLY)).encode()
    assert replies(append(tmp_path / "a.jsonl", data)) == [REPLY]
