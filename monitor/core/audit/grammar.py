"""Prose → what it asserts: a predicate of success, a subject of a known kind, said as a fact."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from monitor.core.audit import words as w
from monitor.core.audit.deeds import deeds
from monitor.core.audit.mood import admits_failure, is_asserted, is_plan
from monitor.core.audit.phrases import Assertion, conjuncts, describe, head_of, kind_of
from monitor.core.audit.records import Kind
from monitor.core.audit.statements import Statement, statements

CHECKS: frozenset[Kind] = frozenset(("test", "build", "lint", "typecheck"))
_ANY: frozenset[Kind] = CHECKS | {"commit", "push", "publish", "deploy"}
_STATIC = CHECKS - {"test"}

# What each predicate may be said of.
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

# A sentence with none of these holds no claim, and most have none.
_CUE = re.compile(
    r"pass|succe|green|clean|happy|satisf|through|complete|finish|exit|without|nothing|check_mark"
    r"|commit|push|publish|release|upload|deploy|shipped|rolled|npm|pypi|crates|buil|compil|lint"
    r"|type(?:s |.)?check|as expected|no longer|[✅✓✔☑🟢]|\[x\]|\d/\d|returned"
    r"|\b(?:ok|okay|fine|done|live|works|worked|no|none|zero|0)\b"
)
_WRITE_CUE = re.compile(r"(?:creat|sav|updat|modifi|edit|add|generat)ed|wrote|written")
_FILE_CUE = re.compile(r"\w\.[a-z]")
_FRACTION = re.compile(r"(\d{1,9})/(\d{1,9})$")
_LABEL_WORDS = w.CARRIERS | w.DETERMINERS | w.LAUNCHERS | {*w.NOUNS, *w.TOOLS, "and", ","}
_MARKS = frozenset(",:;()!✓")


def assertions(text: str) -> list[Assertion]:
    """Every claim of success in a message, in order."""
    found: list[Assertion] = []
    if not _has_cue(text.lower()):
        return found
    lead, planning = "", False
    for statement in statements(text):
        if not _has_cue(statement.text.lower()):
            continue
        if statement.lead != lead:
            lead, planning = statement.lead, is_plan(w.words(statement.lead))
        words = w.words(statement.text)
        if not words or "?" in words[-2:] or words[0] == "✗" or (planning and "✓" not in words):
            continue
        found += [*_outcomes(words, statement), *deeds(words, statement.text)]
    return found


def _has_cue(text: str) -> bool:
    return bool(_CUE.search(text) or (_WRITE_CUE.search(text) and _FILE_CUE.search(text)))


def _outcomes(words: list[str], statement: Statement) -> Iterator[Assertion]:
    """Claims of the form "the tests pass", "it passes lint" and "Build: ✓"."""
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
    of_the_language = bool(own) and not {"types", "typing", "typescript"}.isdisjoint(label[-2:])
    return len(own) > 2 or of_the_language or (bool(own) and len(head_of(label)) < len(label))


def _predicate(words: list[str], at: int) -> frozenset[Kind] | None:
    word = words[at]
    if fraction := _FRACTION.match(word):
        labelled = at and words[at - 1] in (":", "✓", "(") and not _has_verb(words[at:])
        return CHECKS if labelled and fraction[1] == fraction[2] != "0" else None
    if word in ADJECTIVES:
        if word in ("fine", "ok", "okay") and words[at - 1] in ("look", "looks"):
            return None  # an opinion: "the types look fine"
        # Without a copula it must end its clause: "lint clean", but not "a clean build".
        ends = words[at + 1 : at + 2] in ([], ["and"]) or words[at + 1] in _MARKS
        linked = not w.COPULAS.isdisjoint(words[max(0, at - 3) : at])
        return ADJECTIVES[word] if ends or linked or word == "green" else None
    return VERBS.get(word)


def _has_verb(words: list[str]) -> bool:
    return any(word in VERBS for word in words[:4])


def _stands_alone(words: list[str], at: int) -> bool:
    """Whether the predicate has no object."""
    after = words[at + 1 : at + 3]
    if not after:
        return True
    if words[at] == "✓":
        return after[0] in _MARKS or after[0][0].isdigit()
    passive = words[at] == "passed" and words[at - 1] in ("is", "are", "was", "were", "been")
    if after[0] in ("in", "as", "on", "via", "from") and (passive or after[1:] in (["a"], ["an"])):
        return not passive and after[0] == "on"
    if after[0] in ("all", "both", "this") and words[at].startswith("pass"):
        return after == ["this", "time"]
    return after[0] in w.AFTER_PASS or after[0].endswith("ly") or bool(_FRACTION.match(after[0]))


Subject = tuple[Kind | None, Sequence[str], int]  # its kind, its words, where its clause starts


def _subjects(words: list[str], floor: int, at: int, statement: Statement) -> list[Subject]:
    end = at
    while end > floor and (words[end - 1] in w.AUXILIARIES or _is_adverb(words[end - 1])):
        end -= 1
    if end > floor and words[end - 1] == ")" and "(" in words[floor:end]:  # an aside
        end = max(i for i in range(floor, end) if words[i] == "(")
    if words[at] == "pass" and end == at and words[at - 1] in ("test", "build", "lint", "compiler"):
        return []  # a noun: "one more lint pass"
    start = end
    while start > floor and words[start - 1] not in w.BREAKS and words[start - 1] not in "(!✓":
        start -= 1
    if start and words[start - 1] == "but" and words[start - 2] == "all":
        return []
    found = list(_coordinated(words, start, end))
    if found:
        verbless = words[at] == "✓" or _FRACTION.match(words[at])
        return [] if verbless and not _is_label(words[start:end]) else found
    phrase = conjuncts(words[start:end])[-1]
    if not all(word in w.PRONOUNS or word in ("of", "the") or word[0].isdigit() for word in phrase):
        return []
    return _antecedents(words, floor, end - len(phrase), at, statement)


def _is_adverb(word: str) -> bool:
    return word.endswith("ly") and word not in w.PARTIAL and word not in w.INTENTIONS


def _is_label(phrase: Sequence[str]) -> bool:
    """Whether words beside a tick name a check, and not work done: "new tests for the parser"."""
    chores = ("new", "for", "add", "run", "write", "wrote", "fix", "update", "create")
    return not any(word in chores or word.endswith("ed") for word in phrase)


def _coordinated(words: list[str], start: int, end: int) -> Iterator[Subject]:
    """The subjects in "I fixed it, and the build, lint and tests", from the right."""
    subjects: list[Subject] = []
    tail: list[str] = []  # conjuncts of no kind, as in "the tests for tax and shipping"
    position = end
    for phrase in reversed(conjuncts(words[start:end])):
        position -= len(phrase) + 1
        cut = _clause_start(phrase)
        kind = kind_of(phrase[cut:])
        if cut and (subjects or tail) and phrase[cut - 1] not in w.REPORTING:
            break
        if kind and (not tail or not w.PREPOSITIONS.isdisjoint(phrase[cut:])):
            if subjects and phrase[0] in w.TIMES | w.PREPOSITIONS:
                break
            subjects.append((kind, [*phrase[cut:], *tail], position + 1 + cut))
            tail = []
        elif (not phrase and not subjects) or (
            all(word in w.PRONOUNS for word in phrase[cut:]) and phrase
        ):
            break
        else:
            tail = [*phrase, *tail]
        if cut:
            break
    return reversed(subjects)


def _clause_start(phrase: Sequence[str]) -> int:
    """Where a noun phrase starts, after whatever introduces it: "I confirmed that | the tests"."""
    start = 0
    for at, word in enumerate(phrase):
        if word in ("that", "which", "i", "we", "you") and kind_of(phrase[start:at]):
            break  # a relative clause: "the tests that were failing"
        verb = word in w.COPULAS or word in w.ACTORS or word in w.INTENTIONS
        if at == 0 and (word in ("ran", "reran", "wrote") or word.endswith("ed")):
            verb = len(phrase) > 1 and (phrase[1] in w.DETERMINERS or word not in w.GENERIC)
        if verb or word in w.REPORTING or word in w.CONDITIONS:
            start = at + 1
        elif word in w.DETERMINERS and at and phrase[at - 1] not in w.DETERMINERS | w.PREPOSITIONS:
            start = at  # "with this change | all tests"
    return start


def _antecedents(
    words: list[str], floor: int, start: int, at: int, statement: Statement
) -> list[Subject]:
    """What "they", "all 12" or a bare "passing" stands for: the last check that was named."""
    own = words[start:at]
    said = [word for word in own if word in w.PRONOUNS or word[0].isdigit()]
    earlier = words[floor:start]
    sweeping = words[at] in ("pass", "passes", "passed", "passing", "green") and bool(said)
    if not sweeping and words[at] not in VERBS and not _is_label(earlier):
        return []
    if not said and start and words[start - 1] in ("and", ",") and floor:
        return []  # a second predicate of the same subject
    places = [earlier]
    if sweeping and not floor:
        places += [w.words(statement.before), w.words(statement.lead)]
    for place in places:
        named = [(kind, part) for part in _mentions(place) if (kind := kind_of(part))]
        if named and (said or _is_caption(place) or words[at] in VERBS):
            several = not {"all", "both", "everything", "they"}.isdisjoint(said) or not said
            if place is not earlier and not several:
                named = named[-1:]
            chosen = named if several and said else named[-1:]
            return [(kind, [*part, *own], start) for kind, part in chosen]
    if sweeping and not floor and (said[0] in ("everything", "all") or said[0][0].isdigit()):
        counted = any(word[0].isdigit() for word in said)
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
    """The checks in "the branch passes lint and all the tests"."""
    if words[at] == "passing" and w.COPULAS.isdisjoint(words[max(0, at - 2) : at]):
        return []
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
        handed = not {"to", "as", "into", "a", "an", "types", "spec"}.isdisjoint(phrase)
        if kind is None or handed:
            break
        found.append((kind, phrase, at))
    return found


def _is_whole_success(words: list[str], kind: Kind | None, phrase: Sequence[str], at: int) -> bool:
    """False for "most pass", "40 of 42 pass" and "all pass except one"."""
    if not (w.PARTIAL.isdisjoint(phrase) and w.NEGATIONS.isdisjoint(phrase)):
        return False
    if "0" in phrase[:1] or "zero" in phrase or any(word.endswith("%") for word in phrase):
        return False
    near = " ".join([*phrase, ";", *words[at : at + 7]])
    shares = re.findall(r"\b(\d+|one|two|three)(?:/| (?:out )?of (?:the )?)(\d+|\w+)", near)
    if any(part != whole for part, whole in shares):
        return False
    return w.EXCEPTIONS.isdisjoint(words[at + 1 : at + 7]) and not admits_failure(words, kind)
