"""What a command line is read into. How a script's steps are joined: all that decides which of them run, and whose status shows."""

from __future__ import annotations

import posixpath
from typing import Literal

from msgspec import Struct

from turnwatch.core.text import shortened


class Single(Struct, frozen=True):
    step: int  # its index in the script
    substitutions: tuple[Flow, ...] = ()  # run first, for its words
    body: Flow | None = None  # what an inlined step runs


class Chain(Struct, frozen=True):
    """Parts joined by ;, && and ||. The first one's operator is ;."""

    links: tuple[tuple[str, Flow], ...]


class Piped(Struct, frozen=True):
    parts: tuple[Flow, ...]


class Enclosed(Struct, frozen=True):
    kind: Literal[
        "subshell",
        "background",  # also a process substitution
        "negated",
        "redirected",  # does not start if its file cannot be opened
        "substitution",
        "function",
        "optional",  # may not run at all, like ${X:-$(this)} or an arm of `case`
    ]
    body: Flow


class Shell(Struct, frozen=True):
    """A new shell, which inherits no options."""

    body: Flow
    errexit: bool = False
    pipefail: bool = False


class If(Struct, frozen=True):
    arms: tuple[tuple[Flow, Flow], ...]  # condition and body
    otherwise: Flow


class Choice(Struct, frozen=True):
    """Exactly one of the arms runs."""

    arms: tuple[Flow, ...]


class Loop(Struct, frozen=True):
    keyword: str
    condition: Flow | None
    body: Flow
    entered: bool = False  # it surely runs at least once


Flow = Single | Chain | Piped | Enclosed | Shell | If | Choice | Loop

NOTHING = Chain(())  # succeeds


def in_turn(*parts: Flow) -> Flow:
    return parts[0] if len(parts) == 1 else Chain(tuple((";", part) for part in parts))


class Unresolved(str):
    """A word whose value the text does not give: it holds a variable, a substitution or a glob."""

    __slots__ = ()


class Glob(Unresolved):
    """An unresolved word that can only become file names."""

    __slots__ = ()


def locate(directory: str, path: str) -> str:
    """`path` as seen from where `directory` is relative to. Unresolved if either part is."""
    may_be_absolute = isinstance(path, Unresolved) and path.startswith(("$", "`"))
    if path.startswith(("/", "~")) or may_be_absolute:
        directory = ""
    joined = posixpath.join(directory, path) if directory else str(path)
    if isinstance(directory, Unresolved) or isinstance(path, Unresolved) or len(joined) > 4096:
        return Unresolved(shortened(joined, 4096))
    # Only a real folder can be stepped out of: "~/.." is not ".".
    return joined if joined.startswith("~") and ".." in joined else posixpath.normpath(joined)


class Redirect(Struct, frozen=True):
    """Output sent to a file. Copies of descriptors, such as 2>&1, are left out."""

    operator: str  # with its descriptor: >, >>, 2>, &>
    target: str  # joined to the directory in which it was opened


class Step(Struct, frozen=True, kw_only=True):
    """One simple command. Any of its words may be `Unresolved`, and then stands as written."""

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
        """The words that only a running shell could settle."""
        words = [self.path, *self.args, self.directory]
        for redirect in self.redirects:
            words.append(redirect.target)
        return tuple([word for word in words if type(word) is not str])

    @property
    def text(self) -> str:
        """The program and its arguments, for people to read."""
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
    """What the call's exit code proves of one step."""

    ran: Literal["yes", "no", "maybe"]
    status: Literal["succeeded", "failed", "unknown"]  # known only where `ran` is "yes"
    own: bool  # had it failed, the call would have failed
    masked_by: str = ""  # where not `own`: "| tail", "|| true", "; echo", "&", "if", "$(…)"


class Effects(Struct, frozen=True):
    """What was touched. The lists are complete only if nothing is opaque."""

    writes: tuple[str, ...] = ()
    deletes: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    pushes: tuple[str, ...] = ()  # remotes
    packages: tuple[str, ...] = ()
    opaque: tuple[str, ...] = ()  # reasons


class ParseError(Exception):
    """Ends the reading of a script, and becomes its `problem`."""
