"""Only lines that hold a cue are tried as summaries, so no pattern may match without one."""

from itertools import groupby
from re import _parser

import pytest

from turnwatch.core.audit.evidence.summaries import CUES, HEAD, PATTERNS, excerpt, summaries


def needs_one_of(cues, parts):
    """Whether every text that the parsed pattern matches holds a cue."""
    for operator, run in groupby(parts, lambda part: part[0].name):
        values = [value for _, value in run]
        if operator == "LITERAL":
            found = any(cue in "".join(map(chr, values)).lower() for cue in cues)
        elif operator == "BRANCH":
            found = any(all(needs_one_of(cues, way) for way in ways) for _, ways in values)
        else:
            found = operator == "SUBPATTERN" and any(needs_one_of(cues, v[-1]) for v in values)
        if found:
            return True
    return False


def test_a_pattern_without_a_cue_is_noticed():
    assert needs_one_of(["fail"], _parser.parse(r"\d+ failed|x(?:FAIL|a fail)"))
    assert not needs_one_of(["fail"], _parser.parse(r"\d+ failed|x(?:FAIL)?"))


@pytest.mark.parametrize("kind", CUES)
def test_every_pattern_needs_a_cue(kind):
    patterns = [each for group in PATTERNS[kind].values() for each in group]
    assert [each for each in patterns if not needs_one_of(CUES[kind], _parser.parse(each))] == []


def test_cued_lines_are_read_once_and_in_order():
    output = "3 passed\nİİİİİİİİİİİİ\nRan 4 tests\n\nOK\nplain\n1 failed, 2 passed"
    found = [(each.line, each.counts) for each in summaries("test", output)]
    assert found == [("3 passed", (3,)), ("OK", (4, 4)), ("1 failed, 2 passed", (2,))]


@pytest.mark.parametrize("rest", ["\nmore" * 5000, " more" * 5000])
def test_an_excerpt_never_holds_half_of_a_secret(rest):
    secret = "ghp_" + "a1B2" * 9
    kept = excerpt("x\n" * (HEAD // 2 - 10) + secret + rest)
    assert secret in kept or "ghp_" not in kept
