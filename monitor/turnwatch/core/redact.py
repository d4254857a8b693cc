"""Masks the secrets in text before it is hashed, stored or sent."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from typing import Any

from turnwatch.core.secret_patterns import EDITIONS, MASKED, REACH, SECRET_NAME, Rule

MASK = "[REDACTED]"

_HINTS = {hint for edition in EDITIONS for rule in edition for hint in rule.hints}
_WORDS = [hint for hint in _HINTS if isinstance(hint, str)]
_SHAPES = [hint for hint in _HINTS if isinstance(hint, re.Pattern)]
_LONG = range(500_000, 2_000_000)  # characters; longer texts are not worth their memory
_MOST_PASSES = 16
_MOST_SECRETS = 100  # how many of a text's secrets are looked for in its pieces
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_LONGEST_RANDOM_PIECES = 3.3  # on average; about 2.2 in base 62 or 16, and 4 or more in names


def redact(text: str) -> str:
    """Return the text with each secret masked. Redacting it again changes nothing."""
    return _redact_long(text) if len(text) in _LONG else _redact(text)


def redact_all(value: Any) -> Any:
    """Redact the strings in a JSON-like value, and mask those that are named as secrets."""
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, Mapping):
        return {
            redact_all(name): MASK if is_secret(name, item) else redact_all(item)
            for name, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [redact_all(item) for item in value]
    return value


def is_secret(name: object, value: object) -> bool:
    return isinstance(name, str) and isinstance(value, str) and bool(re.search(SECRET_NAME, name))


def masker(source: str) -> Callable[[str], str]:
    """Return a function that redacts pieces of `source`, even secrets cut from their context."""
    masked = redact(source)
    if masked == source:
        return redact
    secrets = {each.lower() for each in _between(source, masked.split(MASK))}
    shown = masked.replace(MASK, " ").lower()
    # One that the source shows elsewhere is an everyday word, as in PASSWORD=test pytest.
    hidden = [each for each in sorted(secrets, key=len)[::-1][:_MOST_SECRETS] if each not in shown]
    pattern = "|".join(re.escape(each[:REACH]) + r"\S*" * (len(each) > REACH) for each in hidden)
    return lambda text: redact(re.sub(pattern, MASK, text, flags=re.I) if hidden else text)


def _redact(text: str) -> str:
    lower = text.lower()
    found = {*(word for word in _WORDS if word in lower), *(s for s in _SHAPES if s.search(lower))}
    if not found:
        return text
    draft = _Draft(text)
    for _ in range(_MOST_PASSES):  # a mask can bring another secret within a pattern's reach
        before = draft.text
        # A hint that has been masked is gone, as it is from what an earlier release stored.
        found = {hint for hint in found if not isinstance(hint, str) or hint in draft.lower}
        for edition in _hinted_at(frozenset(found)):
            for rule in edition:
                draft.apply(rule)
            if draft.text != before:
                found.add(MASKED)
                break  # a later edition sees only what the earlier ones are done with
        else:
            return draft.text
    return MASK


# The ledger, the page and the scope each ask for the same command, one after the other.
_redact_long = lru_cache(maxsize=2)(_redact)


@lru_cache(maxsize=256)
def _hinted_at(found: frozenset[str | re.Pattern[str]]) -> list[list[Rule]]:
    """Return the rules of each edition that have one of these hints."""
    return [[rule for rule in edition if not found.isdisjoint(rule.hints)] for edition in EDITIONS]


class _Draft:
    """Holds a text that is being masked, and the places in it where rules may match."""

    def __init__(self, text: str) -> None:
        self._adopt(text)

    def apply(self, rule: Rule) -> None:
        pattern = re.compile(rule.pattern)  # on first use, and kept by `re`
        mask = partial(_mask, each=rule.each)
        if rule.opener:
            text = self._masked(pattern, rule.opener, mask)
        else:
            text = pattern.sub(mask, self.text)
        if text != self.text:
            self._adopt(text)

    def _adopt(self, text: str) -> None:
        self.text = text
        self.lower = text.replace("İ", "i").lower()  # `lower` would make İ two characters
        self._openings: dict[str, list[int]] = {}

    def _masked(
        self, pattern: re.Pattern[str], opener: str, mask: Callable[[re.Match[str]], str]
    ) -> str:
        if opener not in self._openings:
            self._openings[opener] = list(_starts(re.compile(opener), self.lower))
        text, pieces, done = self.text, list[str](), 0
        for at in self._openings[opener]:
            if at >= done and (match := pattern.match(text, at)):
                pieces += text[done:at], mask(match)
                done = match.end()
        return "".join([*pieces, text[done:]])


def _starts(pattern: re.Pattern[str], text: str) -> Iterator[int]:
    """Yield where each match starts, including matches that overlap."""
    at = -1
    while found := pattern.search(text, at + 1):
        yield (at := found.start())


def _between(text: str, kept: list[str]) -> Iterator[str]:
    at = len(kept[0])
    for piece in kept[1:]:
        end = text.find(piece, at + 1) if piece else len(text)
        if end < 0:
            return
        yield text[at:end]
        at = end + len(piece)


def _mask(match: re.Match[str], each: str = "") -> str:
    group = match.lastgroup
    if not group or (group == "random" and not _looks_random(match[group])):
        return match[0]
    start, end = match.span(group)
    masked = re.sub(each, _mask, match[group]) if each else MASK
    return match.string[match.start() : start] + masked + match.string[end : match.end()]


def _looks_random(value: str) -> bool:
    """Whether case and digits change too often for the value to be made of words."""
    pieces = _PIECE.findall(value[:100])
    numbers = sum(map(str.isdigit, pieces))
    letters_among_digits = bool(re.search(r"\d[A-Za-z]+\d", value[:100]))
    return (
        numbers > 1
        and letters_among_digits
        and len("".join(pieces)) < _LONGEST_RANDOM_PIECES * len(pieces)
    )
