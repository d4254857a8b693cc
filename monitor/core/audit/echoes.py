"""What a task's output shows of the commands inside it."""

import re
from functools import lru_cache

from msgspec import Struct

from monitor.core.audit.runners import IDLE, identify
from monitor.core.audit.settings import RunKind
from monitor.core.audit.tasks import CHECKS
from monitor.core.shell import outcomes, parse

MAX_ECHOES = 40

# `> tsc`, `[lint] $ eslint .`, `web:test: $ jest`, `apps/web lint$ eslint .`, `task: [a] go vet`
_ECHO = re.compile(
    r"^(?:(?:\[\S{1,80}\] +|\S{1,120}: )?[$>]|\S{1,80} [\w:-]{1,40}\$|task: \[\S{1,80}\])"
    r" (\S.{0,400})",
    re.M,
)
_HEADING = re.compile(r"\S*@\S* (\S+)")  # npm's "shop@1.0.0 lint"
_BEGAN = re.compile(
    r"^(?:> \S*@\S* (\S+)|\[(\S{1,80})\] +\$ |task: \[(\S{1,80})\] |Task (\S+) )", re.M
)


class Link(Struct, frozen=True):
    """One command of an echoed line."""

    text: str
    kinds: tuple[RunKind, ...]
    own: bool  # had it failed, so would the task


Chain = tuple[Link, ...]


def chains(output: str) -> list[Chain]:
    """The echoed lines, in order."""
    lines = list(dict.fromkeys(_ECHO.findall(output)))[:MAX_ECHOES]
    return [_chain(line) for line in lines if not _HEADING.match(line)]


def began(output: str) -> list[str]:
    """The tasks that the output announces, in order."""
    return ["".join(groups) for groups in _BEGAN.findall(output)]


@lru_cache(maxsize=512)
def _chain(line: str) -> Chain:
    script, links = parse(line), []
    for step, outcome in zip(script.steps, outcomes(script, 0), strict=True):
        text, runner = identify(step, ())
        checks = runner and not (runner.scratch or runner.in_ci or IDLE.search(text))
        kinds = tuple(kind for kind in runner.kinds if kind in CHECKS) if runner and checks else ()
        links.append(Link(text, kinds, outcome.own))
    return tuple(links)
