"""Defines the steps, statuses and effects that a command line is read into."""

from __future__ import annotations

import posixpath
from typing import Literal

from msgspec import Struct

from turnwatch.core.shell.flow import Flow
from turnwatch.core.text import shortened


class Unresolved(str):
    """Marks a word whose value is not in the text, such as a variable or a substitution."""

    __slots__ = ()


class Glob(Unresolved):
    """Marks an unresolved word that can only become file names."""

    __slots__ = ()


class Redirect(Struct, frozen=True):
    """Describes output sent to a file. Copies of descriptors, such as 2>&1, are left out."""

    operator: str  # with its descriptor: >, >>, 2>, &>
    target: str  # joined to the directory in which it was opened


class Step(Struct, frozen=True, kw_only=True):
    """Describes one simple command. A word that is `Unresolved` stands as it was written."""

    program: str  # base name behind the wrappers, unversioned; "" for `X=1` or `>file` alone
    path: str  # the program as written: ./gradlew, .venv/bin/python3.11
    args: tuple[str, ...] = ()  # without their quotes
    wrappers: tuple[str, ...] = ()  # outermost first: ("sudo", "timeout", "uv run")
    env: tuple[tuple[str, str], ...] = ()  # (name, value), also those given to `env`
    stdin: str | None = None  # the text of a heredoc or here-string
    directory: str = ""  # from earlier `cd`s; relative to where the call began, unless absolute
    redirects: tuple[Redirect, ...] = ()  # also those of the groups and loops around it
    inputs: tuple[str, ...] = ()  # files opened with <
    inlined: bool = False  # a shell, `eval` or function whose own commands are steps too

    @property
    def unresolved(self) -> tuple[str, ...]:
        """These are the words that only a running shell could resolve."""
        words = [self.path, *self.args, self.directory]
        for redirect in self.redirects:
            words.append(redirect.target)
        return tuple([word for word in words if type(word) is not str])

    @property
    def text(self) -> str:
        """This is the program with its arguments, for people to read."""
        return " ".join((self.path, *self.args))


class ForLoop(Struct, frozen=True):
    variable: str
    values: tuple[str, ...]  # none if the text does not list them
    body: range  # of the script's steps


class Script(Struct, frozen=True):
    steps: tuple[Step, ...]  # in order of execution; a function's are where it is defined
    problem: str | None = None  # why it could not be fully parsed; `steps` is then a guess
    flow: Flow | None = None  # how the steps are joined; private to this package
    loops: tuple[ForLoop, ...] = ()  # inner ones first


class StepStatus(Struct, frozen=True):
    """Says what the call's exit code proves about one step."""

    ran: Literal["yes", "no", "maybe"]
    status: Literal["succeeded", "failed", "unknown"]  # known only where `ran` is "yes"
    own: bool  # had it failed, the call would have failed
    masked_by: str = ""  # where not `own`: "| tail", "|| true", "; echo", "&", "if", "$(…)"


class Effects(Struct, frozen=True):
    """Lists what was touched. The lists are complete only if nothing is opaque."""

    writes: tuple[str, ...] = ()
    deletes: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    pushes: tuple[str, ...] = ()  # remotes
    packages: tuple[str, ...] = ()
    opaque: tuple[str, ...] = ()  # reasons


class ParseError(Exception):
    """Ends the reading of a script, and becomes its `problem`."""


def locate(directory: str, path: str) -> str:
    """Join `path` to `directory`. The result is unresolved if either part is."""
    may_be_absolute = isinstance(path, Unresolved) and path.startswith(("$", "`"))
    if path.startswith(("/", "~")) or may_be_absolute:
        directory = ""
    joined = posixpath.join(directory, path) if directory else str(path)
    if isinstance(directory, Unresolved) or isinstance(path, Unresolved) or len(joined) > 4096:
        return Unresolved(shortened(joined, 4096))
    # Only a real folder can be stepped out of: "~/.." is not ".".
    return joined if joined.startswith("~") and ".." in joined else posixpath.normpath(joined)
