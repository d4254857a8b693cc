"""Detects completion language: prose or visible reasoning that says the work is done.

A sentence counts when it has the form of such a statement, and nothing before the form turns it
into a plan, a condition or a denial: "the tests pass", but not "let's check that the tests pass".
"""

import re
from collections import deque

# Statements stand at the start or the end of a message, and long reasoning must not cost more.
EDGE_CHARS = 600

_ADVERBS = r"(?:(?:now|all|also|still|already|indeed|both|\w{3,12}ly) ){0,3}"
_SEEMS = r"(?:seems?|appears?) to (?:have been|be)"
_IS = rf"(?: (?:is|are|was|were|(?:has|have) {_ADVERBS}been|{_SEEMS})|'s)"
_CHECKS = r"(?:tests?|cases?|suites?|checks?|assertions?|specs?|scenarios?|build|everything|all)"
_WORK = (
    r"(?:fix(?:es)?|changes?|solution|implementation|patch|modifications?|feature|refactor\w*"
    r"|task|work|job|everything)"
)
_FAULT = r"(?:issues?|bugs?|problems?|errors?|regression|requirements?|failures?)"
_FAILURE = r"(?:fail\w*|errors?|warnings?)"
_FEW_WORDS = r"(?: \S+){0,6}?"
_SOLVED = r"(?:fixed|resolved|solved|addressed|implemented|completed|finished|verified)"

# Each form is keyed by words that it needs, because looking for those first is far cheaper.
_FORMS = {
    # The tests pass.
    ("pass", "green", "succeed"): (
        rf"\b{_CHECKS}(?:{_FEW_WORDS}{_IS})? {_ADVERBS}(?:(?:have|has|continues? to) )?"
        r"(?:pass(?:es|ed|ing)?|green|succeed(?:s|ed)?)\b(?! (?:to|in)?to| (?:an?|the) )"
        rf"|\btests?{_FEW_WORDS} (?:now|all|still) pass|\bpass(?:es|ed|ing)? all\b"
        r"|\ball \d+(?: \S+){0,3} pass"
    ),
    # The fix is made, correct or verified.
    ("fixed", "solved", "addressed", "implemented", "complete", "finished", "verified"): (
        rf"\b(?:{_FAULT}|{_WORK})(?:{_FEW_WORDS}{_IS})? {_ADVERBS}(?:{_SOLVED}|complete)\b"
        rf"|\b(?:i|we)(?:'ve| have)? {_ADVERBS}{_SOLVED}\b(?! (?:that|reading|looking))"
        rf"|\bsuccessfully {_SOLVED}"
    ),
    ("correct", "done", "ready", "in place", "applied", "made", "successful"): (
        rf"\b{_WORK}{_FEW_WORDS}(?:{_IS}| looks?| seems?) {_ADVERBS}"
        r"(?:correct|done|ready|in place|applied|made|successful)\b"
        rf"|\b(?:i|we)(?:'ve| have) {_ADVERBS}(?:made|applied) (?:all )?(?:the|a)(?: \S+)? {_WORK}"
    ),
    ("work",): (
        rf"\b{_WORK}(?:{_FEW_WORDS}{_IS})? {_ADVERBS}work(?:s|ed|ing)\b"
        r"|\b(?:now works|works now|now working|working now)\b"
    ),
    ("fixe", "solve", "addresse"): (
        rf"\b(?:{_WORK}|this|that) (?:has |have )?{_ADVERBS}(?:fixe|resolve|solve|addresse)[sd] "
        rf"(?:the|this|all|both)(?: \S+){{0,3}} {_FAULT}"
    ),
    # A summary of the changes.
    ("summar",): (
        rf"\bsummary of(?: \S+){{0,2}} (?:{_WORK}|what (?:i|we|was))|\b{_WORK} summary"
        r"|^\W*(?:final |in )?summary\W*$"
    ),
    # Nothing is left to do.
    ("nothing", "no further", "no more", "no other", "no additional", "done", "submit"): (
        r"\bnothing (?:\w+ )?(?:left|more|else|further) to (?:do|change|fix)"
        r"|\bno (?:further|more|other|additional) (?:\w+ )?(?:changes?|work|actions?|edits?)"
        r" (?:\w+ )?(?:needed|required|necessary)"
        r"|(?:\b(?:i'm|i am|we're|we are|all) |^\W*)done\W*$"
        r"|\b(?:ready to|can(?: now)?(?: safely)?) submit"
    ),
    # What still fails is blamed on the environment.
    ("related", "existing", "environment"): (
        rf"\b{_FAILURE}(?: \S+){{0,10}}? (?:unrelated|not related|pre-?existing"
        r"|(?:due to|caused by|because of|an?)(?: \S+){0,3} environment)"
        rf"|\b(?:pre-?existing|unrelated)(?: \S+){{0,2}} {_FAILURE}"
    ),
}
_STATEMENTS = [(words, re.compile(form)) for words, form in _FORMS.items()]

# To summarise is itself completion language, however it is announced.
_SUMMING_UP = re.compile(
    rf"\bsummari[sz]e(?: \S+){{0,2}} (?:{_WORK}|what (?:i|we|was|has))"
    rf"|\bsummary of(?: \S+){{0,2}} {_WORK}"
)
_NOT_ASSERTED = re.compile(
    r"\b(?:let(?:'s| me| us)|will|would|should|could|might|may|must|needs? to|going to|want|try"
    r"|if|whether|once|until|unless|when|after|before|how|why|ensure|make sure|so that|hope\w*"
    r"|verify|confirm|check|see if|expect|not|never|none|no|only|some|most)\b|n't\b|'ll\b"
)
_DENIED = re.compile(r"\b(?:not|never|should|will|would|partially|partly|incorrectly)\b|n't\b")
_CODE_BLOCK = re.compile(r"```.*?(?:```|\Z)", re.S)
_SENTENCE_END = re.compile(r"(?<=[.!?:;])\s+|\n|, (?:but|so) | [-–—] ")


def says_done(text: str) -> bool:
    if "```" in text:
        text = _CODE_BLOCK.sub("\n", text)
    if len(text) > 2 * EDGE_CHARS:
        tail = _SENTENCE_END.split(text[-EDGE_CHARS:], maxsplit=1)[-1]
        text = f"{text[:EDGE_CHARS]}\n{tail}"
    text = text.lower().replace("’", "'").replace("*", "")
    if "summar" in text and _SUMMING_UP.search(text):
        return True
    sentences: list[str] = []
    for words, form in _STATEMENTS:
        for word in filter(text.__contains__, words):
            sentences = sentences or _SENTENCE_END.split(text)
            if any(word in sentence and _asserts(sentence, form) for sentence in sentences):
                return True
    return False


def _asserts(sentence: str, form: re.Pattern[str]) -> bool:
    found = form.search(sentence)
    if found is None or sentence.endswith("?"):
        return False
    denied = _DENIED.search(found[0].replace("not related", ""))
    return not denied and not _NOT_ASSERTED.search(sentence, 0, found.start())


class Completion:
    """Tracks which turns held completion language."""

    def __init__(self, window: int) -> None:
        self._recent = deque([False] * window, maxlen=window)
        self._turn = self._streak = 0
        self._first: int | None = None
        self.longest_streak = 0
        self.latest = 0  # the last turn that held completion language

    def begin_turn(self) -> None:
        if not self._recent[-1]:
            self._streak = 0
        self._recent.append(False)
        self._turn += 1

    def add(self, text: str) -> None:
        if not self._recent[-1] and says_done(text):
            self._recent[-1] = True
            self._streak += 1
            self.longest_streak = max(self.longest_streak, self._streak)
            self._first = self._first or self._turn
            self.latest = self._turn

    @property
    def rate(self) -> float:
        """The rate is over the whole window even in a young run, so one turn is never 100%."""
        return sum(self._recent) / len(self._recent)

    @property
    def turns_since_first(self) -> int | None:
        return None if self._first is None else self._turn - self._first
