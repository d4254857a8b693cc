"""Whose exit status shows, checked against real bash."""

import itertools
import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests import needs
from turnwatch.core.shell import outcomes, parse, status_is_own


@pytest.mark.parametrize(
    ("command", "masked_by"),
    [
        ("pytest", ""),
        ("cd a && pytest && echo ok", ""),
        ("pytest | tail -3", "| tail"),
        ("make && pytest 2>&1 | tail", "| tail"),
        ("pytest || true", "|| true"),
        ("pytest; echo done", "; echo"),
        ("pytest &", "&"),
        ("echo $(pytest)", "$(…)"),
        ("if pytest; then echo ok; fi", "if"),
        ("bash -c 'pytest | tee log'", "| tee"),
        ("set -o pipefail; pytest | tail", ""),
        ("set -e\npytest\necho done", ""),
        ("pytest || exit 1; echo done", ""),
        ("pytest; code=$?; rm x; exit $code", ""),
        ("pytest | tail; exit ${PIPESTATUS[0]}", ""),
        ("(cd a; sudo timeout 9 uv run pytest)", ""),
        ("bash <<'EOF'\npytest\nls\nEOF", "; ls"),
    ],
)
def test_what_hides_a_status(command, masked_by):
    script = parse(command)
    (outcome,) = (
        o for s, o in zip(script.steps, outcomes(script, 0), strict=True) if s.program == "pytest"
    )
    assert (outcome.own, outcome.masked_by) == (not masked_by, masked_by)


def test_a_long_pipeline_ends_at_the_next_operator():
    assert parse("ls | sort | head && cd a; pytest").steps[-1].directory == "a"


def test_what_cannot_be_parsed_has_no_status_of_its_own():
    assert not status_is_own(parse("pytest 'unclosed"))


SHAPES = [
    "{} && {}", "{} || {}", "{}; {}", "{}\n{}", "{} | {}", "( {} ); {}", "{{ {}; }} && {}",
    "( {} ) 2>&1 | {}", "! ( {} ) && {}", "if {}; then {}; fi", "for x in 1; do {}; done; {}",
    "x=$( {} ) && {}", "( set -e; {}; {} )", "( set -o pipefail; {} | {} )", "{{ {}; }} || exit 1; {}",
]  # fmt: skip
LINES = st.recursive(
    st.just("STEP"),
    lambda inner: st.builds(str.format, st.sampled_from(SHAPES), inner, inner),
    max_leaves=6,
)
PREFIXES = st.sampled_from(["", "set -e; ", "set -o pipefail; ", "set -eo pipefail; "])


@pytest.mark.faults
@settings(max_examples=4 * settings.default.max_examples)
@given(line=LINES, prefix=PREFIXES, failing=st.sets(st.integers(0, 5)))
@example(line="STEP | ! ( STEP )", prefix="", failing=set())
def test_whatever_is_said_to_be_proven_is_what_bash_did(line, prefix, failing):
    numbers = itertools.count()
    command = prefix + "".join(
        part and f"{part}" if at == 0 else f"step{next(numbers)}{part}"
        for at, part in enumerate(line.split("STEP"))
    )
    # Each stand-in only says that it ran, on a descriptor of its own, and exits.
    stand_ins = "".join(
        f"step{n}() {{ echo {n} >&3; return {int(n in failing)}; }}\n" for n in range(6)
    )
    program = f"exec 3>&1 >/dev/null\n{stand_ins}{command}"
    done = subprocess.run([needs.program("bash"), "-c", program], capture_output=True, text=True)
    ran, script = done.stdout.split(), parse(command)

    assert (script.problem is not None) == ("syntax error" in done.stderr)
    for step, outcome in zip(script.steps, outcomes(script, done.returncode), strict=True):
        if step.program.startswith("step"):
            number = step.program.removeprefix("step")
            failed = number in ran and int(number) in failing
            assert outcome.ran in ("maybe", "yes" if number in ran else "no")
            assert outcome.status in ("unknown", "failed" if failed else "succeeded")
            assert not (outcome.own and failed and done.returncode == 0)
