"""Models how one step can change the shell's state. A status is 0, or 1 for any failure."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from turnwatch.core.shell.model import Step, Unresolved
from turnwatch.core.shell.wrappers import ASSIGNMENT, DECLARING, assignment, in_this_shell

MAX_VARIABLES = 3


_CANNOT_FAIL = {"", "true", ":", "echo", "set", "export", "trap", "unset"}
_ASSIGN_ANYTHING = {"read", "let", "((", "unset", "eval", "source", ".", "mapfile", "getopts"}
_JUMPS = {"exit", "return", "break", "continue"}
_READERS = {"", "set", "trap", "[", "[[", "test", "printf", *_JUMPS, *DECLARING}
_REFERENCE = re.compile(r"\$(?:(\?|\w+)|\{(\?|\w+)(?:\[(\d{1,2})\])?\})")
_EQUAL = {"-eq": True, "=": True, "==": True, "-ne": False, "!=": False, "-gt": False}


class ShellState(NamedTuple):
    status: int = 0
    errexit: bool = False
    pipefail: bool = False
    pipestatus: tuple[int, ...] = ()  # kept only for scripts that read it
    variables: tuple[tuple[str, int], ...] = ()  # those known to hold a status
    jump: str = ""  # an exit, return, break or continue that is under way
    trapped: bool = False  # a trap may exit with a status of its own


def reads_its_words(step: Step) -> bool:
    """Whether `successors` looks at more of a step than its program and what it opens."""
    return step.program in _READERS


def successors(step: Step, state: ShellState, substituted: int | None) -> Iterator[ShellState]:
    """Yield each state that the step can leave. `substituted` is its last substitution's status."""
    program = step.program if in_this_shell(step) and not step.inlined else "a program"
    statuses: tuple[int, ...] = (0,) if program in _CANNOT_FAIL else (0, 1)
    after = state
    if program == "false":
        statuses = (1,)
    elif program == "set":
        after = _set(step.args, state)
    elif program == "trap":
        after = state._replace(trapped=state.trapped or "exit" in " ".join(step.args[:2]))
    elif program in ("[", "[[", "test"):
        statuses = _either(_compare(step.args, state))
    elif program in _JUMPS:
        after = state._replace(jump=program)
        if program in ("break", "continue"):
            statuses = (0,)
        else:
            statuses = _either(_value(step.args[0], state) if step.args else state.status)
    elif program == "" or program in DECLARING:
        declared = [assignment(word) for word in step.args if ASSIGNMENT.match(word)]
        for name, text in declared if program else step.env:
            known = substituted is None and program in ("", "export")
            after = _assign(after, name, _value(text, state) if known else None)
        statuses = (substituted or 0,) if program == "" else statuses
    elif program in _ASSIGN_ANYTHING or (program == "printf" and "-v" in step.args):
        after = state._replace(variables=())
    elif "exec" in step.wrappers[:1]:
        after = state._replace(jump="exit")
    for status in statuses:
        yield after._replace(status=status)
    if step.inputs or any(redirect.target != "/dev/null" for redirect in step.redirects):
        yield state._replace(status=1)  # the file could not be opened


def _either(status: int | None) -> tuple[int, ...]:
    return (0, 1) if status is None else (status,)


def _set(args: tuple[str, ...], state: ShellState) -> ShellState:
    for word, following in zip(args, (*args[1:], ""), strict=False):
        if word in ("--", "-"):
            break
        if word.startswith(("-", "+")):
            named = following if word.endswith("o") else ""
            if "e" in word or named == "errexit":
                state = state._replace(errexit=word[0] == "-")
            if named == "pipefail":
                state = state._replace(pipefail=word[0] == "-")
    return state


def _value(word: str, state: ShellState) -> int | None:
    """Return the status that a word stands for, if it is known."""
    if word.isascii() and word.isdigit():
        return min(int(word), 1) if len(word) < 4 and int(word) < 256 else None
    if not isinstance(word, Unresolved) or not (match := _REFERENCE.fullmatch(word)):
        return None
    name, index = match[1] or match[2], int(match[3] or 0)
    if name == "PIPESTATUS":
        return state.pipestatus[index] if index < len(state.pipestatus) else None
    return state.status if name == "?" else None if index else dict(state.variables).get(name)


def _assign(state: ShellState, name: str, value: int | None) -> ShellState:
    kept = tuple(pair for pair in state.variables if pair[0] != name.rstrip("+"))
    if value is not None and name.isidentifier():
        kept = (*kept, (name, value))[-MAX_VARIABLES:]
    return state._replace(variables=kept)


def _compare(args: tuple[str, ...], state: ShellState) -> int | None:
    """Return the status of a test such as [ $? -ne 0 ], if it is known."""
    words = args[:-1] if args[-1:] in (("]",), ("]]",)) else args
    if len(words) != 3 or words[1] not in _EQUAL or words[2] != "0":
        return None
    value = _value(words[0], state)
    return None if value is None else int((value == 0) != _EQUAL[words[1]])
