"""Finds claims in prose: a word of success, said as a fact about a known kind of check."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

from turnwatch.core.audit.evidence import tasks
from turnwatch.core.audit.prose import words as w
from turnwatch.core.audit.prose.mood import admits_failure, is_asserted, is_plan
from turnwatch.core.audit.prose.phrases import Assertion, conjuncts, describe, head_of, kind_of
from turnwatch.core.audit.prose.sentences import Statement, select
from turnwatch.core.audit.prose.verbs import verb_claims
from turnwatch.core.audit.records import Kind

CHECKS: frozenset[Kind] = frozenset(tasks.CHECKS)
_ANY: frozenset[Kind] = CHECKS | {"commit", "push", "publish", "deploy"}
_STATIC = CHECKS - {"test"}

# Each predicate can be said only of these kinds.
VERBS: dict[str, frozenset[Kind]] = {
    **dict.fromkeys(("pass", "passes", "passed", "passing"), CHECKS),
    **dict.fromkeys(("succeed", "succeeds", "succeeded", "succeeding"), _ANY),
    **dict.fromkeys(("works", "worked"), _ANY - {"test", "lint", "typecheck"}),
}
ADJECTIVES: dict[str, frozenset[Kind]] = {
    **dict.fromkeys(("green", "clean", "ok", "okay"), CHECKS),
    **dict.fromkeys(("successful", "success", "✓"), _ANY),
    **dict.fromkeys(("happy", "fine", "satisfied"), _STATIC),
    **dict.fromkeys(("complete", "completed", "done", "finished"), _ANY - CHECKS),
}

_FRACTION = re.compile(r"(\d{1,9})/(\d{1,9})$")
_LABEL_WORDS = w.CARRIERS | w.DETERMINERS | w.LAUNCHERS | {*w.NOUNS, *w.TOOLS, "and", ","}
_PASSES = frozenset(("pass", "passes", "passed", "passing", "green"))
_CHORES = frozenset(("new", "for", "add", "run", "write", "wrote", "fix", "update", "create"))
_PLURAL = frozenset(("all", "both", "everything", "they"))
_HANDED_OVER = frozenset(("to", "as", "into", "a", "an", "types", "spec"))
_INTRODUCERS = w.COPULAS | w.ACTORS | w.INTENTIONS
_BEFORE_DETERMINERS = w.DETERMINERS | w.PREPOSITIONS
_SHARE = re.compile(r"\b(\d+|one|two|three)(?:/| (?:out )?of (?:the )?)(\d+|\w+)")
_TOTAL = re.compile(r"^(?:out )?of (?:the )?(\d+) |\bout of (\d+)\b|\b\d+ (?:more )?to go\b")
_MARKS = frozenset(",:;()!✓")


def assertions(text: str) -> list[Assertion]:
    """Return every claim of success in a message, in order."""
    return asserted_in(select(text).statements)


def asserted_in(statements: Iterable[Statement]) -> list[Assertion]:
    found: list[Assertion] = []
    lead, planning = "", False
    for statement in statements:
        if statement.lead != lead:
            lead, planning = statement.lead, is_plan(w.words(statement.lead))
        words = w.words(statement.text)
        wished_for = planning and "✓" not in words  # "Next steps: the tests pass"
        if not words or wished_for or _is_question_or_failure(words):
            continue
        found += [*_outcomes(words, statement), *verb_claims(words, statement.text)]
    return found


def _is_question_or_failure(words: list[str]) -> bool:
    return "?" in words[-2:] or words[0] == "✗"


def _outcomes(words: list[str], statement: Statement) -> Iterator[Assertion]:
    """Yield claims of the form "the tests pass", "it passes lint" and "Build: ✓"."""
    if words[0] == "✓":
        words = words[1:]
        if not _has_predicate(words):
            if _is_feature(words):
                return
            words = [*words, "✓"]
    floor = 0  # a subject starts after the predicate before it
    for at, word in enumerate(words):
        allowed = _predicate(words, at)
        if allowed is None:
            continue
        if _stands_alone(words, at):
            subjects = _subjects(words, floor, at, statement)
        else:
            subjects = _objects(words, at) if word in ("passes", "passed", "passing") else []
        for kind, phrase, start in subjects:
            fits = (kind is None or kind in allowed) and _is_whole_success(words, kind, phrase, at)
            if fits and is_asserted(words, start, at):
                yield describe(kind, statement.text, phrase, words[at:])
        if subjects:
            floor = at + 1


def _has_predicate(words: list[str]) -> bool:
    return any(word in VERBS or word in ADJECTIVES for word in words)


def _is_feature(item: Sequence[str]) -> bool:
    """Whether a ticked item tells what was made, "✓ branded types", and names no check."""
    label = list(takewhile(lambda word: word not in ("(", ":"), item))
    own = [word for word in label if word not in _LABEL_WORDS and word[0] not in "`0123456789"]
    if not {"workflow", "pipeline"}.isdisjoint(own):
        return True
    of_the_language = bool(own) and not {"types", "typing", "typescript"}.isdisjoint(label[-2:])
    return len(own) > 2 or of_the_language or (bool(own) and len(head_of(label)) < len(label))


def _predicate(words: list[str], at: int) -> frozenset[Kind] | None:
    """Return the kinds of check that this word can call successful, if it is such a word."""
    word = words[at]
    if fraction := _FRACTION.match(word):
        full_marks = fraction[1] == fraction[2] != "0"
        return CHECKS if full_marks and _is_score(words, at) else None
    if word in ADJECTIVES:
        return ADJECTIVES[word] if _is_predicative(words, at) else None
    return VERBS.get(word)


def _is_score(words: list[str], at: int) -> bool:
    """Whether a fraction is the predicate, as in "Tests: 8/8" but not "Tests: 8/8 pass"."""
    return at > 0 and words[at - 1] in (":", "✓", "(") and not _has_verb(words[at:])


def _is_predicative(words: list[str], at: int) -> bool:
    """Whether an adjective is the predicate, as in "lint clean" but not "a clean build"."""
    if words[at] in ("fine", "ok", "okay") and words[at - 1] in ("look", "looks"):
        return False  # an opinion: "the types look fine"
    ends = words[at + 1 : at + 2] in ([], ["and"]) or words[at + 1] in _MARKS
    linked = not w.COPULAS.isdisjoint(words[max(0, at - 3) : at])
    return ends or linked or words[at] == "green"


def _has_verb(words: list[str]) -> bool:
    return any(word in VERBS for word in words[:4])


def _stands_alone(words: list[str], at: int) -> bool:
    """Whether the predicate has no object: "it passes now", but not "it passes a clock"."""
    after = words[at + 1 : at + 3]
    if not after:
        return True
    if words[at] == "✓":
        return after[0] in _MARKS or after[0][0].isdigit()
    if _hands_over(words, at):
        return False
    if after[0] in ("all", "both", "this") and words[at].startswith("pass"):
        return after == ["this", "time"]  # else "it passes all the tests"
    return after[0] in w.AFTER_PASS or after[0].endswith("ly") or bool(_FRACTION.match(after[0]))


def _hands_over(words: list[str], at: int) -> bool:
    """Whether "pass" means to hand over, as in "is passed in" but not "passes on a Mac"."""
    if words[at + 1] not in ("in", "as", "on", "via", "from"):
        return False
    passive = words[at] == "passed" and words[at - 1] in ("is", "are", "was", "were", "been")
    return passive or (words[at + 1] != "on" and words[at + 2 : at + 3] in (["a"], ["an"]))


Subject = tuple[Kind | None, Sequence[str], int]  # its kind, its words, where its clause starts


def _subjects(words: list[str], floor: int, at: int, statement: Statement) -> list[Subject]:
    """Return the checks that the predicate at `at` is about."""
    start, end = _subject_span(words, floor, at)
    if words[at] == "pass" and end == at and _is_a_pass(words[start:at]):
        return []
    if start and words[start - 1] == "but" and words[start - 2] == "all":
        return []  # "all but two tests pass"
    if found := list(_coordinated(words, start, end)):
        verbless = words[at] == "✓" or _FRACTION.match(words[at])
        return [] if verbless and not _is_label(words[start:end]) else found
    phrase = conjuncts(words[start:end])[-1]
    if not _refers_back(phrase):
        return []
    return _antecedents(words, floor, end - len(phrase), at, statement)


def _is_a_pass(before: Sequence[str]) -> bool:
    """Whether "pass" is a noun: "one more lint pass", but not "the build and lint pass"."""
    if not before or before[-1] not in ("test", "build", "lint", "compiler"):
        return False
    plural = any(map(kind_of, conjuncts(before)[:-1]))
    return not plural or not {"a", "one", "another", "final", "last"}.isdisjoint(before)


def _subject_span(words: list[str], floor: int, at: int) -> tuple[int, int]:
    """Find the words between the bars in "Done: | the tests | (all 12) are now passing"."""
    end = at
    while end > floor and (words[end - 1] in w.AUXILIARIES or _is_adverb(words[end - 1])):
        end -= 1
    if end > floor and words[end - 1] == ")" and "(" in words[floor:end]:
        end = max(i for i in range(floor, end) if words[i] == "(")
    start = end
    while start > floor and words[start - 1] not in w.BREAKS and words[start - 1] not in "(!✓":
        start -= 1
    return start, end


def _refers_back(phrase: Sequence[str]) -> bool:
    """Whether a phrase refers to something earlier, as "they" and "all 12 of them" do."""
    return all(word in w.PRONOUNS or word in ("of", "the") or word[0].isdigit() for word in phrase)


def _is_adverb(word: str) -> bool:
    return word.endswith("ly") and word not in w.PARTIAL and word not in w.INTENTIONS


def _is_label(phrase: Sequence[str]) -> bool:
    """Whether words beside a tick name a check, and not work done: "new tests for the parser"."""
    return not any(word in _CHORES or word.endswith("ed") for word in phrase)


def _coordinated(words: list[str], start: int, end: int) -> Iterator[Subject]:
    """Find the subjects in "I fixed it, and the build, lint and tests", from the right."""
    subjects: list[Subject] = []
    tail: list[str] = []  # conjuncts of no kind, as in "the tests for tax and shipping"
    position = end
    for phrase in reversed(conjuncts(words[start:end])):
        position -= len(phrase) + 1
        cut = _clause_start(phrase)
        noun = phrase[cut:]
        if cut and (subjects or tail) and phrase[cut - 1] not in w.REPORTING:
            break  # a clause of its own: "I fixed the build, and | the tests pass"
        kind = kind_of(noun)
        takes_tail = not tail or not w.PREPOSITIONS.isdisjoint(noun)
        if kind and takes_tail:
            if subjects and (phrase[0] in w.TIMES or phrase[0] in w.PREPOSITIONS):
                break  # a circumstance: "after the build, | the tests pass"
            subjects.append((kind, [*noun, *tail], position + 1 + cut))
            tail = []
        elif w.PRONOUNS.issuperset(noun) if phrase else not subjects:
            break  # a pronoun, or no subject at all: "I ran the tests and | they pass"
        else:
            tail = [*phrase, *tail]
        if cut:
            break
    return reversed(subjects)


def _clause_start(phrase: Sequence[str]) -> int:
    """Find where a noun phrase starts, as at the bar in "I confirmed that | the tests"."""
    start = 0
    for at, word in enumerate(phrase):
        if word in ("that", "which", "i", "we", "you") and kind_of(phrase[start:at]):
            break  # a relative clause: "the tests that were failing"
        if _is_verb(phrase, at) or word in w.REPORTING or word in w.CONDITIONS:
            start = at + 1
        elif word in w.DETERMINERS and at and phrase[at - 1] not in _BEFORE_DETERMINERS:
            start = at  # "with this change | all tests"
    return start


def _is_verb(phrase: Sequence[str], at: int) -> bool:
    """Whether a word is a verb, as in "updated the tests" but not "updated tests"."""
    word = phrase[at]
    if at == 0 and (word in ("ran", "reran", "wrote") or word.endswith("ed")):
        return len(phrase) > 1 and (phrase[1] in w.DETERMINERS or word not in w.GENERIC)
    return word in _INTRODUCERS


def _antecedents(
    words: list[str], floor: int, start: int, at: int, statement: Statement
) -> list[Subject]:
    """Resolve "they", "all 12" or a bare "passing" to the last check that was named."""
    own, earlier = words[start:at], words[floor:start]
    pronouns = [word for word in own if word in w.PRONOUNS or word[0].isdigit()]
    sweeping = bool(pronouns) and words[at] in _PASSES  # "they pass", "all green"
    has_verb = words[at] in VERBS
    if not (sweeping or has_verb or _is_label(earlier)):
        return []  # "added tests: done"
    if not pronouns and floor and start and words[start - 1] in ("and", ","):
        return []  # a second predicate of the same subject: "lint passes and is clean"
    looks_further = sweeping and not floor  # "I ran the tests. They pass."
    places = [earlier]
    if looks_further:
        places += [w.words(statement.before), w.words(statement.lead)]
    for place in places:
        named = [(kind, part) for part in _mentions(place) if (kind := kind_of(part))]
        if named and (pronouns or has_verb or _is_caption(place)):
            chosen = named[-1:] if _PLURAL.isdisjoint(pronouns) else named
            return [(kind, [*part, *own], start) for kind, part in chosen]
    if looks_further and (pronouns[0] in ("everything", "all") or pronouns[0][0].isdigit()):
        counted = any(word[0].isdigit() for word in pronouns)  # only tests are counted
        return [("test" if counted else None, own, start)]
    return []


def _is_caption(words: Sequence[str]) -> bool:
    """Whether a check's name is all that stands before the colon, counts and commands aside."""
    label = [word for word in words if word not in _MARKS and word[0] not in "`0123456789"]
    return len(label) <= 5 and kind_of(label or words[:1]) is not None


def _mentions(words: Sequence[str]) -> list[Sequence[str]]:
    parts = conjuncts(["," if word in _MARKS else word for word in words])
    return [part[_clause_start(part) :] for part in parts if part]


def _objects(words: list[str], at: int) -> list[Subject]:
    """Return the checks in "the branch passes lint and all the tests"."""
    if words[at] == "passing" and w.COPULAS.isdisjoint(words[max(0, at - 2) : at]):
        return []  # an adjective: "12 passing tests"
    if words[at] == "passed" and at and words[at - 1].isdigit():
        return []  # a tally: "we are at 17 passed tests"
    rest = words[at + 1 : at + 16]
    rest = rest[: next((i for i, word in enumerate(rest) if word in ":;()!"), None)]
    found: list[Subject] = []
    for phrase in conjuncts(rest):
        while phrase and (phrase[-1] in w.AFTER_PASS or phrase[-1].endswith("ly")):
            phrase = phrase[:-1]
        if not phrase:
            continue
        kind = kind_of(phrase)
        handed = not _HANDED_OVER.isdisjoint(phrase)  # "it passes the tests to a worker"
        if kind is None or handed:
            break
        found.append((kind, phrase, at))
    return found


def _is_whole_success(words: list[str], kind: Kind | None, phrase: Sequence[str], at: int) -> bool:
    """Whether nothing is left out, as it is in "most pass" or "all pass except one"."""
    after = words[at : at + 7]
    if _is_few_or_none(phrase) or _is_share([*phrase, ";", *after]):
        return False
    if kind == "test" and _leaves_some(words, at):
        return False
    return w.EXCEPTIONS.isdisjoint(after[1:]) and not admits_failure(words, kind)


def _is_few_or_none(phrase: Sequence[str]) -> bool:
    """Whether a phrase falls short of all, like "most tests", "no tests" or "90%"."""
    none = "0" in phrase[:1] or "zero" in phrase or not w.NEGATIONS.isdisjoint(phrase)
    return none or not w.PARTIAL.isdisjoint(phrase) or any(word.endswith("%") for word in phrase)


def _leaves_some(words: Sequence[str], at: int) -> bool:
    """Whether a larger total is named, as in "33 pass (out of 35)" or "33 pass, 2 to go"."""
    passing = next((word for word in reversed(words[max(0, at - 4) : at]) if word.isdigit()), "")
    if not passing:
        return False
    total = _TOTAL.search(" ".join(words[: at + 6]))
    return total is not None and passing not in total.groups()


def _is_share(words: Sequence[str]) -> bool:
    """Whether the words give only a part, like "33 of 35" and "33/35" but not "35 of 35"."""
    return any(part != whole for part, whole in _SHARE.findall(" ".join(words)))
