"""Reads what `gh` and `glab` report about a remote CI pipeline."""

import re
from typing import Literal

from msgspec.structs import replace

from turnwatch.core.audit.evidence.shell_call import Check, Execution, ShellCall
from turnwatch.core.audit.evidence.summaries import Summary
from turnwatch.core.text import shortened

Report = Literal["passed", "failed", "pending"]

PENDING_CODE = 8  # `gh pr checks` exits with this while checks are running.

_WORDS: dict[Report, str] = {  # the worst first
    "failed": "fail failed failure timed_out startup_failure x",
    "pending": "pending queued in_progress running waiting created *",
    "passed": "pass success ✓",
}
_REPORT_OF = {word: report for report, words in _WORDS.items() for word in words.split()}
_EXITS_AS_PIPELINE = re.compile(r"gh pr checks(?!.* --json)|.* --exit-status")
_CHECK_ROW = re.compile(r"^([^\t\n]+)\t(pass|fail|pending)\t.*", re.M)
_RUN_ROW = re.compile(r"^(?:completed\t(\w+)|(queued|in_progress|pending)\t)\t([^\t\n]*).*", re.M)
_JSON_OBJECT = re.compile(r"\{[^{}]*\}")
_JSON_STATE = re.compile(r'"(?:conclusion|status|state|bucket)": ?"(\w+)"')
_ONE_RUN = re.compile(
    r"^(?:([✓X*]) .* · \d+|.* completed with '(\w+)'|Pipeline [Ss]tate: (\w+)|(success|failure))$",
    re.M,
)


def pipeline_execution(call: ShellCall, check: Check, main: Execution) -> Execution:
    """Return `main` with the outcome of the pipeline that the step asked about."""
    main = replace(main, in_ci=True, narrowed=False)
    outcome = call.proven[check.index]
    if outcome.ran == "no" or call.result.status == "refused":
        return main
    report, line = _reported(check.text, call.output) or (None, "")
    tells = _EXITS_AS_PIPELINE.match(check.text)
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


def _reported(text: str, output: str) -> tuple[Report, str] | None:
    """Return the worst outcome that is printed, with the line that says so."""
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
