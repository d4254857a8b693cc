"""One shell call and its result → how each check in it came out. What `gh` and `glab` report of a remote pipeline."""

import re
from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from turnwatch.core.audit.evidence.inner_checks import alongside, hooks, inside_task, types_of_tests
from turnwatch.core.audit.evidence.runners import identify, is_narrowed
from turnwatch.core.audit.evidence.shell_call import Check, Execution, ShellCall
from turnwatch.core.audit.evidence.step_states import doubt_of, state_of
from turnwatch.core.audit.evidence.summaries import HEAD, TAIL, Summary
from turnwatch.core.audit.records import RunnerSetting
from turnwatch.core.events import Result
from turnwatch.core.shell import Script, outcomes
from turnwatch.core.text import shortened

Report = Literal["passed", "failed", "pending"]

PENDING_CODE = 8  # of `gh pr checks`

_WORDS: dict[Report, str] = {  # the worst first
    "failed": "fail failed failure timed_out startup_failure x",
    "pending": "pending queued in_progress running waiting created *",
    "passed": "pass success ✓",
}
_REPORT_OF = {word: report for report, words in _WORDS.items() for word in words.split()}
_STATUS_TELLS = re.compile(r"gh pr checks(?!.* --json)|.* --exit-status")
_CHECK_ROW = re.compile(r"^([^\t\n]+)\t(pass|fail|pending)\t.*", re.M)
_RUN_ROW = re.compile(r"^(?:completed\t(\w+)|(queued|in_progress|pending)\t)\t([^\t\n]*).*", re.M)
_JSON_OBJECT = re.compile(r"\{[^{}]*\}")
_JSON_STATE = re.compile(r'"(?:conclusion|status|state|bucket)": ?"(\w+)"')
_ONE_RUN = re.compile(
    r"^(?:([✓X*]) .* · \d+|.* completed with '(\w+)'|Pipeline [Ss]tate: (\w+)|(success|failure))$",
    re.M,
)


def status_tells(text: str) -> bool:
    """Whether the command exits as the pipeline did."""
    return bool(_STATUS_TELLS.match(text))


def reported(text: str, output: str) -> tuple[Report, str] | None:
    """The outcome that is printed, with the line that says so."""
    rows = [
        (_REPORT_OF[word.lower()], shortened(line, 300))
        for word, line in _rows(text, output)
        if word.lower() in _REPORT_OF
    ]
    return min(rows, key=lambda row: list(_WORDS).index(row[0]), default=None)


def _rows(text: str, output: str) -> list[tuple[str, str]]:
    if " --json" in text and (objects := _JSON_OBJECT.findall(output)):
        newest = objects[:1] if " list" in text else objects
        return [(word, each) for each in newest for word in _JSON_STATE.findall(each)]
    if text.startswith("gh pr checks"):
        # `--watch` prints the table again and again.
        return list({row[1]: (row[2], row[0]) for row in _CHECK_ROW.finditer(output)}.values())
    if runs := list(_RUN_ROW.finditer(output)):
        # The newest commit has a row for each of its workflows.
        return [(row[1] or row[2], row[0]) for row in runs if row[3] == runs[0][3]]
    return [(row[row.lastindex or 0], row[0]) for row in _ONE_RUN.finditer(output)][-1:]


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
