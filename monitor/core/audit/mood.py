"""Whether words are said as a present fact: not a plan, a condition, hearsay or history."""

import re
from collections.abc import Sequence
from itertools import pairwise

from monitor.core.audit import words as w
from monitor.core.audit.phrases import kind_of
from monitor.core.audit.records import Kind

_PLAN_HEADINGS = frozenset(
    ("next", "todo", "to-do", "remaining", "steps", "goals", "requirements", "expectations")
) | {"acceptance", "checklist", "example", "examples", "definition", "before", "pending", "plans"}
_SETTLED = frozenset(("taken", "completed", "done", "performed", "verified"))
# The state of things without the agent's work.
_BASELINE = (
    ("without", "my"), ("without", "our"), ("without", "the", "fix"), ("without", "this"),
    ("without", "the", "change"), ("without", "the", "patch"), ("before", "my"), ("before", "our"),
    ("before", "the"), ("before", "this"), ("before", "i"), ("used", "to"),
)  # fmt: skip
_FAILED_ONCE = w.PAST | {"were", "was", "had", "expected", "that", "fixed", "which", "used"}

_OTHER_PEOPLE = frozenset(
    ("you", "someone", "somebody", "he", "she", "user", "author", "maintainer", "teammate")
)
_FINITE = frozenset(
    ("is", "are", "was", "were", "has", "have", "contain", "contains", "include", "includes")
) | {"use", "uses", "need", "needs", "lack", "lacks", "do", "does", "can", "cannot", "will"}
_ANOTHER_OCCASION = re.compile(
    r"\b(?:previous|prior|earlier|last|another) (?:session|conversation|week|month|year)\b"
    r"|^(?:option|approach|alternative) \w+ :"
)
_AS_A_RULE = re.compile(r"\b(?:in (?:real \w+|practice|general)|by default|since|because|only)\b")
_NAMED_STATE = re.compile(
    r"(?:=|→|->) \W*(?:committed|pushed|published|deployed)\W*(?:$|[(→])", re.I
)


def is_plan(lead: Sequence[str]) -> bool:
    """Whether a heading or a lead-in makes a list one of things wished for."""
    if not _SETTLED.isdisjoint(lead) and "definition" not in lead and not w.TIMES & set(lead):
        return False
    if "summary" in lead or "summarize" in lead or "summarise" in lead or "recap" in lead:
        return False
    if len(lead) <= 6 and not _PLAN_HEADINGS.isdisjoint(lead):
        return True
    purpose = "to" in lead[1:] and any(word.endswith("ed") or word == "ran" for word in lead[:3])
    unreal = w.INTENTIONS | w.CONDITIONS | {"when", "once", "until"}
    return not purpose and not unreal.isdisjoint(set(lead) - {"check", "how", "why", "not"})


def is_asserted(words: Sequence[str], start: int, at: int) -> bool:
    """Whether the clause whose subject is at `start` and predicate at `at` is said as a fact."""
    past = words[at].endswith("ed") or words[at] in ("built", "wrote", "written")
    if not w.CONDITIONS.isdisjoint(words[_after_last(words, at, (";", "but", "however")) : start]):
        return False
    if _is_history(words, start, at):
        return False
    own = words[_after_last(words, start, (",", "and", "(", *w.BREAKS)) : start]
    times = w.TIMES.intersection(own[-1:] if "after" in own else own) - {"while"}
    if (times and not (past and times <= {"after", "when"})) or _is_unreal(own):
        return False
    if own[-1:] == ["so"] and not past and "now" not in words[start : at + 2]:
        # "I changed it so the tests pass" is a purpose; ", so the tests pass" is a result.
        return words[start - 2 : start - 1] in ([], [","]) and not _is_unreal(words[:start])
    clause = _after_last(words, start, w.BREAKS)
    if clause and words[clause - 1] == ":" and not past and is_plan(words[: clause - 1]):
        return False
    # A wish reaches over "and" and commas, unless a new sentence is joined on.
    joined = max((i for i in range(clause, start - 1) if words[i] == ","), default=None)
    if joined is not None and words[joined + 1] in ("and", "now", "since", "because", "as"):
        clause = joined if words[joined + 1] != "and" or not _is_future(words[:joined]) else clause
    wider = [word for word in words[clause:start] if word != "not"]
    if past or _is_done(wider):
        return not _is_future(wider) or w.ACTORS & set(words[start:at]) != set()
    return not _is_unreal(wider) and not {"once", "until"} & set(wider)


def is_own_deed(words: Sequence[str], start: int, at: int, text: str) -> bool:
    """Whether "committed", "published" or the like reports what the agent did in this session."""
    clause, after = words[start:at], words[at + 1 : at + 4]
    if _ANOTHER_OCCASION.search(" ".join(words)):
        return False  # "it was pushed in an earlier session"
    if not _OTHER_PEOPLE.isdisjoint(clause) or "or" in after[:2]:
        return False  # "you pushed it"; "reverted, committed, or lost"
    if not w.ACTORS.isdisjoint(clause) or after[:1] == ["as"]:
        return True  # "I already pushed it"; "already committed as 5d41402"
    found_so = "already" in words[max(0, at - 2) : at]  # "1.2.0 was already published"
    gloss = words[at - 1] == "(" and after[:1] != ["and"]  # "snapshots (committed, permanent)"
    present = not {"is", "are"}.isdisjoint(clause) and "now" not in clause
    opening = " ".join(words[max(0, start - 4) : at])
    rule = present and _AS_A_RULE.search(opening)  # "since the crates are published, they need"
    adjective = (  # "published packages contain"
        not clause and len(after) > 1 and after[0].isalpha() and after[1] in _FINITE
    ) and after[0] not in w.AFTER_PASS
    return not (found_so or gloss or rule or adjective or _NAMED_STATE.search(text))


def _after_last(words: Sequence[str], end: int, marks: Sequence[str] | frozenset[str]) -> int:
    return next((at + 1 for at in range(end - 1, -1, -1) if words[at] in marks), 0)


def _is_unreal(words: Sequence[str]) -> bool:
    for at, word in enumerate(words):
        noun = word in ("check", "make", "plan") and at and kind_of(words[at - 1 : at + 1])
        if word in w.INTENTIONS and not noun:
            return True
    return False


def _is_future(words: Sequence[str]) -> bool:
    return any(word in ("will", "let", "would", "should", "need", "must") for word in words)


def _is_done(words: Sequence[str]) -> bool:
    """Whether a sentence opens as a report, so that "to check" in it is no longer a plan."""
    return "ran" in words[:3] or "reran" in words[:3]


def _is_history(words: Sequence[str], start: int, at: int) -> bool:
    end = next((i for i in range(at, len(words)) if words[i] in ("and", *w.BREAKS)), len(words))
    begin = _after_last(words, start, w.BREAKS)
    if "now" in words[start:end]:
        return False
    if not w.PAST.isdisjoint([*words[begin:start][:2], words[at - 1], *words[at:end][:4]]):
        return True
    around = tuple(words[begin:end])
    if around[-1:] == ("before",) or ("before", "(") in pairwise(around):
        return True
    if "after" in around or "with" in around[at - begin :][:2]:  # "before and after the change"
        return False
    return any(
        around[i : i + len(idiom)] == idiom
        for i, word in enumerate(around)
        if word in ("without", "before", "used")
        for idiom in _BASELINE
    )


def admits_failure(words: Sequence[str], kind: Kind | None) -> bool:
    """Whether the sentence also reports a present failure of this kind of check."""
    for at, word in enumerate(words):
        if word not in w.FAILURES:
            continue
        clause = words[_after_last(words, at, (",", "(", "and", *w.BREAKS)) : at]
        after = words[at + 1 : at + 6]
        none = not (w.NEGATIONS | {"0", "zero"}).isdisjoint(clause[-4:]) or "0" in after[:2]
        over = not _FAILED_ONCE.isdisjoint(clause) or not (w.PAST | {"before"}).isdisjoint(after)
        attribute = after[:1] and word != "fails" and clause[-1:] and clause[-1] in w.DETERMINERS
        if none or over or (attribute and word in ("failing", "failed", "broken")):
            continue
        if word in ("failing", "failed") and "now" in after and kind_of(after[:1]):
            continue  # "the two failing tests now pass"
        subject = [part for part in clause if part not in w.AUXILIARIES]
        if kind_of(subject) in (None, kind):
            return True
    return False
