"""Works out how each check in one shell call came out."""

from collections.abc import Sequence

from turnwatch.core.audit.evidence.ci_reports import pipeline_execution
from turnwatch.core.audit.evidence.inner_checks import alongside, hooks, inside_task, types_of_tests
from turnwatch.core.audit.evidence.runners import identify, is_narrowed
from turnwatch.core.audit.evidence.shell_call import Check, Execution, ShellCall
from turnwatch.core.audit.evidence.step_states import doubt_of, state_of
from turnwatch.core.audit.evidence.summaries import HEAD, TAIL
from turnwatch.core.audit.records import RunnerSetting
from turnwatch.core.events import Result
from turnwatch.core.shell import Script, outcomes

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
        return [pipeline_execution(call, check, main)]
    if check.kind in ("commit", "push") and not check.runner.tasks:
        return [main, *hooks(call, check, main)]
    if check.runner.tasks:
        found = inside_task(call, check, main)
    else:
        found = [main, *(alongside(call, check, main, kind) for kind in check.runner.kinds[1:])]
    if check.kind == "test" and (types := types_of_tests(call, main)):
        return [*(each for each in found if each.kind != "typecheck"), types]
    return found
