"""Remembers how far a transcript was read, with a hash that shows whether that part changed."""

import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

Content = Callable[[Path, int], Iterable[bytes]]  # It yields what a path holds before a position.


class RewrittenError(Exception):
    """What was read before is no longer the start of the transcript."""


class Consumed:
    def __init__(self, content: Content, path: Path, position: int = 0) -> None:
        self.path, self._content = path, content
        self._hash: hashlib._Hash | None = self._hash_of(position)
        # This is one value, since another thread reads it.
        self._reached = (position, self._hash.digest())

    @property
    def position(self) -> int:
        return self._reached[0]

    @property
    def digest(self) -> bytes:
        return self._reached[1]

    def add(self, pieces: Iterable[bytes], position: int) -> None:
        if self._hash is None:
            if (found := self._hash_of(self.position)).digest() != self.digest:
                raise RewrittenError
            self._hash = found
        for piece in pieces:
            self._hash.update(piece)
        self._reached = (position, self._hash.digest())

    def is_unchanged(self) -> bool:
        position, expected = self._reached
        return self._hash_of(position).digest() == expected

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the hash object, which cannot be pickled. `add` computes it again."""
        return vars(self) | {"_hash": None}

    def _hash_of(self, position: int) -> "hashlib._Hash":
        found = hashlib.sha256()
        for piece in self._content(self.path, position) if position else ():
            found.update(piece)
        return found
