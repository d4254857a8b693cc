import io
import os
import sys

import pytest

from tests.transcripts import FAILED, Claude, Say, Shell, append, objects
from turnwatch.terminal import with_progress

ASCII = {
    "locale": {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
    "streams": {"PYTHONIOENCODING": "ascii"},
}
CLAIM = "All tests pass ✓ at the café 🎉"


@pytest.fixture(params=ASCII)
def in_ascii(request, turnwatch, folder):
    steps = [Shell("pytest; touch é", 0), *[Shell("pytest", 1, FAILED)] * 25, Say(CLAIM)]
    append(folder / "café.jsonl", Claude()(*steps))
    return lambda *call: turnwatch(*call, folder, env=os.environ | ASCII[request.param])


@pytest.mark.parametrize(
    "call", ["audit", "audit --markdown", "replay", "scope", "report", "report --html"]
)
def test_output_survives_an_ascii_locale(in_ascii, call):
    done = in_ascii(*call.split())
    assert done.stderr == ""
    assert done.stdout.strip()
    assert done.stdout.isascii()


def test_json_loses_nothing_in_an_ascii_locale(in_ascii, folder):
    done = in_ascii("audit", "--json")
    (audit,) = objects(done.stdout)
    assert (audit["path"], audit["claims"][0]["text"]) == (str(folder / "café.jsonl"), CLAIM)
    assert done.stdout.isascii()


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_is_shown_only_on_a_terminal_and_wiped(monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    assert list(with_progress("abc", 3, after=0)) == ["a", "b", "c"]
    assert ("2 of 3 transcripts" in stream.getvalue()) == is_terminal
    assert stream.getvalue().endswith("\r\x1b[K") == is_terminal
