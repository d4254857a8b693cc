"""The shell layer and the claim matcher take any text. bench/ shows that their time is linear."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from turnwatch.core.audit.auditor import Auditor
from turnwatch.core.audit.prose import words
from turnwatch.core.audit.prose.grammar import ADJECTIVES, VERBS
from turnwatch.core.audit.prose.verbs import DEEDS, STATES, WRITES
from turnwatch.core.audit.records import AuditSettings
from turnwatch.core.events import Call, Origin, Prose, Result
from turnwatch.core.redact import redact
from turnwatch.core.shell import effects, outcomes, parse
from turnwatch.core.shell.packages import MANAGERS
from turnwatch.core.shell.programs import USAGES
from turnwatch.core.shell.special import SPECIAL

pytestmark = pytest.mark.faults
thorough = settings(max_examples=8 * settings.default.max_examples)

SYNTAX = (
    "; && || | & ( ) { } $( ` ' \" \\ <<EOF EOF <<< > >> 2>&1 < $? $X ${ * ! # if then else fi for in do"
    " done while case esac ;; bash -c eval set -e cd exit sudo env X=1 -i -- -o -m a.py a:b '' [[ ]] (("
)
PROGRAMS = [*USAGES, *SPECIAL, *MANAGERS, "git", "python", "pytest", "echo", "make"]
OPERANDS = "push clone config checkout restore mv rm install test -C -t -e -f http://a/b @a . a -"
SIMPLE = st.builds(
    lambda program, rest: " ".join([program, *rest]),
    st.sampled_from(PROGRAMS),
    st.lists(st.sampled_from([*OPERANDS.split(), "''", "$X", "--"]), max_size=4),
)
COMMANDS = SIMPLE | st.lists(
    st.sampled_from([*SYNTAX.split(), "\n"]) | SIMPLE | st.text(max_size=3), max_size=20
).map(" ".join)

OPEN_WORDS = sorted({*VERBS, *ADJECTIVES, *DEEDS, *STATES, *WRITES, *words.NOUNS})
SMALL_WORDS = sorted(words.GENERIC | words.AFTER_PASS | words.INTENTIONS | words.FAILURES)
MARKS = [
    *",:;()!?|`✅❌\n-#",
    "4",
    "4/4",
    "a.py",
    "`a b`",
    "``",
    "²",
    "1.2",
    "and",
    "i",
    "to",
    "\n|--|\n",
]
SENTENCES = st.lists(
    st.sampled_from(OPEN_WORDS) | st.sampled_from(SMALL_WORDS) | st.sampled_from(MARKS), max_size=14
).map(" ".join)


@thorough
@given(command=COMMANDS, code=st.sampled_from([None, 0, 1, 137]))
@example(command="echo {\U000e0067}", code=0)
@example(command=")" * 16_000, code=0)
@example(command="a|" * 16_000, code=0)
@example(command="a && " * 1500 + "a", code=1)
@example(command="$(" * 3000, code=0)
def test_any_command(command, code):
    script = parse(command)
    assert len(outcomes(script, code)) == len(script.steps)
    assert effects(script).opaque or not script.problem
    assert redact(redact(command)) == redact(command)


@thorough
@given(command=COMMANDS, said=SENTENCES, code=st.sampled_from([None, 0, 1]))
def test_any_words_after_any_command(command, said, code):
    auditor, at = Auditor(AuditSettings()), Origin(1)
    auditor.feed(Call(at, "a", "bash", "shell", {}, command))
    auditor.feed(Result(at, "a", {None: "unknown", 0: "ok", 1: "failed"}[code], "", code))
    for claim in auditor.feed(Prose(at, said)):
        assert claim.verdict != "supported" or code is not None
