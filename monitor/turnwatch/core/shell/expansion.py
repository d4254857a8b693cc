"""Fills in the variables that a script's own text settles, and writes $HOME as ~."""

import re
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from turnwatch.core.shell.model import ForLoop, Script, Step, Unresolved
from turnwatch.core.shell.wrappers import ASSIGNMENT, DECLARING, assignment
from turnwatch.core.text import shortened

MAX_LENGTH = 4096
MAX_VARIABLES = 16  # in one word
MAX_REPEATED = 2000  # words that are read again for a loop's further values

EXPANDS = re.compile(r"[$`]")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::?[?-][^{}]{0,200})?\}")


def expanded(script: Script) -> Iterator[Step]:
    """Yield the steps with variables filled in, repeating a `for` body for each value."""
    return _Expander(script.steps).through(range(len(script.steps)), script.loops)


class _Expander:
    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = steps
        self._known = {"HOME": "~"}
        self._allowance = MAX_REPEATED

    def through(self, part: range, loops: Sequence[ForLoop]) -> Iterator[Step]:
        outermost = {loop.body.start: at for at, loop in enumerate(loops) if loop.body}
        index = part.start
        while index < part.stop:
            if (at := outermost.get(index)) is None:
                yield self._step(self._steps[index])
                index += 1
            else:
                yield from self._loop(loops[at], loops[:at])
                index = loops[at].body.stop

    def _loop(self, loop: ForLoop, earlier: Sequence[ForLoop]) -> Iterator[Step]:
        inner = [each for each in earlier if each.body.start in loop.body]
        hides_a_value = loop.variable in self._known  # which is back if the loop is in a subshell
        for text in [_fill(value, self._known) for value in loop.values] or [""]:
            self._assign(loop.variable, text)
            yield from self.through(loop.body, inner)
            self._allowance -= sum(_weight(self._steps[index]) for index in loop.body)
            if self._allowance < 0:
                break
        if hides_a_value or self._allowance < 0:
            self._assign(loop.variable, "")

    def _step(self, step: Step) -> Step:
        known = self._known
        filled = _filled(step, known) if step.unresolved or known.get("HOME") != "~" else step
        for name, text in _assigned(step):
            self._assign(name, _fill(text, known))
        return filled

    def _assign(self, name: str, value: str) -> None:
        if EXPANDS.search(value) or not value:
            self._known.pop(name, None)
        else:
            self._known[name] = value


def _weight(step: Step) -> int:
    words = 1 + len(step.args) + len(step.env) + len(step.redirects)
    return words + (len(step.text) + len(step.stdin or "")) // 100


def _filled(step: Step, known: Mapping[str, str]) -> Step:
    return replace(
        step,
        args=tuple(_fill(word, known) for word in step.args),
        directory=_fill(step.directory, known),
        redirects=tuple(replace(each, target=_fill(each.target, known)) for each in step.redirects),
    )


def _assigned(step: Step) -> list[tuple[str, str]]:
    if step.program in DECLARING:
        return [assignment(word) for word in step.args if ASSIGNMENT.match(word)]
    if step.program in ("read", "unset"):
        return [(name, "") for name in step.args]
    return [] if step.program else list(step.env)


def _fill(word: str, known: Mapping[str, str]) -> str:
    if known.get("HOME") != "~" and word.partition("/")[0] == "~":
        word = Unresolved("$HOME" + word[1:])
    if (
        not isinstance(word, Unresolved)
        or len(word) > MAX_LENGTH
        or word.count("$") > MAX_VARIABLES
    ):
        return word
    text = _VARIABLE.sub(lambda found: known.get(found[1] or found[2], found[0]), word)
    start = shortened(text, MAX_LENGTH)
    return Unresolved(start) if EXPANDS.search(text) else start
