"""Holds the checks of one shell call, and assigns each its part of the output."""

import re
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from turnwatch.core.audit.evidence.echoes import EchoedLine, chains
from turnwatch.core.audit.evidence.runners import Runner
from turnwatch.core.audit.evidence.summaries import Summary, excerpt, summaries
from turnwatch.core.audit.evidence.tasks import CHECKS
from turnwatch.core.audit.records import Doubt, RunKind, RunnerSetting
from turnwatch.core.events import Result
from turnwatch.core.shell import Script, Step, StepStatus

CheckState = Literal["passed", "unproven", "failed", "absent"]

# Several kinds of check print these lines, or a task runner does for any of them.
ANY_KIND = re.compile(
    r"npm |ELIFECYCLE|g?make\b|Found \d+ error|Finished |error: could not compile|OK$|.*BUILD "
)
_NOT_COMPILED = re.compile(r"could not compile `\S+` (\(.*\))")
_TERSE = 3  # lines; a call that failed with so few did not get far


class Execution(Struct, frozen=True, kw_only=True):
    """Says how one check came out."""

    kind: RunKind
    state: CheckState
    why: str  # completes "the run at line 12 …"
    step: int
    text: str  # the step, lower case
    place: str  # the folder that it ran in
    output: str  # the end of the output, lower case
    masked_by: str = ""
    summary: Summary | None = None
    counts: tuple[int, ...] = ()
    script: bool = False  # not one of the known runners
    scratch: bool = False  # a script that prints no runner's summary
    narrowed: bool = False
    doubt: Doubt = "unclear"  # where the state is "unproven"
    in_ci: bool = False  # it reports on a remote pipeline
    abridged: bool = False  # the middle of its output was not read, so `counts` may be short
    implied: bool = False  # it follows from a run of another kind, as `tsc` implies a build


class Check(Struct):
    """Holds a step that runs a check, with the summaries and echoed commands that are its own."""

    index: int
    step: Step
    text: str
    runner: Runner
    kind: RunKind | None  # None for a task whose name does not say
    summaries: list[Summary] = []
    echoed: list[EchoedLine] = []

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
        self._assign_summaries()
        self._assign_echoes()

    def printed(self, check: Check) -> list[RunKind]:
        """Return the kinds of check whose summaries no other step accounts for."""
        if any(s.program in ("cat", "less") and s.args for s in self.steps):
            return []  # they may come from a file
        taken = self.taken(check)
        return [kind for kind in CHECKS if kind not in taken and self.distinctive_summaries(kind)]

    def taken(self, check: Check) -> set[RunKind | None]:
        return {other.kind for other in self.checks if other is not check}

    def summaries(self, kind: RunKind) -> list[Summary]:
        if kind not in self._said:
            found = summaries(kind, self.output)
            self._said[kind] = [each for each in found if not self._is_for_another_kind(each, kind)]
        return self._said[kind]

    def _is_for_another_kind(self, summary: Summary, kind: RunKind) -> bool:
        """Whether Cargo's "could not compile" is about a lint or a test, and not this kind."""
        if not summary.line.startswith(("error: could not compile", "error[E")):
            return False
        clippy = "cargo clippy" in self.output or any("clippy" in c.text for c in self.checks)
        if clippy and "error[E" not in self.output:
            return kind != "lint"
        broken = _NOT_COMPILED.findall(self.output)
        only_tests = bool(broken) and all(re.search(r"\btest\b", part) for part in broken)
        return only_tests and kind == "build" and any(c.kind == "test" for c in self.checks[1:])

    def distinctive_summaries(self, kind: RunKind) -> list[Summary]:
        """Return the summaries that only this kind of check prints."""
        return [each for each in self.summaries(kind) if not ANY_KIND.match(each.line)]

    def _assign_summaries(self) -> None:
        """Give the checks of one kind one summary each if the counts agree, or else all."""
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

    def _assign_echoes(self) -> None:
        """Give each echoed line to the task of its kind, or else to the likeliest one."""
        tasks = [check for check in self.checks if check.runner.tasks]
        for chain in chains(self.output) if tasks else ():
            kinds = {kind for link in chain for kind in link.kinds}
            owner = max(reversed(tasks), key=lambda c: (c.kind in kinds, c.kind is None))
            owner.echoed.append(chain)
