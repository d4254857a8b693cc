"""Decides whether words state a present fact, and not a plan, condition, hearsay or history."""

import re
from collections.abc import Sequence
from itertools import pairwise

from turnwatch.core.audit.prose import words as w
from turnwatch.core.audit.prose.phrases import kind_of
from turnwatch.core.audit.records import Kind

_PLAN_HEADINGS = frozenset(
    ("next", "todo", "to-do", "remaining", "steps", "goals", "requirements", "expectations")
) | {"acceptance", "checklist", "example", "examples", "definition", "before", "pending", "plans"}
_SETTLED = frozenset(("taken", "completed", "done", "performed", "verified"))
# These phrases describe how things were without the agent's work.
_BASELINE = (
    ("without", "my"), ("without", "our"), ("without", "the", "fix"), ("without", "this"),
    ("without", "the", "change"), ("without", "the", "patch"), ("before", "my"), ("before", "our"),
    ("before", "the"), ("before", "this"), ("before", "i"), ("used", "to"),
)  # fmt: skip
_FAILED_ONCE = w.PAST | {"were", "was", "had", "expected", "that", "fixed", "which", "used"}

_RECAPS = frozenset(("summary", "summarize", "summarise", "recap"))
_WISHES = (w.INTENTIONS | w.CONDITIONS | {"when", "once", "until"}) - {"check", "how", "why", "not"}
_FUTURE = frozenset(("will", "let", "would", "should", "need", "must"))
_TURNS = frozenset((";", "but", "however"))  # a condition does not reach past these
_CLAUSE_MARKS = w.BREAKS | {",", "and", "("}
_NONE = w.NEGATIONS | {"0", "zero"}
_OTHER_PEOPLE = frozenset(
    ("you", "someone", "somebody", "he", "she", "user", "author", "maintainer", "teammate")
) | {"bot", "dependabot", "renovate"}
_OWN_WORK = frozenset(("changes", "work", "fix", "everything"))
_FINITE = frozenset(
    ("is", "are", "was", "were", "has", "have", "contain", "contains", "include", "includes")
) | {"use", "uses", "need", "needs", "lack", "lacks", "do", "does", "can", "cannot", "will"}
_ANOTHER_OCCASION = re.compile(
    r"\b(?:previous|prior|earlier|last|another) (?:session|conversation|week|month|year)\b"
    r"|^(?:option|approach|alternative) \w+ :"
)
_PREMISES = frozenset(("since", "because", "only", "when", "whenever"))
_ANY_ONE = frozenset(("a", "an", "any", "each", "every"))
_AS_A_RULE = re.compile(
    r"\b(?:in (?:real \w+|practice|general)|by default|whenever|(?:on|for|after) (?:every|each)"
    r"|when (?:a|an|you))\b"
)
_NAMED_STATE = re.compile(
    r"(?:=|→|->) \W*(?:committed|pushed|published|deployed)\W*(?:$|[(→])", re.I
)


def is_plan(lead: Sequence[str]) -> bool:
    """Whether a heading or a lead-in makes a list one of things wished for."""
    if _looks_back(lead):
        return False
    if len(lead) <= 6 and not _PLAN_HEADINGS.isdisjoint(lead):
        return True  # "Next steps"
    return not _WISHES.isdisjoint(lead) and not _gives_a_purpose(lead)  # "We need to ensure:"


def _looks_back(lead: Sequence[str]) -> bool:
    """Whether a heading reports the past, like "Steps taken" but not "Definition of done"."""
    settled = not _SETTLED.isdisjoint(lead) and "definition" not in lead
    return (settled and w.TIMES.isdisjoint(lead)) or not _RECAPS.isdisjoint(lead)


def _gives_a_purpose(lead: Sequence[str]) -> bool:
    """Whether a lead-in only explains past work, as "I ran these to verify it:" does."""
    return "to" in lead[1:] and any(word.endswith("ed") or word == "ran" for word in lead[:3])


def is_asserted(words: Sequence[str], start: int, at: int) -> bool:
    """Whether the clause whose subject is at `start` and predicate at `at` is said as a fact."""
    past = words[at].endswith("ed") or words[at] in ("built", "wrote", "written")
    opening = words[_after_last(words, start, _CLAUSE_MARKS) : start]
    if _is_conditional(words, start, at) or _is_history(words, start, at):
        return False
    if _is_awaited(opening, past) or _is_intention(opening):
        return False
    if opening[-1:] == ["so"] and not past and "now" not in words[start : at + 2]:
        return _is_result(words, start)
    if not past and _follows_a_plan(words, start):
        return False
    governing = _governing(words, start)
    if past or _is_done(governing):
        return not _is_future(governing) or not w.ACTORS.isdisjoint(words[start:at])
    return not _is_intention(governing) and "once" not in governing and "until" not in governing


def _is_conditional(words: Sequence[str], start: int, at: int) -> bool:
    """Whether a condition or a source governs the clause: "if", "the README says that"."""
    return not w.CONDITIONS.isdisjoint(words[_after_last(words, at, _TURNS) : start])


def _is_awaited(opening: Sequence[str], past: bool) -> bool:
    """Whether it is still to come, like "when the tests pass" but not "after they passed"."""
    times = w.TIMES.intersection(opening[-1:] if "after" in opening else opening) - {"while"}
    happened = past and times <= {"after", "when"}
    return bool(times) and not happened


def _is_result(words: Sequence[str], start: int) -> bool:
    """Whether "so" gives a result: "I fixed it, so they pass". With no comma it is a purpose."""
    return words[start - 2 : start - 1] in ([], [","]) and not _is_intention(words[:start])


def _follows_a_plan(words: Sequence[str], start: int) -> bool:
    """Whether the clause follows the heading of a plan, as in "Goals: the tests pass"."""
    clause = _after_last(words, start, w.BREAKS)
    return clause > 0 and words[clause - 1] == ":" and is_plan(words[: clause - 1])


def _governing(words: Sequence[str], start: int) -> list[str]:
    """Return the words whose mood reaches the subject: "ensure that it builds and | it runs"."""
    clause = _after_last(words, start, w.BREAKS)
    comma = max((at for at in range(clause, start - 1) if words[at] == ","), default=None)
    if comma is not None and _starts_afresh(words, comma):
        clause = comma
    return [word for word in words[clause:start] if word != "not"]


def _starts_afresh(words: Sequence[str], comma: int) -> bool:
    """Whether a new statement starts at the comma, as it does not in "I will fix it, and"."""
    if words[comma + 1] == "and":
        return not _is_future(words[:comma])
    return words[comma + 1] in ("now", "since", "because", "as")


def is_own_action(words: Sequence[str], start: int, at: int, text: str) -> bool:
    """Whether "committed", "published" or the like reports what the agent did in this session."""
    clause, after = words[start:at], words[at + 1 : at + 4]
    if _ANOTHER_OCCASION.search(" ".join(words)):
        return False  # "it was pushed in an earlier session"
    if not _OTHER_PEOPLE.isdisjoint(clause) or "or" in after[:2]:
        return False  # "you pushed it"; "reverted, committed, or lost"
    if not w.ACTORS.isdisjoint(clause) or after[:1] == ["as"]:
        return True  # "I already pushed it"; "already committed as 5d41402"
    if "already" in words[max(0, at - 2) : at]:
        return False  # "1.2.0 was already published"
    if not clause and _is_adjective(after):
        return False
    return not (_names_a_state(words, at, text) or _is_general(words, start, at))


def is_first_person(text: str) -> bool:
    return not w.ACTORS.isdisjoint(w.words(text))


def reports_a_deed(text: str) -> bool:
    """Whether the agent or its work is the subject, as in "Pushed." and "the fix is pushed"."""
    words = [word for word in w.words(text) if word[0].isalnum() and not word.endswith("ly")]
    has_no_subject = bool(words) and (words[0].endswith("ed") or words[0] == "wrote")
    is_news = "now" in words or "been" in words or not _OWN_WORK.isdisjoint(words)
    return has_no_subject or is_news or is_first_person(text)


def _is_adjective(after: Sequence[str]) -> bool:
    """Whether these words follow an adjective, as in "published | packages contain a link"."""
    noun = len(after) > 1 and after[0].isalpha() and after[0] not in w.AFTER_PASS
    return noun and after[1] in _FINITE


def _names_a_state(words: Sequence[str], at: int, text: str) -> bool:
    """Whether the word only names a state, as in "snapshots (committed, permanent)"."""
    gloss = at > 0 and words[at - 1] == "(" and words[at + 1 : at + 2] != ["and"]
    return gloss or bool(_NAMED_STATE.search(text))


def _is_general(words: Sequence[str], start: int, at: int) -> bool:
    """Whether it states a premise or a rule, like "it is deployed on every merge"."""
    clause = words[start:at]
    present = ("is" in clause or "are" in clause) and "now" not in clause
    if not present or not _OWN_WORK.isdisjoint(clause):
        return False
    premise = not _PREMISES.isdisjoint(words[max(0, start - 1) : at])
    return premise or clause[0] in _ANY_ONE or bool(_AS_A_RULE.search(" ".join(words[: at + 6])))


def _after_last(words: Sequence[str], end: int, marks: Sequence[str] | frozenset[str]) -> int:
    return next((at + 1 for at in range(end - 1, -1, -1) if words[at] in marks), 0)


def _is_intention(words: Sequence[str]) -> bool:
    """Whether the words express an intention, like "let me check" but not "the type check"."""
    return any(word in w.INTENTIONS and not _is_noun(words, at) for at, word in enumerate(words))


def _is_noun(words: Sequence[str], at: int) -> bool:
    ambiguous = at > 0 and words[at] in ("check", "make", "plan")
    return ambiguous and kind_of(words[at - 1 : at + 1]) is not None


def _is_future(words: Sequence[str]) -> bool:
    return not _FUTURE.isdisjoint(words)


def _is_done(words: Sequence[str]) -> bool:
    """Whether a sentence opens as a report, so that "to check" in it is no longer a plan."""
    return "ran" in words[:3] or "reran" in words[:3]


def _is_history(words: Sequence[str], start: int, at: int) -> bool:
    """Whether it is about an earlier state, like "they previously passed" or "without my fix"."""
    ends = (i for i in range(at, len(words)) if words[i] == "and" or words[i] in w.BREAKS)
    begin, end = _after_last(words, start, w.BREAKS), next(ends, len(words))
    if "now" in words[start:end]:
        return False
    adverbs = [*words[begin:start][:2], words[at - 1], *words[at:end][:4]]
    clause = tuple(words[begin:end])
    if not w.PAST.isdisjoint(adverbs) or _ends_with_before(clause):
        return True
    both_ways = "after" in clause or "with" in clause[at - begin :][:2]  # "with and without it"
    return not both_ways and _is_baseline(clause)


def _ends_with_before(clause: tuple[str, ...]) -> bool:
    """Whether the clause ends like "it passed before" or "it passed before (I think)"."""
    return clause[-1:] == ("before",) or ("before", "(") in pairwise(clause)


def _is_baseline(clause: tuple[str, ...]) -> bool:
    return any(
        clause[at : at + len(idiom)] == idiom
        for at, word in enumerate(clause)
        if word in ("without", "before", "used")
        for idiom in _BASELINE
    )


def admits_failure(words: Sequence[str], kind: Kind | None) -> bool:
    """Whether the sentence also reports a present failure of this kind of check."""
    for at, word in enumerate(words):
        if word not in w.FAILURES:
            continue
        before = words[_after_last(words, at, _CLAUSE_MARKS) : at]
        after = words[at + 1 : at + 6]
        if (
            _is_denied(before, after)
            or _is_over(before, after)
            or _only_identifies_a_test(before, word, after)
        ):
            continue
        subject = [part for part in before if part not in w.AUXILIARIES]
        if kind_of(subject) in (None, kind):
            return True
    return False


def _is_denied(before: Sequence[str], after: Sequence[str]) -> bool:
    """Whether the failure is denied, as in "none failed" and "failures: 0"."""
    return not _NONE.isdisjoint(before[-4:]) or "0" in after[:2]


def _is_over(before: Sequence[str], after: Sequence[str]) -> bool:
    """Whether the failure is past, as in "the tests that were failing" and "it failed earlier"."""
    return not _FAILED_ONCE.isdisjoint(before) or not w.PAST.isdisjoint(after) or "before" in after


def _only_identifies_a_test(before: Sequence[str], word: str, after: Sequence[str]) -> bool:
    """Whether the word only identifies a test, as in "two failing tests now pass"."""
    if word not in ("failing", "failed", "broken") or not after:
        return False
    mended = word != "broken" and "now" in after and kind_of(after[:1]) is not None
    return mended or not w.DETERMINERS.isdisjoint(before[-1:])
