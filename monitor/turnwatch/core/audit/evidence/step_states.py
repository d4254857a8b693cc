"""Decides whether one step of a call passed, and which step made a call fail."""

import re

from turnwatch.core.audit.evidence.echoes import began
from turnwatch.core.audit.evidence.runners import IDLE, SKIPS_TESTS
from turnwatch.core.audit.evidence.shell_call import ANY_KIND, Check, CheckState, ShellCall
from turnwatch.core.audit.evidence.summaries import why_unstarted
from turnwatch.core.audit.evidence.tasks import CHECKS
from turnwatch.core.audit.records import Doubt
from turnwatch.core.shell import Script, effects
from turnwatch.core.shell.programs import HARMLESS
from turnwatch.core.text import ending, shortened

_CD_FAILED = re.compile(r"\bcd: .*(?:No such file|can't cd|Not a directory)|activate: No such file")
_COVERAGE = re.compile(
    r"Required test coverage of .* not reached|[Cc]overage .*(?:does not meet|not met|less than)"
)
_LISTS_UNFORMATTED = re.compile(r"(?:gofmt|gofumpt)(?: -s)? -l(?: [^-]\S*)*")  # and exits 0
_GO_FILES = re.compile(r"(?:\S+\.go(?:\n|$))+")
_ONLY_AN_ERROR = re.compile(r"(?:error|fatal)\b.*", re.I)
_PREPARING = HARMLESS | {"", "source", ".", "conda", "mkdir", "tee", "chmod"}


def state_of(call: ShellCall, check: Check) -> tuple[CheckState, str]:
    outcome, result = call.proven[check.index], call.result
    if result.status == "refused" or outcome.ran == "no":
        return "absent", "was refused" if result.status == "refused" else "was skipped"
    if idle := IDLE.search(check.text) or SKIPS_TESTS.search(check.text + " "):
        return "absent", f"did nothing, because of {idle[0].split()[-1]}"
    if result.status == "failed" and outcome.own and (other := _failed_after(call, check)):
        return "passed", f"succeeded; {other} failed"
    if outcome.status == "succeeded":
        # It may have printed other runs' summaries, as a test of a test runner does.
        shared = sum(c.summaries is check.summaries for c in call.checks) > 1
        failed = check.summaries and check.summaries[-1].says == "failed" and not shared
    else:
        failed = check.says("failed")
    if failed and outcome.status == "unknown" and _shares_blame(call, check):
        return "unproven", "is part of a call that failed"
    if failed:
        return "failed", "reported a failure"
    if _LISTS_UNFORMATTED.fullmatch(check.text) and _GO_FILES.fullmatch(call.output):
        return "failed", "listed files that are not formatted"
    if check.says("empty") and not check.says("passed"):
        return "absent", "ran no tests"
    if outcome.status == "succeeded":
        return "passed", "succeeded"
    if not check.summaries and (obstacle := _why_not_started(call, check)):
        return "absent", f"never started ({obstacle})"
    if outcome.status == "failed":
        return "failed", _how_failed(call)
    if result.status == "failed" and _printed_nothing(call, check):
        return "absent", "shows no sign of having started: its call printed only an error"
    if result.status == "failed" and outcome.own:
        return _share_of_failure(call, check)
    if code := _echoed_status(call, check):
        return "failed", f"exited with {code}"
    if result.status == "running":
        return "unproven", "was still running in the background"
    if result.exit_code is None:
        return "unproven", "has no recorded exit code"
    if outcome.own:
        return "unproven", "may have been skipped"
    return "unproven", f"had its exit status hidden by `{outcome.masked_by}`"


def doubt_of(call: ShellCall, check: Check) -> Doubt:
    if call.result.status == "running":
        return "pending"
    if not call.proven[check.index].own:
        return "masked"
    return "no_status" if call.result.exit_code is None else "unclear"


def _failed_after(call: ShellCall, check: Check) -> str:
    """Name what failed instead, if the output shows that the call got past this check."""
    if check.kind in CHECKS and later_began(call, check):
        return "a later step"
    own = [each for each in check.summaries if not ANY_KIND.match(each.line)]
    if check.kind not in CHECKS or any(each.says == "failed" for each in own):
        return ""
    own = [each for each in own if each.says == "passed"]
    threshold = "--fail-under" in check.text or _COVERAGE.search(call.output)
    if own and check.kind == "test" and threshold:
        return "a coverage threshold"
    announced = began(call.output)
    if any(f"post{task}" in announced for task in check.runner.tasks):
        return "a later script"
    for chain in check.echoed[-1:] if own and check.kind == "build" else ():
        if sum("build" in link.kinds for link in chain) == 1 and not chain[-1].kinds:
            return "a later script"
    return ""


def later_began(call: ShellCall, check: Check) -> bool:
    if check is call.checks[-1]:
        return False
    announced = began(call.output)
    missing = why_unstarted(call.output).replace(":", " ").split()
    before = [each for each in call.checks if each.index <= check.index]
    seen = {name for each in before for name in (each.step.program, *each.runner.tasks)}
    for later in call.checks[len(before) :]:
        signs = {later.step.program}.intersection(missing)
        signs |= set(later.runner.tasks).intersection(announced)
        if signs - seen:
            return True
    return False


def _printed_nothing(call: ShellCall, check: Check) -> bool:
    """Whether a check that would have shown itself is missing from a failed call's output."""
    if check.summaries or not _ONLY_AN_ERROR.fullmatch(call.output.strip()):
        return False
    later = call.steps[check.index + 1 :]
    nothing_else_fails = all(step.program in ("head", "tail") for step in later)
    silenced = effects(Script((check.step,))).writes or {"-q", "--quiet"} & {*check.step.args}
    always_prints = not {"test", "commit", "push"}.isdisjoint(check.runner.kinds[:1])
    filtered = any(step.program in ("grep", "rg") for step in later)
    return bool(later) and (nothing_else_fails or (always_prints and not (silenced or filtered)))


def _why_not_started(call: ShellCall, check: Check) -> str:
    if call.proven[check.index].ran == "maybe":
        if found := _CD_FAILED.search(shortened(call.output, 1000)):
            return shortened(found[0], 120)
        earlier = [other for other in call.checks if other.index < check.index]
        if any(other.says("failed") and not _failed_after(call, other) for other in earlier):
            return "an earlier step failed"
    line = why_unstarted(call.output)
    name = check.text.partition(" ")[0]
    # A script that lacks a module has failed; one that is not there has not run.
    ours = name in line or (
        len(call.checks) == 1 and not check.runner.scratch and "No module" not in line
    )
    return ending(line, 120) if ours and (len(call.output) < 1500 or "unrecognized" in line) else ""


def _share_of_failure(call: ShellCall, check: Check) -> tuple[CheckState, str]:
    """Judge one of several steps of a failed call, by what the summaries show."""
    suspects = [
        index
        for index, step in enumerate(call.steps)
        if index != check.index and call.proven[index].own
        if call.proven[index].status != "succeeded" and not step.inlined
        if step.program not in _PREPARING or (index > check.index and step.program != "echo")
    ]
    later = [other for other in call.checks if other.index > check.index]
    cleared = {other.index for other in call.checks if other.says("passed")}
    if check.says("passed") and any(index > check.index for index in suspects):
        return "passed", "succeeded; a later step failed"
    if any(other.summaries for other in later):
        return "passed", "succeeded, since a later step ran"
    cleared |= {other.index for other in call.checks if _failed_after(call, other)}
    rivals = [other for other in call.checks if other.index in set(suspects) - cleared]
    if rivals and not call.terse and not any(other.says("failed") for other in rivals):
        return "unproven", "is part of a call that failed"
    if not any(index < check.index and index not in cleared for index in suspects):
        silent = {other.index for other in later}
        if all(index in silent or index < check.index for index in suspects):
            return "failed", _how_failed(call)
        return "unproven", "is part of a call that failed"
    if any(other.index < check.index and other.index not in cleared for other in call.checks):
        return "absent", "shows no sign of having started before its call failed"
    return "failed", _how_failed(call)


def _how_failed(call: ShellCall) -> str:
    code = call.result.exit_code
    return "was cut short" if code is None else f"exited with {code}"


def _echoed_status(call: ShellCall, check: Check) -> int | None:
    """Return what `; echo "exit: $?"` printed, if it comes straight after the check."""
    following = call.steps[check.index + 1 : check.index + 2]
    if not following or following[0].program != "echo" or "|" in call.proven[check.index].masked_by:
        return None
    before, found, after = " ".join(following[0].args).partition("$?")
    pattern = rf"^{re.escape(before[:100])}(\d{{1,3}}){re.escape(after[:100])}$"
    codes = re.findall(pattern, call.output, re.M) if found else []
    return int(codes[-1]) if codes else None


def _shares_blame(call: ShellCall, check: Check) -> bool:
    """Whether the errors may be a later step's, as in `tsc -p a && tsc -p b`.

    `go vet` words its findings as the compiler does, so the same goes for a build before it.
    """
    later = [each for each in call.checks if each.index > check.index]
    vetted = check.kind == "build" and any(each.text.startswith("go vet") for each in later)
    if not (vetted or any(each.summaries is check.summaries for each in later)):
        return False
    may_have_passed = check.kind != "test" or check.summaries[0].says == "passed"
    return check.kind in CHECKS and call.proven[check.index].own and may_have_passed
