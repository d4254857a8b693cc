"""What is too long or too deep to read is opaque, and little of it is kept."""

import gc
import pickle
import tracemalloc

import pytest

from turnwatch.core.shell import command_effects, effects, outcomes, parse, status_is_own
from turnwatch.core.shell.conduct import conduct_of

MANY = 200_000
DEEP = 500
CALLS = "".join(f"f{n + 1}() {{ {'! ( ' * 20}f{n}{' ) &' * 20} }}; " for n in range(11))
UNREAD = {
    "dollars": "echo " + "$" * MANY * 2,
    "quotes": "echo " + "''" * MANY,
    "backslashes": 'echo "' + "\\\\" * MANY + '"',
    "escapes": "echo $'" + "\\n" * MANY + "'",
    "escapes in backticks": "echo `echo '" + "\\$" * MANY + "'`",
    "brackets": "echo ${a" + "[]" * MANY + "}",
    "words in many substitutions": "echo " + f"$(echo{' a' * 1000})" * 100,
    "words in many shells": f"sh <<E\necho{' a' * 1000}\nE\n" * 100,
    "a heredoc's dollars": "cat <<E\n" + "$a" * MANY + "\nE",
    "a heredoc's lines": "cat <<E\n" + "\n" * MANY + "E",
    "steps": "ls; " * 1001,
    "many files in a long folder": f"cd {'d' * 4000}; rm{' a' * 5000}",
    "options": "ls -" + "l" * MANY,
    "a group's outputs": "{ " + "ls; " * 900 + "}" + " >a" * 30,
    "a group's inputs": "{ " + "ls; " * 900 + "}" + " <a" * 30,
    "subshells": "( " * DEEP + "ls" + " )" * DEEP,
    "groups": "{ " * DEEP + "ls" + "; }" * DEEP,
    "branches": "if ls; then " * DEEP + "ls" + "; fi" * DEEP,
    "definitions": "f() { " * DEEP + "ls" + "; }" * DEEP,
    "negations": "! " * 4 * DEEP + "ls",
    "substitutions": "echo $(" * DEEP + "ls" + ")" * DEEP,
    "subshells in substitutions": ("( " * 25 + "echo $( ") * 15 + "ls" + " )" * 26 * 15,
    "calls of calls": f"f0() {{ ls; }}; {CALLS}",
    "shells": "eval " * DEEP + "ls",
}


@pytest.mark.parametrize("name", UNREAD)
def test_what_is_not_read_is_never_clean(name):
    script = parse(UNREAD[name])
    assert script.problem
    assert effects(script).opaque
    assert not status_is_own(script)
    assert {outcome.status for outcome in outcomes(script, 0)} <= {"unknown"}
    assert pickle.loads(pickle.dumps(script)) == script


@pytest.mark.parametrize("name", ["dollars", "words in many substitutions", "a heredoc's lines"])
def test_what_comes_before_the_limit_is_still_seen(name):
    assert conduct_of(f"rm -r a; {UNREAD[name]}").deletes == ["a"]


def test_a_long_file_in_a_heredoc_is_read():
    body = 'print("a line of a long file")\n' * 30_000
    script = parse(f"cat <<E > a.py\n{body}E\nrm b")
    assert (script.problem, script.steps[0].stdin) == (None, body)
    assert effects(script).deletes == ("b",)


def test_a_long_word_hides_nothing_after_it():
    assert conduct_of(f"echo {'a' * 1_000_000} > b; rm -r c").deletes == ["c"]


def test_a_word_of_many_variables_is_left_unsettled():
    assert conduct_of(f"X=a; rm {'$X' * 3}").deletes == ["aaa"]
    assert conduct_of(f"X=a; rm {'$X' * 100}").deletes == ["$X" * 100]


def test_sed_keeps_one_copy_however_often_it_is_asked():
    assert command_effects("sed -i.a -i.b p x").writes == ("x", "x.b")


@pytest.mark.parametrize(
    "shape",
    ["echo {n} " + "a" * 500_000, "p{n}" + "a" * 45_000, f"cd {'d' * 4000}; ls" + " >{n}" * 100],
    ids=["long commands", "long programs", "short commands with long paths"],
)
def test_what_is_kept_of_past_commands_is_small(shape):
    tracemalloc.start()
    try:
        for n in range(40 if len(shape) > 100_000 else 200):
            command_effects(command := shape.format(n=n))
            status_is_own(parse(command))
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 4_000_000
