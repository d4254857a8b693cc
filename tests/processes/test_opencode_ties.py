"""Which of several OpenCodes serves a session."""

import shlex
from pathlib import Path

import pytest

from turnwatch.core.formats.readers.opencode import PromptRequest
from turnwatch.processes import opencode

# The programs, as their start and arguments, with pids from 0; the other prompts; and the answer.
# The session in question was asked "fix it" at time 10.
CASES = {
    "alone": ([(5, "run -m a/b 'fix it'")], [], 0),
    "prompt on standard input": ([(5, "run")], [], 0),
    "resumed": ([(5, "run -s ours"), (5, "run -s other 'fix it'")], [], 0),
    "another prompt beside it": ([(5, "run other"), (6, "run fix it")], [(9, "other")], 1),
    "its own has ended": ([(5, "run other")], [(9, "other")], None),
    "started too late": ([(11, "run fix it")], [], None),
    "same prompt, at once": ([(5, "run fix it"), (6, "run fix it")], [(9, "fix it")], None),
    "same prompt, before": ([(1, "run fix it"), (6, "run fix it")], [(3, "fix it")], 1),
    "same prompt, after": ([(5, "run fix it"), (12, "run fix it")], [(15, "fix it")], 0),
    "same prompt, and one has ended": ([(5, "run fix it")], [(9, "fix it")], None),
    "beside a server and a screen": ([(1, "serve"), (1, ""), (5, "run fix it")], [], 2),
    "no proof beside a server": ([(1, "serve"), (5, "run")], [], None),
    "sent to a server": ([(1, "serve"), (5, "run --attach url fix it")], [], 0),
    "a screen with two sessions": ([(1, "")], [(3, "other")], None),
    "two screens": ([(1, ""), (2, "")], [], None),
}


@pytest.mark.parametrize(("programs", "others", "expected"), CASES.values(), ids=CASES)
def test_a_process_is_named_only_if_nothing_else_explains_the_prompt(
    programs, others, expected, folder, monkeypatch
):
    running = [
        opencode._Program(pid, since, opencode.parsed(shlex.split(words)), str(folder))
        for pid, (since, words) in enumerate(programs)
    ]
    monkeypatch.setattr(opencode, "_programs", lambda *_: running)
    asked = [PromptRequest("other", str(folder), *each) for each in others]
    asked.append(PromptRequest("ours", str(folder), 10, '"fix it"'))
    found = opencode.serving(Path("opencode.db"), "ours", lambda _: asked, {})
    assert (None if isinstance(found, str) else found) == expected
