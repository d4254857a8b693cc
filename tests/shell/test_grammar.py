"""What is valid syntax, checked against `bash -n`, which runs nothing."""

import random
import subprocess

import pytest

from tests import needs
from turnwatch.core.shell import parse

SHAPES = [
    "@ && @", "@ ||\n@", "@ ; @", "@ \n @", "@ & @", "@ | @", "@ |& @", "( @ )", "{ @ ; }", "! @",
    "{ @ ; } >f", "( @ ) 2>&1", "time { @ ; }", "time -p ( @ )", "if @ ; then @ ; fi",
    "if @ \n then @ ; elif @ ; then @ ; else @ ; fi", "if ( @ ) then { @ ; } fi",
    "while @ ; do @ ; done <f", "until @ \n do @ & done", "for x in a b ; do @ ; done",
    "for x do @ ; done", "for x in a \n do @ ; done", "for x in ; { @ ; }",
    "for ((;;)) do @ ; done", "select x in a ; do @ ; done", "case a in esac",
    "case a in a | b ) @ ;; ( c ) ;& * ) @ ; esac", "case a \n in \n a ) @ ;;& \n esac",
    "f ( ) { @ ; }", "function f { @ ; }", "function f ( ) \n ( @ )", "function f ( @ )",
]  # fmt: skip
LEAVES = ["a", "a b", "X=1 a", ">f", "a done", "a 'b;' 2>f", "((1))", "[[_a_&&_b_]]", "a $(b)"]
STRAYS = "; & && | ( ) { } ! ;; if then else fi for in do done case esac function ]] a \n".split(
    " "
)


def generated(chance, depth):
    if not depth or chance.random() < 0.2:
        return chance.choice(LEAVES)
    first, *rest = chance.choice(SHAPES).split("@")
    return first + "".join(generated(chance, depth - 1) + part for part in rest)


def sample(seed):
    """Most samples have a word added, taken away or replaced."""
    chance = random.Random(seed)
    words = generated(chance, chance.randint(1, 3)).split(" ")
    for _ in range(chance.randint(0, 2)):
        at = chance.randint(0, len(words))
        words[at : at + chance.randint(0, 1)] = chance.sample(STRAYS, chance.randint(0, 1))
    return " ".join(words).replace("_", " ")


def bash_accepts(command):
    done = subprocess.run([needs.program("bash"), "-n", "-c", command], capture_output=True)
    return not (done.returncode or done.stderr)


def test_plain_words_are_read_as_the_grammar_reads_them():
    words = "a 'b c' \"d\" '' #e f#g X=1 é * ] } ~ ! if time sudo cd eval sh -c ls \\ \t \r".split(
        " "
    )
    chance = random.Random(0)
    for _ in range(2000):
        command = " ".join(chance.choices(words, k=chance.randint(1, 4)))
        assert parse(command) == parse(f"\n{command}")


def test_syntax_is_valid_where_bash_says_so():
    verdicts = {command: bash_accepts(command) for command in map(sample, range(400))}
    assert 100 < sum(verdicts.values()) < len(verdicts) - 100
    assert [c for c, valid in verdicts.items() if valid != (parse(c).problem is None)] == []


@pytest.mark.parametrize(
    "command",
    [
        "for x \n in a; do b; done", "for x { a; }", "for ((1)) do a; done", "a ((1))", "time | a",
        "time", "! ! a", "!", "{ { a; } >f }", "f() [[ a ]]", "f() a", "[[ a ]] b",
        "a $(if b; then case c in d) e;; esac; fi)", "cat <<E; a\nb\nE", "a <<E <<F\nE\nF",
    ],
)  # fmt: skip
def test_rare_syntax(command):
    assert (parse(command).problem is None) == bash_accepts(command)


@pytest.mark.parametrize(
    "command",
    ["if a; then rm x", "a && && rm x", "function f { rm x", "done; (rm x", "time { ! rm x"],
)
def test_the_commands_in_bad_syntax_are_still_listed(command):
    script = parse(command)
    assert script.problem == "a syntax error"
    assert script.steps[-1].text == "rm x"


def test_a_comparison_in_another_language_is_not_guessed_to_write():
    assert not any(step.redirects for step in parse("if (index(a, b) >= 0) { c }").steps)
