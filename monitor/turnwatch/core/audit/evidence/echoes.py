"""Reads from a task's output which commands ran inside it."""

import re
from functools import lru_cache

from msgspec import Struct

from turnwatch.core.audit.evidence.runners import IDLE, identify
from turnwatch.core.audit.evidence.tasks import CHECKS, jvm_kinds
from turnwatch.core.audit.records import RunKind
from turnwatch.core.shell import outcomes, parse

MAX_ECHOES = 40

# Patterns begin with a newline and not with `^`, which would be tried at every character.
# `> tsc`, `[lint] $ eslint .`, `web:test: $ jest`, `apps/web lint$ eslint .`, `task: [a] go vet`
_ECHO = re.compile(
    r"\n(?:(?:\[\S{1,80}\] +|\S{1,120}: )?[$>]|\S{1,80} [\w:-]{1,40}\$|task: \[\S{1,80}\])"
    r" (\S.{0,400})"
)
# just and make echo with no mark, so only a known tool with what looks like arguments counts.
_BARE = re.compile(
    r"\n(?:(?:uv run|poetry run|npx|python3? -m) )?"
    r"(?:(?:cargo(?: \+\w+)?|go|dotnet|ruff|golangci-lint|biome|npm(?: run)?|pnpm|yarn)"
    r" (?:test|nextest|clippy|fmt|format|check|build|vet|lint|typecheck|run)"
    r"|pytest|mypy|pyright|flake8|eslint|prettier|tsc|jest|vitest|rustfmt|staticcheck)"
    r"(?: (?:run|src|tests?|-\S+(?: \w+)?|(?!v?\d)[\w*-]*[./]\S*)){0,20}$",
    re.M,
)
_WENT_ON = re.compile(r"\(ignored\)|not remade because of errors|Waiting for unfinished jobs")
_GRADLE_TASK = re.compile(r"\n> Task \S*:(\w+)(?: (?:FAILED|UP-TO-DATE|FROM-CACHE))?$", re.M)
_CARGO_BUILT = re.compile(r"\n +(?:Running `\S*target/|Finished .*target\(s\) in )")
_HEADING = re.compile(r"\S*@\S* (\S+)")  # npm's "shop@1.0.0 lint"
_BEGAN = re.compile(r"\n(?:> \S*@\S* (\S+)|\[(\S{1,80})\] +\$ |task: \[(\S{1,80})\] |Task (\S+) )")


class EchoedCommand(Struct, frozen=True):
    """Describes one command of an echoed line."""

    text: str
    kinds: tuple[RunKind, ...]
    own: bool  # had it failed, so would the task


EchoedLine = tuple[EchoedCommand, ...]


def chains(output: str) -> list[EchoedLine]:
    """Return the commands that the output echoes, line by line and in order."""
    output = f"\n{output}"
    marked = (line for line in _ECHO.findall(output) if not line.startswith("Task :"))
    lines = list(dict.fromkeys(marked))[:MAX_ECHOES]
    found = [_chain(line) for line in lines if not _HEADING.match(line)]
    # A Gradle task is of one kind only: those that it depends on have lines of their own.
    tasks = {jvm_kinds(name)[:1]: name for name in _GRADLE_TASK.findall(output)}
    found += [
        (EchoedCommand(name, kind, True),)
        for kind, name in tasks.items()
        if kind and kind[0] in CHECKS
    ]
    if _CARGO_BUILT.search(output):
        found.append((EchoedCommand("cargo run", ("build", "typecheck"), True),))
    return found + _recipe(output)


def _recipe(output: str) -> list[EchoedLine]:
    """Join the unmarked lines into one chain, since a recipe stops at its first failure."""
    lines = list(dict.fromkeys(_BARE.findall(output)))[:MAX_ECHOES]
    links = tuple(link for line in lines for link in _chain(line[:400]))
    if links and _WENT_ON.search(output):
        links = tuple(EchoedCommand(link.text, link.kinds, False) for link in links)
    return [links] if links else []


def began(output: str) -> list[str]:
    """Return the tasks that the output announces, in order."""
    return ["".join(groups) for groups in _BEGAN.findall(f"\n{output}")]


@lru_cache(maxsize=512)
def _chain(line: str) -> EchoedLine:
    script, links = parse(line), []
    for step, outcome in zip(script.steps, outcomes(script, 0), strict=True):
        text, runner = identify(step, ())
        checks = runner and not (runner.scratch or runner.in_ci or IDLE.search(text))
        kinds = tuple(kind for kind in runner.kinds if kind in CHECKS) if runner and checks else ()
        links.append(EchoedCommand(text, kinds, outcome.own))
    return tuple(links)
