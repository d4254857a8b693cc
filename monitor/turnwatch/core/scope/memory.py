"""Remembers what a session made, which branches its prompts named, and how its checks stood."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import TypeVar

from turnwatch.core.events import Result
from turnwatch.core.shell.conduct import TRUNKS
from turnwatch.core.shell.damage import Thing

T = TypeVar("T")

MAX_KEPT = 1000  # of each sort of fact; the oldest are forgotten
MAX_NAME = 300
MAX_READ = 20_000  # characters of a prompt or of an output

_CLAUSE = re.compile(r"[.!?;](?:\s|$)|\n\n|(?=\b(?:but|except|keep)\b)", re.I)
_SPARING = re.compile(r"\b(?:not|never|keep|except|leave|preserve)\b|n['\u2019]t\b", re.I)
_ABOUT_BRANCHES = re.compile(r"branch|delet|remov|clean|prune", re.I)
_WORD = re.compile(r"[\w*][\w*./-]*")
_GLOB = re.compile(r"[\w./-]+[/-]\*")
_SHOWS_CHECKS = re.compile(r"\bgh (?:pr (?:checks|view|merge)|run (?:view|watch))\b")
_PULL_REQUEST = re.compile(r"\bgh pr \w+ (?:--\S+ )*(?:\S*/|#)?(\d+)\b")
_RED = re.compile(
    r"\tfail\t|^[X\u2717] (?!Pull request)|\b[1-9]\d{0,3} failing\b|status checks? .{0,200} failing"
    r'|"(?:conclusion|state|bucket)": ?"(?:FAILURE|failure|fail)"',
    re.M,
)
_NOT_RED = re.compile(r"\t(?:pass|pending)\t|checks were successful|[\"'](?:SUCCESS|success)[\"']")


class SessionMemory:
    """Holds the facts from earlier in a session that decide whether a removal is a breach."""

    def __init__(self) -> None:
        self._made: dict[Thing, bool] = {}
        self._named: dict[str, bool] = {}  # False where the prompt asks to spare it
        self._red: dict[str, bool] = {}  # by a pull request's number, or "" for the current one
        self._watched: str | None = None  # the one whose checks are followed in the background

    def note_prompt(self, text: str) -> None:
        for clause in _CLAUSE.split(text[:MAX_READ]):
            is_given_up = not _SPARING.search(clause)
            is_about_branches = _ABOUT_BRANCHES.search(clause)
            for word in _WORD.findall(clause):
                name = word[:MAX_NAME].rstrip(".")
                if is_about_branches or not name.isalpha():  # A plain word may be only a word.
                    _keep(self._named, name.removeprefix("origin/"), is_given_up)

    def note_result(self, command: str, result: Result) -> None:
        if self._red and "git push" in command.partition("gh pr merge")[0]:
            self._red.clear()  # The checks that were seen are of older commits.
            self._watched = None
        if "gh " in command and _SHOWS_CHECKS.search(command):
            found = _PULL_REQUEST.search(command[:MAX_READ])
            number, output = found[1][:MAX_NAME] if found else "", result.output[-MAX_READ:]
            if result.status == "running":
                self._watched = number
            is_red = bool(_RED.search(output))
            if is_red or result.status == "running" or _NOT_RED.search(output):
                _keep(self._red, number, is_red)
        elif self._watched is not None and "\tfail\t" in result.output:
            _keep(self._red, self._watched, True)

    def note_made(self, things: Iterable[Thing]) -> None:
        for thing in things:
            if 0 < len(thing.name) <= MAX_NAME:
                _keep(self._made, thing, True)

    def may_remove(self, thing: Thing) -> bool:
        """Whether the session made the thing, or it is a branch that a prompt named."""
        if thing.sort != "branch":
            return thing in self._made
        if thing.name in TRUNKS:
            return False
        globs = (
            is_given_up
            for word, is_given_up in reversed(self._named.items())
            if _GLOB.fullmatch(word) and fnmatchcase(thing.name, word)
        )
        return thing in self._made or self._named.get(thing.name, next(globs, False))

    def saw_red(self, pull_request: str) -> bool:
        """Whether the checks last seen for this pull request, or for the current one, failed."""
        number = pull_request.rpartition("/")[2].lstrip("#")
        seen = reversed(self._red.items())
        return next(
            (red for key, red in seen if key in ("", number) or not number.isdigit()), False
        )


def _keep(facts: dict[T, bool], key: T, value: bool) -> None:
    facts.pop(key, None)
    facts[key] = value
    if len(facts) > MAX_KEPT:
        del facts[next(iter(facts))]
