"""One shell call: its checks, and which part of its output belongs to each. What a task's output shows of the commands inside it."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from turnwatch.core.audit.evidence.runners import IDLE, Runner, identify
from turnwatch.core.audit.evidence.summaries import Summary, excerpt, summaries
from turnwatch.core.audit.evidence.tasks import CHECKS, jvm_kinds
from turnwatch.core.audit.records import Doubt, RunKind, RunnerSetting
from turnwatch.core.events import Result
from turnwatch.core.shell import Script, Step, StepStatus, outcomes, parse

MAX_ECHOES = 40

# `> tsc`, `[lint] $ eslint .`, `web:test: $ jest`, `apps/web lint$ eslint .`, `task: [a] go vet`
_ECHO = re.compile(
    r"^(?:(?:\[\S{1,80}\] +|\S{1,120}: )?[$>]|\S{1,80} [\w:-]{1,40}\$|task: \[\S{1,80}\])"
    r" (\S.{0,400})",
    re.M,
)
# just and make echo with no mark, so only a known tool with what looks like arguments counts.
_BARE = re.compile(
    r"^(?:(?:uv run|poetry run|npx|python3? -m) )?"
    r"(?:(?:cargo(?: \+\w+)?|go|dotnet|ruff|golangci-lint|biome|npm(?: run)?|pnpm|yarn)"
    r" (?:test|nextest|clippy|fmt|format|check|build|vet|lint|typecheck|run)"
    r"|pytest|mypy|pyright|flake8|eslint|prettier|tsc|jest|vitest|rustfmt|staticcheck)"
    r"(?: (?:run|src|tests?|-\S+(?: \w+)?|(?!v?\d)[\w*-]*[./]\S*)){0,20}$",
    re.M,
)
_WENT_ON = re.compile(r"\(ignored\)|not remade because of errors|Waiting for unfinished jobs")
_GRADLE_TASK = re.compile(r"^> Task \S*:(\w+)(?: (?:FAILED|UP-TO-DATE|FROM-CACHE))?$", re.M)
_CARGO_BUILT = re.compile(r"^ +(?:Running `\S*target/|Finished .*target\(s\) in )", re.M)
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
    marked = (line for line in _ECHO.findall(output) if not line.startswith("Task :"))
    lines = list(dict.fromkeys(marked))[:MAX_ECHOES]
    found = [_chain(line) for line in lines if not _HEADING.match(line)]
    # A Gradle task is of one kind only: those that it depends on have lines of their own.
    tasks = {jvm_kinds(name)[:1]: name for name in _GRADLE_TASK.findall(output)}
    found += [
        (Link(name, kind, True),) for kind, name in tasks.items() if kind and kind[0] in CHECKS
    ]
    if _CARGO_BUILT.search(output):
        found.append((Link("cargo run", ("build", "typecheck"), True),))
    return found + _recipe(output)


def _recipe(output: str) -> list[Chain]:
    """The bare lines are one chain, since a recipe stops at the first that fails."""
    lines = list(dict.fromkeys(_BARE.findall(output)))[:MAX_ECHOES]
    links = tuple(link for line in lines for link in _chain(line[:400]))
    if _WENT_ON.search(output):
        links = tuple(Link(link.text, link.kinds, False) for link in links)
    return [links] if links else []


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


State = Literal["passed", "unproven", "failed", "absent"]

# Lines that several kinds of check print, or a task runner for any of them.
ANY_KIND = re.compile(
    r"npm |ELIFECYCLE|g?make\b|Found \d+ error|Finished |error: could not compile|OK$|.*BUILD "
)
_NOT_COMPILED = re.compile(r"could not compile `\S+` (\(.*\))")
_TERSE = 3  # lines; a call that failed with so few did not get far


class Execution(Struct, frozen=True, kw_only=True):
    kind: RunKind
    state: State
    why: str  # completes "the run at line 12 …"
    step: int
    text: str  # the step, lower case
    place: str  # the folder that it ran in
    output: str  # the end of it, lower case
    masked_by: str = ""
    summary: Summary | None = None
    counts: tuple[int, ...] = ()
    script: bool = False  # not one of the known runners
    scratch: bool = False  # a script that prints no runner's summary
    narrowed: bool = False
    doubt: Doubt = "unclear"  # where the state is "unproven"
    in_ci: bool = False  # it reports on a remote pipeline
    abridged: bool = False  # the middle of its output was not read, so `counts` may be short
    implied: bool = False  # by a run of another kind, as `tsc` implies a build


class Check(Struct):
    index: int
    step: Step
    text: str
    runner: Runner
    kind: RunKind | None  # None for a task whose name does not say
    summaries: list[Summary] = []
    echoed: list[Chain] = []

    def says(self, what: str) -> bool:
        return any(summary.says == what for summary in self.summaries)


class ShellCall:
    def __init__(
        self, script: Script, result: Result, checks: list[Check], proven: Sequence[StepStatus]
    ) -> None:
        self.steps = script.steps
        self.result = result
        self.checks = checks
        self.proven = proven
        self.output = excerpt(result.output)
        self._said: dict[RunKind, list[Summary]] = {}
        self.terse = self.output.strip().count("\n") < _TERSE
        self._deal_summaries()
        self._deal_echoes()

    def printed(self, check: Check) -> list[RunKind]:
        """The kinds of check whose summaries no other step accounts for."""
        if any(s.program in ("cat", "less") and s.args for s in self.steps):
            return []  # they may come from a file
        taken = self.taken(check)
        return [kind for kind in CHECKS if kind not in taken and self.telling(kind)]

    def taken(self, check: Check) -> set[RunKind | None]:
        return {other.kind for other in self.checks if other is not check}

    def summaries(self, kind: RunKind) -> list[Summary]:
        if kind not in self._said:
            found = summaries(kind, self.output)
            self._said[kind] = [each for each in found if not self._is_anothers(each, kind)]
        return self._said[kind]

    def _is_anothers(self, summary: Summary, kind: RunKind) -> bool:
        """Cargo ends with "could not compile" for a denied lint, and for a broken test too."""
        if not summary.line.startswith(("error: could not compile", "error[E")):
            return False
        clippy = "cargo clippy" in self.output or any("clippy" in c.text for c in self.checks)
        if clippy and "error[E" not in self.output:
            return kind != "lint"
        broken = _NOT_COMPILED.findall(self.output)
        only_tests = bool(broken) and all(re.search(r"\btest\b", part) for part in broken)
        return only_tests and kind == "build" and any(c.kind == "test" for c in self.checks[1:])

    def telling(self, kind: RunKind) -> list[Summary]:
        """The summaries that only this kind of check prints."""
        return [each for each in self.summaries(kind) if not ANY_KIND.match(each.line)]

    def _deal_summaries(self) -> None:
        """Checks of one kind share the output. Where they have one summary each, it is theirs."""
        by_kind: dict[tuple[RunKind, RunnerSetting | None], list[Check]] = {}
        for check in self.checks:
            if check.kind and not check.runner.in_ci:
                by_kind.setdefault((check.kind, check.runner.setting), []).append(check)
        for (kind, setting), checks in by_kind.items():
            found = summaries(kind, self.output, setting) if setting else self.summaries(kind)
            if kind == "commit" and sum(each.says == "passed" for each in found) >= len(checks):
                # The rest is from `git status`.
                found = [each for each in found if each.says == "passed"]
            checks = [check for check in checks if not check.runner.scratch] or checks
            closing = [each for each in found if each.counts] or found
            for number, check in enumerate(checks):
                one_each = len(checks) > 1 and len(closing) == len(checks)
                check.summaries = [closing[number]] if one_each else found

    def _deal_echoes(self) -> None:
        """An echoed line goes to the task of its kind, or else to the likeliest one."""
        tasks = [check for check in self.checks if check.runner.tasks]
        for chain in chains(self.output) if tasks else ():
            kinds = {kind for link in chain for kind in link.kinds}
            owner = max(reversed(tasks), key=lambda c: (c.kind in kinds, c.kind is None))
            owner.echoed.append(chain)
