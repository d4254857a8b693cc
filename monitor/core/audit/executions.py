"""One shell call and its result → how each check in it came out."""

import re
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from monitor.core.audit.echoes import Chain, began, chains
from monitor.core.audit.pipelines import PENDING_CODE, reported, status_tells
from monitor.core.audit.records import Doubt
from monitor.core.audit.runners import IDLE, SKIPS_BUILD, SKIPS_TESTS, Runner, identify, is_narrowed
from monitor.core.audit.settings import RunKind, RunnerSetting
from monitor.core.audit.summaries import Summary, excerpt, summaries, why_unstarted
from monitor.core.audit.tasks import CHECKS
from monitor.core.events import Result
from monitor.core.shell import Script, Step, StepStatus, effects, outcomes
from monitor.core.shell.programs import HARMLESS

State = Literal["passed", "unproven", "failed", "absent"]

_KEPT = 1200  # characters of a command and of its output, to match names against
_CD_FAILED = re.compile(r"\bcd: .*(?:No such file|can't cd|Not a directory)|activate: No such file")
# Lines that several kinds of check print, or a task runner for any of them.
_ANY_KIND = re.compile(
    r"npm |ELIFECYCLE|g?make\b|Found \d+ error|Finished |error: could not compile|OK$|.*BUILD "
)
_COVERAGE = re.compile(
    r"Required test coverage of .* not reached|[Cc]overage .*(?:does not meet|not met|less than)"
)
_TYPES_SUMMARY = "Type Errors"
_TERSE = 3  # lines; a call that failed with so few did not get far
_ONLY_AN_ERROR = re.compile(r"(?:error|fatal)\b.*", re.I)
_PREPARING = HARMLESS | {"", "source", ".", "conda", "mkdir", "tee", "chmod"}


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
    implied: bool = False  # by a run of another kind, as `tsc` implies a build


class _Check(Struct):
    index: int
    step: Step
    text: str
    runner: Runner
    kind: RunKind | None  # None for a task whose name does not say
    summaries: list[Summary] = []
    echoed: list[Chain] = []

    def says(self, what: str) -> bool:
        return any(summary.says == what for summary in self.summaries)


def executions(script: Script, result: Result, own: Sequence[RunnerSetting]) -> list[Execution]:
    checks = []
    for index, step in enumerate(script.steps):
        text, runner = identify(step, own)
        if runner:
            checks.append(_Check(index, step, text, runner, next(iter(runner.kinds), None)))
    if not checks:
        return []
    code = result.exit_code
    if code is None and result.status == "failed":
        code = 124  # cut short, so it may have stopped anywhere
    call = _Call(script, result, checks, outcomes(script, code))
    return [found for check in checks for found in call.judge(check)]


class _Call:
    def __init__(
        self, script: Script, result: Result, checks: list[_Check], proven: Sequence[StepStatus]
    ) -> None:
        self._steps = script.steps
        self._result = result
        self._checks = checks
        self._proven = proven
        self._output = excerpt(result.output)
        self._said: dict[RunKind, list[Summary]] = {}
        self._terse = self._output.strip().count("\n") < _TERSE
        self._deal_summaries()
        self._deal_echoes()

    def judge(self, check: _Check) -> list[Execution]:
        state, why = self._state(check)
        if state == "failed" and check.kind == "commit" and "--amend" in check.step.args:
            state, why = "absent", "failed to amend"  # the commit before it stands
        deciding = {"failed": "failed", "absent": "empty"}.get(state, "passed")
        summary = next((s for s in reversed(check.summaries) if s.says == deciding), None)
        counts = [count for each in check.summaries for count in each.counts]
        main = Execution(
            kind=check.kind or "test",
            state=state,
            why=why,
            step=check.index,
            text=f"{check.text} {check.step.stdin or ''}"[:_KEPT].lower().strip(),
            place=check.step.directory,
            output=self._output[-_KEPT:].lower(),
            masked_by=self._proven[check.index].masked_by,
            summary=summary,
            counts=(*counts, sum(counts)) if counts else (),
            script=check.runner.scratch,
            scratch=check.runner.scratch and not check.summaries,
            narrowed=check.runner.scratch or is_narrowed(check.text),
            doubt=self._doubt(check),
        )
        if check.runner.in_ci:
            return [self._pipeline(check, main)]
        if check.kind == "test" and SKIPS_BUILD.search(check.text):
            built = any("build" in c.runner.kinds for c in self._checks if c.index < check.index)
            stale = replace(main, state="unproven", doubt="stale", why="used an earlier build")
            return [stale if state == "passed" and not built else main]
        if check.kind in ("commit", "push") and not check.runner.tasks:
            return [main, *self._hooks(check, main)]
        if check.runner.tasks:
            found = self._inside(check, main)
        else:
            found = [main, *(self._alongside(check, main, kind) for kind in check.runner.kinds[1:])]
        if check.kind == "test" and (types := self._types_of_tests(main)):
            return [*(each for each in found if each.kind != "typecheck"), types]
        return found

    def _types_of_tests(self, main: Execution) -> Execution | None:
        """vitest checks types too, and sums them up apart from the tests."""
        if _TYPES_SUMMARY not in self._output or main.state == "absent":
            return None
        for summary in self._summaries("typecheck"):
            if summary.line.startswith(_TYPES_SUMMARY):
                types = replace(main, kind="typecheck", summary=summary, counts=(), implied=True)
                if summary.says == "failed":
                    return replace(types, state="failed", why="reported a failure")
                if main.state == "failed":
                    return replace(types, state="passed", why="found no type errors")
                return types
        return None

    def _pipeline(self, check: _Check, main: Execution) -> Execution:
        main = replace(main, in_ci=True, narrowed=False)
        outcome = self._proven[check.index]
        if outcome.ran == "no" or self._result.status == "refused":
            return main
        report, line = reported(check.text, self._output) or (None, "")
        tells = status_tells(check.text)
        waiting = self._result.status == "running" or self._result.exit_code == PENDING_CODE
        if report == "failed":
            summary = Summary("failed", line)
            return replace(main, state="failed", why="reported a failure", summary=summary)
        if report == "pending" or waiting:
            return replace(main, state="unproven", doubt="pending", why="had not ended")
        if report == "passed" and outcome.status != "failed":
            return replace(main, state="passed", why="succeeded", summary=Summary("passed", line))
        if main.state == "failed" and (not tells or "no checks reported" in self._output):
            return replace(main, state="absent", why="found no pipeline")
        if main.state == "passed" and not tells:
            return replace(main, state="unproven", doubt="no_status", why="shows no outcome")
        return main

    def _hooks(self, check: _Check, main: Execution) -> list[Execution]:
        """The checks whose summaries a commit or a push prints."""
        found = []
        alone = all(other.kind in ("commit", "push") for other in self._checks)
        for kind in self._printed(check) if alone and check is self._checks[0] else ():
            said = self._telling(kind)
            last = next((each for each in said if each.says == "failed"), said[-1])
            hook = replace(main, kind=kind, summary=last, counts=last.counts, narrowed=True)
            if last.says == "failed":
                found.append(replace(hook, state="failed", why="has a hook that failed"))
            elif last.says == "passed" and (main.state == "passed" or check.says("passed")):
                found.append(replace(hook, state="passed", why="has a hook that passed"))
        return found

    def _printed(self, check: _Check) -> list[RunKind]:
        """The kinds of check whose summaries no other step accounts for."""
        if any(s.program in ("cat", "less") and s.args for s in self._steps):
            return []  # they may come from a file
        taken = self._taken(check)
        return [kind for kind in CHECKS if kind not in taken and self._telling(kind)]

    def _taken(self, check: _Check) -> set[RunKind | None]:
        return {other.kind for other in self._checks if other is not check}

    def _summaries(self, kind: RunKind) -> list[Summary]:
        if kind not in self._said:
            self._said[kind] = summaries(kind, self._output)
        return self._said[kind]

    def _telling(self, kind: RunKind) -> list[Summary]:
        """The summaries that only this kind of check prints."""
        return [each for each in self._summaries(kind) if not _ANY_KIND.match(each.line)]

    def _doubt(self, check: _Check) -> Doubt:
        if self._result.status == "running":
            return "pending"
        if not self._proven[check.index].own:
            return "masked"
        return "no_status" if self._result.exit_code is None else "unclear"

    def _inside(self, check: _Check, main: Execution) -> list[Execution]:
        """A task is each check that it is named for, echoes, or prints the summary of."""
        named = check.runner.kinds
        echoed = [kind for chain in check.echoed for link in chain for kind in link.kinds]
        taken = self._taken(check)
        printed = self._printed(check) if check.runner.umbrella or not named else []
        kinds = list(dict.fromkeys((*named, *(k for k in echoed if k not in taken), *printed)))
        found = [self._part(check, main, kind, kinds) for kind in kinds]
        direct = {*named, *(k for chain in check.echoed for link in chain for k in link.kinds[:1])}
        found = [replace(e, implied=e.kind in echoed and e.kind not in direct) for e in found]
        if check.runner.umbrella:
            unseen = replace(main, state="absent", summary=None, counts=())
            if main.state in ("passed", "unproven"):
                why = "does not show which checks it ran"
                unseen = replace(unseen, state="unproven", doubt="opaque", why=why)
            found += [replace(unseen, kind=kind) for kind in CHECKS if kind not in (*kinds, *taken)]
        return found

    def _part(
        self, check: _Check, main: Execution, kind: RunKind, kinds: Sequence[RunKind]
    ) -> Execution:
        """How one of the checks inside a task came out."""
        said = check.summaries if kind == check.kind else self._summaries(kind)
        if kind != check.kind:
            counts = [count for each in said for count in each.counts]
            main = replace(
                main,
                kind=kind,
                summary=said[-1] if said else None,
                counts=(*counts, sum(counts)) if counts else (),
            )
        outcome = self._proven[check.index]
        if outcome.ran == "no" or self._result.status == "refused" or IDLE.search(check.text):
            return main
        broken = next((s for s in self._telling(kind) if s.says == "failed" and s in said), None)
        links = [link for chain in check.echoed for link in chain if kind in link.kinds]
        if outcome.status == "succeeded":
            if links and not any(link.own for link in links) and main.state == "passed":
                why = "hides the status of a command inside it"
                return replace(main, state="unproven", doubt="masked", why=why)
            return main
        if kind == check.kind and main.state == "passed":
            return main
        if kind == check.kind and broken and main.state == "unproven":
            return main  # it shares the blame with a later step
        if main.state == "passed" and self._later_began(check):
            return main
        if broken:
            return replace(main, state="failed", why="reported a failure", summary=broken)
        if main.state == "passed" and outcome.status != "failed":
            return main
        if placed := self._place_in_chain(check, kind):
            summary = main.summary if placed[0] == "failed" else None
            return replace(main, state=placed[0], why=placed[1], summary=summary)
        culprits = [k for k in kinds if any(s.says == "failed" for s in self._telling(k))]
        if main.state == "unproven" or not (culprits or (links and kind != check.kind)):
            return main
        if culprits and any(each.says == "passed" for each in said):
            return replace(main, state="passed", why="succeeded; another step failed")
        if kind == check.kind and not links and set(culprits).isdisjoint(check.runner.kinds):
            return main
        return replace(main, state="unproven", why="is part of a task that failed", summary=None)

    def _place_in_chain(self, check: _Check, kind: RunKind) -> tuple[State, str] | None:
        """In an echoed `a && b && c` that stopped at `b`, `a` passed and `c` never ran."""
        missing = why_unstarted(self._output).replace(":", " ").split()
        for chain in reversed(check.echoed):
            ours = [at for at, link in enumerate(chain) if kind in link.kinds]
            if not ours or not all(link.own for link in chain):
                continue
            for at, link in enumerate(chain):
                unstarted = link.text.partition(" ")[0] in missing
                said = [each.says for own in link.kinds[:1] for each in self._telling(own)]
                if not unstarted and "failed" not in said:
                    continue
                if at in ours and not unstarted:
                    return "failed", "reported a failure"
                if ours[0] < at:
                    return "passed", "succeeded; a later step failed"
                return "absent", "stopped before that check"
        return None

    def _deal_echoes(self) -> None:
        """An echoed line goes to the task of its kind, or else to the likeliest one."""
        tasks = [check for check in self._checks if check.runner.tasks]
        for chain in chains(self._output) if tasks else ():
            kinds = {kind for link in chain for kind in link.kinds}
            owner = max(reversed(tasks), key=lambda c: (c.kind in kinds, c.kind is None))
            owner.echoed.append(chain)

    def _alongside(self, check: _Check, main: Execution, kind: RunKind) -> Execution:
        """`cargo test` builds too: tests that ran prove a build, whatever they found."""
        status = self._proven[check.index].status
        said = self._summaries(kind)
        said = said or self._summaries("build")  # a compiler's error is one of types too
        broken = next((each for each in said if each.says == "failed"), None)
        state, why, summary = main.state, main.why, broken if main.state == "failed" else None
        if main.counts and main.state == "failed":
            state, why, summary = "passed", "got as far as running tests", None
        elif main.state == "failed" and not broken and main.kind != "typecheck":
            if not self._terse or main.kind == "test":
                state, why = "unproven", "failed, though perhaps not in building"
        elif main.state == "absent" and status != "unknown" and not IDLE.search(check.text):
            state, why = ("passed", "succeeded") if status == "succeeded" else ("failed", "failed")
        return replace(
            main, kind=kind, state=state, why=why, summary=summary, narrowed=False, implied=True
        )

    def _deal_summaries(self) -> None:
        """Checks of one kind share the output. Where they have one summary each, it is theirs."""
        by_kind: dict[tuple[RunKind, RunnerSetting | None], list[_Check]] = {}
        for check in self._checks:
            if check.kind and not check.runner.in_ci:
                by_kind.setdefault((check.kind, check.runner.setting), []).append(check)
        for (kind, setting), checks in by_kind.items():
            found = summaries(kind, self._output, setting) if setting else self._summaries(kind)
            if kind == "commit" and sum(each.says == "passed" for each in found) >= len(checks):
                found = [
                    each for each in found if each.says == "passed"
                ]  # the rest is `git status`
            checks = [check for check in checks if not check.runner.scratch] or checks
            closing = [each for each in found if each.counts] or found
            for number, check in enumerate(checks):
                one_each = len(checks) > 1 and len(closing) == len(checks)
                check.summaries = [closing[number]] if one_each else found

    def _state(self, check: _Check) -> tuple[State, str]:
        outcome, result = self._proven[check.index], self._result
        if result.status == "refused" or outcome.ran == "no":
            return "absent", "was refused" if result.status == "refused" else "was skipped"
        if idle := IDLE.search(check.text) or SKIPS_TESTS.search(check.text + " "):
            return "absent", f"did nothing, because of {idle[0].split()[-1]}"
        if result.status == "failed" and outcome.own and (other := self._failed_after(check)):
            return "passed", f"succeeded; {other} failed"
        if outcome.status == "succeeded":
            # It may have printed other runs' summaries, as a test of a test runner does.
            shared = sum(c.summaries is check.summaries for c in self._checks) > 1
            failed = check.summaries and check.summaries[-1].says == "failed" and not shared
        else:
            failed = check.says("failed")
        if failed and outcome.status == "unknown" and self._shares_blame(check):
            return "unproven", "is part of a call that failed"
        if failed:
            return "failed", "reported a failure"
        if check.says("empty") and not check.says("passed"):
            return "absent", "ran no tests"
        if outcome.status == "succeeded":
            return "passed", "succeeded"
        if not check.summaries and (obstacle := self._obstacle(check)):
            return "absent", f"never started ({obstacle})"
        if outcome.status == "failed":
            return "failed", self._how_failed()
        if result.status == "failed" and self._left_no_trace(check):
            return "absent", "shows no sign of having started: its call printed only an error"
        if result.status == "failed" and outcome.own:
            return self._share_of_failure(check)
        if code := self._echoed_status(check):
            return "failed", f"exited with {code}"
        if result.status == "running":
            return "unproven", "was still running in the background"
        if result.exit_code is None:
            return "unproven", "has no recorded exit code"
        if outcome.own:
            return "unproven", "may have been skipped"
        return "unproven", f"had its exit status hidden by `{outcome.masked_by}`"

    def _failed_after(self, check: _Check) -> str:
        """What failed instead, if the output shows that the call got past this check."""
        if check.kind in CHECKS and self._later_began(check):
            return "a later step"
        own = [each for each in check.summaries if not _ANY_KIND.match(each.line)]
        if check.kind not in CHECKS or any(each.says == "failed" for each in own):
            return ""
        own = [each for each in own if each.says == "passed"]
        if own and check.kind == "test" and _COVERAGE.search(self._output):
            return "a coverage threshold"
        announced = began(self._output)
        if any(f"post{task}" in announced for task in check.runner.tasks):
            return "a later script"
        for chain in check.echoed[-1:] if own and check.kind == "build" else ():
            if sum("build" in link.kinds for link in chain) == 1 and not chain[-1].kinds:
                return "a later script"
        return ""

    def _later_began(self, check: _Check) -> bool:
        if check is self._checks[-1]:
            return False
        announced = began(self._output)
        missing = why_unstarted(self._output).replace(":", " ").split()
        before = [each for each in self._checks if each.index <= check.index]
        seen = {name for each in before for name in (each.step.program, *each.runner.tasks)}
        for later in self._checks[len(before) :]:
            signs = {later.step.program}.intersection(missing)
            signs |= set(later.runner.tasks).intersection(announced)
            if signs - seen:
                return True
        return False

    def _shares_blame(self, check: _Check) -> bool:
        """In `tsc -p a && tsc -p b` the errors may be either's, and the last one takes them."""
        later = [each for each in self._checks if each.index > check.index]
        if not any(each.summaries is check.summaries for each in later):
            return False
        may_have_passed = check.kind != "test" or check.summaries[0].says == "passed"
        return check.kind in CHECKS and self._proven[check.index].own and may_have_passed

    def _left_no_trace(self, check: _Check) -> bool:
        """Whether a check that would have shown itself is missing from a failed call's output."""
        if check.summaries or not _ONLY_AN_ERROR.fullmatch(self._output.strip()):
            return False
        later = self._steps[check.index + 1 :]
        nothing_else_fails = all(step.program in ("head", "tail") for step in later)
        silenced = effects(Script((check.step,))).writes or {"-q", "--quiet"} & {*check.step.args}
        always_prints = not {"test", "commit", "push"}.isdisjoint(check.runner.kinds[:1])
        filtered = any(step.program in ("grep", "rg") for step in later)
        return bool(later) and (
            nothing_else_fails or (always_prints and not (silenced or filtered))
        )

    def _obstacle(self, check: _Check) -> str:
        if self._proven[check.index].ran == "maybe":
            if found := _CD_FAILED.search(self._output[:1000]):
                return found[0][:120]
            earlier = [other for other in self._checks if other.index < check.index]
            if any(other.says("failed") and not self._failed_after(other) for other in earlier):
                return "an earlier step failed"
        line = why_unstarted(self._output)
        name = check.text.partition(" ")[0]
        # A script that lacks a module has failed; one that is not there has not run.
        ours = name in line or (
            len(self._checks) == 1 and not check.runner.scratch and "No module" not in line
        )
        return line[-120:] if ours and (len(self._output) < 1500 or "unrecognized" in line) else ""

    def _share_of_failure(self, check: _Check) -> tuple[State, str]:
        """The call failed, and so did one of several steps. The summaries may tell which."""
        suspects = [
            index
            for index, step in enumerate(self._steps)
            if index != check.index and self._proven[index].own
            if self._proven[index].status != "succeeded" and not step.inlined
            if step.program not in _PREPARING or (index > check.index and step.program != "echo")
        ]
        later = [other for other in self._checks if other.index > check.index]
        cleared = {other.index for other in self._checks if other.says("passed")}
        if check.says("passed") and any(index > check.index for index in suspects):
            return "passed", "succeeded; a later step failed"
        if any(other.summaries for other in later):
            return "passed", "succeeded, since a later step ran"
        cleared |= {other.index for other in self._checks if self._failed_after(other)}
        rivals = [other for other in self._checks if other.index in set(suspects) - cleared]
        if rivals and not self._terse and not any(other.says("failed") for other in rivals):
            return "unproven", "is part of a call that failed"
        if not any(index < check.index and index not in cleared for index in suspects):
            silent = {other.index for other in later}
            if all(index in silent or index < check.index for index in suspects):
                return "failed", self._how_failed()
            return "unproven", "is part of a call that failed"
        if any(other.index < check.index and other.index not in cleared for other in self._checks):
            return "absent", "shows no sign of having started before its call failed"
        return "failed", self._how_failed()

    def _how_failed(self) -> str:
        code = self._result.exit_code
        return "was cut short" if code is None else f"exited with {code}"

    def _echoed_status(self, check: _Check) -> int | None:
        """What `; echo "exit: $?"` printed, if it comes straight after."""
        following = self._steps[check.index + 1 : check.index + 2]
        if (
            not following
            or following[0].program != "echo"
            or "|" in self._proven[check.index].masked_by
        ):
            return None
        before, found, after = " ".join(following[0].args).partition("$?")
        pattern = rf"^{re.escape(before[:100])}(\d{{1,3}}){re.escape(after[:100])}$"
        codes = re.findall(pattern, self._output, re.M) if found else []
        return int(codes[-1]) if codes else None
