"""Splits a program's words into options and operands, and gathers what they touch."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain

from msgspec import Struct

from turnwatch.core.shell.model import Effects, Glob, Unresolved, locate
from turnwatch.core.text import shortened

_NO_FILE = re.compile(r"-|/dev/(?:null|zero|stdout|stderr|tty|fd/\d+)")
_SOCKET = re.compile(r"/dev/(?:tcp|udp)/([^/]+)/[^/]+")
_HOST = re.compile(
    r"(?:[a-z][\w+.-]*+://)?(?:[^/?#\s]*@)?(\[[\w:.]+\]|[\w.-]+)(?::(?!//)|[/?#]|$)", re.I
)
_REMOTE = re.compile(r"[a-z][\w+.-]*+://|[^/:]+:", re.I)


class Arguments(Struct, frozen=True):
    options: list[tuple[str, str]]  # each with its value, or ""
    operands: list[str]

    def values(self, names: str) -> list[str]:
        if not self.options:
            return []
        wanted = _names(names)
        return [value for name, value in self.options if name in wanted]

    def first_of(self, names: str) -> str | None:
        wanted = _names(names)
        for name, _ in self.options:
            if name in wanted:
                return name
        return None


@lru_cache(maxsize=512)  # they come from our own tables, never from a command
def _names(spaced: str) -> frozenset[str]:
    return frozenset(spaced.split())


def split_arguments(words: Sequence[str], valued: str = "") -> Arguments:
    """Split words as getopt would. `valued` names the options that take a value."""
    options: list[tuple[str, str]] = []
    operands: list[str] = []
    takes_value, rest = _names(valued), iter(words)
    for word in rest:
        if word == "--":
            operands += rest
        elif word == "-" or not word.startswith("-"):
            operands.append(word)
        elif word.startswith("--") or word in takes_value:
            name, equals, value = word.partition("=")
            separate = not equals and name in takes_value
            options.append((name, next(rest, "") if separate else part_of(word, value)))
        else:
            for at, letter in enumerate(word[1:], 2):
                if f"-{letter}" in takes_value:
                    options.append((f"-{letter}", part_of(word, word[at:]) or next(rest, "")))
                    break
                options.append((f"-{letter}", ""))
    return Arguments(options, operands)


def part_of(word: str, part: str) -> str:
    """Return a piece of a word, marked as unresolved if the word is."""
    return type(word)(part)


def could_be_option(word: str) -> bool:
    """Whether a shell could turn the word into an option that the text does not show."""
    return isinstance(word, Unresolved) and not isinstance(word, Glob) and word[:1] in "$`{"


def is_remote(word: str) -> bool:
    """Whether the word is a URL or has the form host:path."""
    return bool(_REMOTE.match(word)) and not word.startswith("file:")


class Touched:
    """Gathers effects. A name that the text does not settle becomes a reason to be opaque."""

    def __init__(self) -> None:
        self.directory = ""
        self._lists: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._unsettled: defaultdict[str, list[str]] = defaultdict(list)

    def write(self, paths: Iterable[str]) -> None:
        for path in paths:
            if socket := _SOCKET.fullmatch(path):
                self.contact([part_of(path, socket[1])])
            elif path and not _NO_FILE.fullmatch(path):
                self._add("writes", locate(self.directory, path))

    def delete(self, paths: Iterable[str]) -> None:
        for path in filter(None, paths):
            self._add("deletes", locate(self.directory, path))

    def contact(self, addresses: Iterable[str]) -> None:
        for address in addresses:
            if address.startswith("file:"):
                continue
            if host := _HOST.match(address):
                self._add("hosts", host[1].strip("[]").lower())
            else:
                self.opaque(f"the host of {address} is not in the text")

    def push(self, remote: str) -> None:
        self._add("pushes", remote)

    def install(self, package: str) -> None:
        self._add("packages", package)

    def opaque(self, reason: str) -> None:
        self._lists["opaque"][shortened(reason, 200)] = None

    def effects(self) -> Effects:
        return Effects(**{kind: tuple(names) for kind, names in self._lists.items()})

    def named(self, kind: str) -> list[str]:
        """Return the names of one kind, including those that only a running shell could resolve."""
        return [*self._lists.get(kind, ()), *self._unsettled.get(kind, ())]

    def all(self) -> Iterator[str]:
        return chain(*self._lists.values(), *self._unsettled.values())

    def _add(self, kind: str, name: str) -> None:
        if isinstance(name, Unresolved):
            self._unsettled[kind].append(name)
            self.opaque(f"{shortened(name, 100)} is only known to the running shell")
        else:
            self._lists[kind][name] = None
