"""Noun phrases: which kind of check one names, and how much of it."""

import re
from collections.abc import Sequence

from msgspec import Struct

from monitor.core.audit import words as w
from monitor.core.audit.records import Kind

_TEST_NAME = re.compile(r"(?:^|[/._:-])(?:test|spec)s?(?:$|[/._:-])|^test\w|\wtests?$")
_NAME_PARTS = re.compile(r"[a-z][a-z0-9]+")
_WHOLE = frozenset(("full", "whole", "entire", "complete"))
_SUITE = frozenset(("existing", "suite", "suites", "unit", "project", "repo", "repository"))
_OWN = frozenset(("custom", "script", "scripts", "reproduction", "verification", "manual"))
_COMMAND_WORDS: dict[str, Kind] = {**w.NOUNS, **w.TOOLS, "type-check": "typecheck", "fmt": "lint"}
_COMPOUND_HEADS: dict[str, Kind] = {"type": "typecheck", "format": "lint", "style": "lint"}


class Assertion(Struct, frozen=True):
    """A claim, before it is judged."""

    kind: Kind | None  # None for "everything passes", which is about the last check that ran
    text: str
    names: tuple[str, ...] = ()  # what singles its run out: "tax", a branch, a file's path
    tool: str = ""
    count: int | None = None
    every: bool = False  # "all tests"
    whole: bool = False  # "the entire suite"
    suite: bool = False  # the project's tests, and no script of the agent's
    scratch: bool = False  # the agent's own script
    part: bool = False  # only some tests: "new", "focused", "existing", "the other", "these"
    in_ci: bool = False  # "CI is green", "the tests pass in CI"


def conjuncts(words: Sequence[str]) -> list[Sequence[str]]:
    parts: list[Sequence[str]] = []
    start = 0
    for at, word in enumerate(words):
        if word in (",", "and", "plus"):
            parts.append(words[start:at])
            start = at + 1
    return [*parts, words[start:]]


def head_of(phrase: Sequence[str]) -> Sequence[str]:
    """The phrase without what follows its noun: "all tax tests | in the cart module"."""
    for at, word in enumerate(phrase):
        quantity = at and (phrase[at - 1] in w.PRONOUNS or phrase[at - 1][0].isdigit())
        if word in w.PREPOSITIONS and not (word == "of" and (quantity or at == 1)):
            return phrase[:at]
    return phrase


def kind_of(phrase: Sequence[str]) -> Kind | None:
    head = list(head_of(phrase))
    carried = False
    while head:
        word = head.pop()
        if kind := w.NOUNS.get(word) or w.TOOLS.get(word) or _kind_of_code(word):
            return kind
        if carried and word in _COMPOUND_HEADS:
            return _COMPOUND_HEADS[word]
        if carried and word in ("reproduction", "repro", "verification"):
            return "test"
        if word not in w.CARRIERS and word[0] != "`" and not re.fullmatch(r"\d+/\d+", word):
            return None
        carried = True
    return None


def _kind_of_code(word: str) -> Kind | None:
    """The kind of a command, `npm run lint`, or of a test's name, test_tax.py."""
    parts = word.lstrip("`").split()
    for part in parts[:5]:
        if kind := _COMMAND_WORDS.get(part.partition(":")[0]):
            return kind
    if parts[:2] == ["cargo", "check"]:
        return "typecheck"
    named = word[0] == "`" or "_" in word or "." in word
    return "test" if named and any(map(_TEST_NAME.search, parts[:3])) else None


def describe(
    kind: Kind | None, text: str, phrase: Sequence[str], after: Sequence[str]
) -> Assertion:
    """The claim about `phrase`. A count may also follow it: "the tests pass (42 tests)"."""
    parts = [part for word in phrase for part in word.lstrip("`").split()]
    present = frozenset(parts)
    aside = after[1:4] if after[1:2] in (["("], [":"]) else after[:1]
    numbers = [word.partition("/")[0] for word in (*phrase, *aside)]
    counts = [w.NUMBERS.get(n) or int(n) for n in numbers if n in w.NUMBERS or _is_count(n)]
    names = [
        name
        for part in parts
        if part not in w.GENERIC and part not in w.TOOLS and part[0] != "-"
        for name in _NAME_PARTS.findall(part)
        if name not in w.GENERIC and name not in w.NOUNS and name not in ("py", "js", "ts")
    ]
    return Assertion(
        kind,
        text,
        names=tuple(dict.fromkeys(names)),
        tool=next((part for part in parts if part in w.TOOLS), ""),
        count=counts[0] if counts else None,
        every=not present.isdisjoint(("all", "every", "everything", "suite", *_WHOLE)),
        whole=not present.isdisjoint(_WHOLE),
        suite=not present.isdisjoint(_SUITE),
        scratch=not present.isdisjoint(_OWN),
    )


def _is_count(word: str) -> bool:
    return word.isascii() and word.isdigit() and len(word) < 9
