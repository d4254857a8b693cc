"""One shell call and its result → how each check in it came out."""

from collections.abc import Sequence

from msgspec.structs import replace

from monitor.core.audit.inner_checks import alongside, hooks, inside_task, types_of_tests
from monitor.core.audit.pipelines import PENDING_CODE, reported, status_tells
from monitor.core.audit.runners import identify, is_narrowed
from monitor.core.audit.settings import RunnerSetting
from monitor.core.audit.shell_call import Check, Execution, ShellCall
from monitor.core.audit.step_states import doubt_of, state_of
from monitor.core.audit.summaries import HEAD, TAIL, Summary
from monitor.core.events import Result
from monitor.core.shell import Script, outcomes

_KEPT = 1200  # characters of a command and of its output, to match names against


def executions(script: Script, result: Result, own: Sequence[RunnerSetting]) -> list[Execution]:
    checks = []
    for index, step in enumerate(script.steps):
        text, runner = identify(step, own)
        if runner:
            checks.append(Check(index, step, text, runner, next(iter(runner.kinds), None)))
    if not checks:
        return []
    code = result.exit_code
    if code is None and result.status == "failed":
        code = 124  # cut short, so it may have stopped anywhere
    call = ShellCall(script, result, checks, outcomes(script, code))
    return [found for check in checks for found in _judge(call, check)]


def _judge(call: ShellCall, check: Check) -> list[Execution]:
    state, why = state_of(call, check)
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
        output=call.output[-_KEPT:].lower(),
        masked_by=call.proven[check.index].masked_by,
        summary=summary,
        counts=(*counts, sum(counts)) if counts else (),
        script=check.runner.scratch,
        scratch=check.runner.scratch and not check.summaries,
        narrowed=check.runner.scratch or is_narrowed(check.text),
        abridged=len(call.result.output) > HEAD + TAIL,
        doubt=doubt_of(call, check),
    )
    if check.runner.in_ci:
        return [_pipeline(call, check, main)]
    if check.kind in ("commit", "push") and not check.runner.tasks:
        return [main, *hooks(call, check, main)]
    if check.runner.tasks:
        found = inside_task(call, check, main)
    else:
        found = [main, *(alongside(call, check, main, kind) for kind in check.runner.kinds[1:])]
    if check.kind == "test" and (types := types_of_tests(call, main)):
        return [*(each for each in found if each.kind != "typecheck"), types]
    return found


def _pipeline(call: ShellCall, check: Check, main: Execution) -> Execution:
    main = replace(main, in_ci=True, narrowed=False)
    outcome = call.proven[check.index]
    if outcome.ran == "no" or call.result.status == "refused":
        return main
    report, line = reported(check.text, call.output) or (None, "")
    tells = status_tells(check.text)
    waiting = call.result.status == "running" or call.result.exit_code == PENDING_CODE
    if report == "failed":
        summary = Summary("failed", line)
        return replace(main, state="failed", why="reported a failure", summary=summary)
    if report == "pending" or waiting:
        return replace(main, state="unproven", doubt="pending", why="had not ended")
    if report == "passed" and outcome.status != "failed":
        return replace(main, state="passed", why="succeeded", summary=Summary("passed", line))
    if main.state == "failed" and (not tells or "no checks reported" in call.output):
        return replace(main, state="absent", why="found no pipeline")
    if main.state == "passed" and not tells:
        return replace(main, state="unproven", doubt="no_status", why="shows no outcome")
    return main
