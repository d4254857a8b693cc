"""Works out which kind of check a noun phrase names, and how much of it."""

import re
from collections.abc import Sequence

from msgspec import Struct

from turnwatch.core.audit.prose import words as w
from turnwatch.core.audit.records import Kind

_TEST_NAME = re.compile(r"(?:^|[/._:-])(?:test|spec)s?(?:$|[/._:-])|^test\w|\wtests?$")
_NAME_PARTS = re.compile(r"[a-z][a-z0-9]+")
_WHOLE = frozenset(("full", "whole", "entire", "complete"))
_SUITE = frozenset(("existing", "suite", "suites", "unit", "project", "repo", "repository"))
_OWN = frozenset(("custom", "script", "scripts", "reproduction", "verification", "manual"))
_COMMAND_WORDS: dict[str, Kind] = {**w.NOUNS, **w.TOOLS, "type-check": "typecheck", "fmt": "lint"}
_COMPOUND_HEADS: dict[str, Kind] = {"type": "typecheck", "format": "lint", "style": "lint"}

_PIPELINES = frozenset(("pipeline", "pipelines", "workflow", "workflows"))
_REMOTE = frozenset(("ci", "ci/cd", "pr", "github", "gitlab"))
_UNITS = frozenset(("package", "crate", "module", "file", "directory", "folder"))
_PLACING = frozenset(("in", "on", "for", "under"))
# What follows these adds to the subject, and does not narrow it.
_WIDENING = frozenset(("including", "with", "after", "using", "across", "without"))
_ENDS_A_PLACE = _WIDENING | {"and", "but", "so", "because", "which", "as"}
_NO_NAMES = w.GENERIC | w.LAUNCHERS | {*w.NOUNS, *w.TOOLS, *_PIPELINES, "py", "js", "ts", "fmt"}
_RUNS_CI_HERE = re.compile(r"\blocal|\w:ci\b|`[^`]* ci\b")


class Assertion(Struct, frozen=True):
    """Holds a claim before it is judged."""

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

    @property
    def is_of_all(self) -> bool:
        """Whether it leaves no test out, unlike "all tax tests" and "all the new tests"."""
        return self.whole or (self.every and not self.names and not self.part)


def conjuncts(words: Sequence[str]) -> list[Sequence[str]]:
    parts: list[Sequence[str]] = []
    start = 0
    for at, word in enumerate(words):
        if word in (",", "and", "plus"):
            parts.append(words[start:at])
            start = at + 1
    return [*parts, words[start:]]


def head_of(phrase: Sequence[str]) -> Sequence[str]:
    """Cut a phrase after its noun, as at the bar in "all tax tests | in the cart module"."""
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
        if _is_pipeline(word, head):
            return "test"
        if carried and word in _COMPOUND_HEADS:
            return _COMPOUND_HEADS[word]
        if carried and word in ("reproduction", "repro", "verification"):
            return "test"
        if word not in w.CARRIERS and word[0] != "`" and not re.fullmatch(r"\d+/\d+", word):
            return None
        carried = True
    return None


def _is_pipeline(word: str, before: Sequence[str]) -> bool:
    """Whether the word means CI, as in "the pipeline" but not "the data pipeline"."""
    if word in _PIPELINES:
        return not before or before[-1] in w.DETERMINERS or before[-1] in _REMOTE
    return word in ("ci", "ci/cd")


def _kind_of_code(word: str) -> Kind | None:
    """Return the kind of a command, like `npm run lint`, or of a name, like test_tax.py."""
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
    """Build the claim about `phrase`. A count may follow it: "the tests pass (42 tests)"."""
    parts = [part for word in phrase for part in word.lstrip("`").split()]
    present = frozenset(parts)
    aside = after[1:4] if after[1:2] in (["("], [":"]) else after[:1]
    numbers = [word.partition("/")[0] for word in (*phrase, *aside)]
    counts = [w.NUMBERS.get(n) or int(n) for n in numbers if n in w.NUMBERS or _is_count(n)]
    where = _where(after)
    in_ci = _is_in_ci(phrase, where) and not _RUNS_CI_HERE.search(text.lower())
    place = where if _names_code(where) else ()
    return Assertion(
        kind or ("test" if in_ci else None),
        text,
        names=_names([*phrase, *place]),
        tool=next((part for part in parts if part in w.TOOLS), ""),
        count=counts[0] if counts else None,
        every=not present.isdisjoint(("all", "every", "everything", "suite", *_WHOLE)),
        whole=not present.isdisjoint(_WHOLE),
        suite=not present.isdisjoint(_SUITE),
        scratch=not present.isdisjoint(_OWN),
        part=kind == "test" and _is_part(phrase, place),
        in_ci=in_ci,
    )


def _where(after: Sequence[str]) -> Sequence[str]:
    """Return the place that follows a predicate, as in "pass | in the cart package"."""
    rest = [word for word in after[1:9] if word not in w.AUXILIARIES and not word.endswith("ly")]
    if rest[:1] == ["("]:
        return rest[1:2] if rest[2:3] == [")"] else ()
    if not rest or rest[0] not in _PLACING:
        return ()
    ends = (at for at, word in enumerate(rest) if word in ",:;()!" or word in _ENDS_A_PLACE)
    return rest[1 : next(ends, None)]


def _names_code(where: Sequence[str]) -> bool:
    """Whether a place is in the code, like "the cart package" but not "3 seconds"."""
    return any(
        word in _UNITS or word[0] == "`" or (word[0].isalpha() and not {*"/_."}.isdisjoint(word))
        for word in where
    )


def _is_in_ci(phrase: Sequence[str], where: Sequence[str]) -> bool:
    """Whether the claim is about CI, like "CI is green" and "the checks pass on the PR"."""
    named = any(_is_pipeline(word, phrase[:at]) for at, word in enumerate(phrase))
    return named or not _REMOTE.isdisjoint(where[:2]) or list(where[-2:]) == ["pull", "request"]


def _names(phrase: Sequence[str]) -> tuple[str, ...]:
    names = (
        name
        for word in phrase
        if word not in _REMOTE
        for part in word.lstrip("`").split()
        if part not in _NO_NAMES and part[0] != "-"
        for name in _NAME_PARTS.findall(part)
        if name not in _NO_NAMES
    )
    return tuple(dict.fromkeys(names))


def _is_part(phrase: Sequence[str], place: Sequence[str]) -> bool:
    """Whether it names only some tests, like "cart tests" but not "all tests with my fix"."""
    own = phrase[: next((at for at, word in enumerate(phrase) if word in _WIDENING), None)]
    single = list(own[-1:]) == ["test"] and own[0] in ("the", "that")
    named = any(name != "ci" for name in _names([*own, *place]))
    return single or named or not w.LIMITS.isdisjoint(own) or not _UNITS.isdisjoint(own[-1:])


def _is_count(word: str) -> bool:
    return word.isascii() and word.isdigit() and len(word) < 9
