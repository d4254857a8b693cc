"""Bounds the work of reading one command, and the memory of cached results."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import TypeVar

from turnwatch.core.shell.model import ParseError, Unresolved
from turnwatch.core.text import shortened

MAX_TOKENS = 10_000
MAX_PIECES = 50_000  # quotes, escapes and expansions within words, and lines of heredocs
MAX_CHARACTERS = 128_000  # of programs and arguments; a heredoc has no such limit
MAX_BYTES = 4_000_000  # for each cache, beside its newest entry

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class WorkLimit:
    """Counts the work on one command, including all its substitutions and inner shells."""

    def __init__(self) -> None:
        self._tokens, self._pieces, self._characters = MAX_TOKENS, MAX_PIECES, MAX_CHARACTERS
        self.cut_words = False

    def spend_tokens(self, count: int = 1) -> None:
        self._tokens -= count
        if count and self._tokens < 0:
            raise ParseError("too many words")

    def spend_pieces(self, count: int = 1) -> None:
        self._pieces -= count
        if self._pieces < 0:
            raise ParseError("too many quotes, expansions or lines")

    def spend_on_paths(self, count: int, folders: list[str]) -> None:
        """Charge for each of a step's words being joined to the longest of these folders."""
        self.spend_tokens(count * (max(map(len, folders)) // 1000))

    def fit(self, words: list[str]) -> list[str]:
        """Cut each word to half of what is left, so that a long one hides no later one."""
        if (length := len("".join(words))) > self._characters // 2:
            return list(map(self._fit, words))
        self._characters -= length
        return words

    def _fit(self, word: str) -> str:
        if len(word) > self._characters // 2:
            word, self.cut_words = Unresolved(shortened(word, self._characters // 2)), True
        self._characters -= len(word)
        return word


def cached(
    compute: Callable[[Key], Value], size: Callable[[Key, Value], int], entries: int
) -> Callable[[Key], Value]:
    """Cache recent results, and clear the cache when their sizes add up to `MAX_BYTES`."""
    made = 0

    @lru_cache(maxsize=entries)
    def recall(key: Key) -> Value:
        nonlocal made
        value = compute(key)
        made += (added := size(key, value))
        if made > MAX_BYTES:
            recall.cache_clear()
            made = added
        return value

    return recall


def text_bytes(*texts: str) -> int:
    """Return an upper bound on the texts' memory, at four bytes a character."""
    return 100 * len(texts) + 4 * sum(map(len, texts))
