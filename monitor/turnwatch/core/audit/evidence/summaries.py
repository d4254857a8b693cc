"""Finds the lines in which a runner reports its own outcome.

Each pattern is tried at the start of each line.
"""

import re
from functools import cache

from msgspec import Struct

from turnwatch.core.audit.evidence.tasks import JVM_COMPILE, JVM_LINT, JVM_TEST
from turnwatch.core.audit.records import RunKind, RunnerSetting, Says
from turnwatch.core.text import ending, shortened

HEAD, TAIL = 2_000, 8_000  # characters of an output that are read
_LINE = 300

_N = r"[1-9]\d*"
_COUNTS = r"(?:\d+ [a-z]+(?: [a-z]+)?(?:,| \|) ){0,6}"
_UNCOMPILED = rf"error\[E\d{{4}}\]: |> Task \S*:{JVM_COMPILE} FAILED"
_XCTEST = r"\s*Executed \d+ tests?, with (?:\d+ tests? skipped and )?"
_SWIFT = r"\W{0,6}Test run with "  # after a symbol that differs between terminals
_SWIFT_TESTS = r" tests?(?: in \d+ suites?)?"
# The first that matches a line is taken, so failures come before the passes that they resemble.
PATTERNS: dict[RunKind, dict[Says, tuple[str, ...]]] = {
    "test": {
        "failed": (
            rf"[=\s]*(?:Tests?(?: Files| Suites)?:? +|tests finished: )?{_COUNTS}{_N} "
            r"(?:failed|failing|fail$|errors?\b(?= in |,| =)|exceptions)",  # pytest, jest, vitest, mocha
            r"FAILED \((?:failures|errors|unexpected successes)=|FAILED \S+::|=+ FAILURES =+$",
            r"test result: FAILED|error: (?:test failed|could not compile)",
            r"FAIL(?:$|\s+\S+(?:\s+[\d.]+s| \[(?:build|setup) failed\]))|--- FAIL: ",
            rf"(?:\[\w+\] +)?Tests run: \d+, Failures: (?:{_N}|0, Errors: {_N})",
            r"(?:\[\w+\] )?BUILD FAIL(?:URE|ED)|Failed! +- Failed:|Test Run Failed",
            rf"(?:\d+ [a-z]+, ){{1,3}}(?:{_N} failures?|0 failures, {_N} errors?)",  # rspec, exunit
            rf"\d+% tests passed, {_N} tests? failed|[#ℹ] fail {_N}|\d+ tests completed, {_N} failed",
            rf"(?:FAILURES|ERRORS)!$|Result: FAIL|{_XCTEST}{_N} failure",
            rf"{_SWIFT}\d+{_SWIFT_TESTS} failed after",
            r"!+ Interrupted: \d+ error|\s*evaluation failed :\(|\*\*\*Test Failed\*\*\*",
            r"npm (?:ERR!|error) (?:Test failed|Lifecycle script)|\s*ELIFECYCLE +Test failed",
            r"\W{0,4}(?i:some tests? failed)",
            rf"\s*Errors +{_N} errors?$|FAILED \| \d+ passed|\s*Summary \[.* {_N} failed",
            r"\S+\(\d+,\d+\): error (?:CS|FS|BC)\d+|Failed: +\S+#test"
            rf"|Test summary: total: \d+, failed: {_N}|> Task \S*:(?:{JVM_TEST}) FAILED"
            rf"|{_UNCOMPILED}",
        ),
        "empty": (
            r"[=\s]*(?:no tests ran|\d+ (?:skipped|deselected)(?:, \d+ (?:skipped|deselected|warnings?))* in )",
            r"Ran 0 tests|NO TESTS RAN|No tests? (?:files )?(?:were )?(?:found|executed)|\s*0 passing",
            r"test result: ok\. 0 passed|\?\s+\S+\s+\[no test files\]|ok\s.*\[no tests to run\]",
            r"0 (?:examples|tests), 0 failures|\[INFO\] (?:Tests are skipped|No tests to run)",
            r"(?:\[\w+\] +)?Tests run: 0,|No test is available|No test matches|[#ℹ] pass 0$",
            r"=+ tests finished: 0 passed|Tests: +\d+ skipped, \d+ total"
            r"|Test summary: total: \d+, failed: 0, succeeded: 0",
            rf"\s*Executed 0 tests, with 0 failures|{_SWIFT}0{_SWIFT_TESTS} passed after",
        ),
        "passed": (
            rf"[=\s]*(?:Tests:? +|tests finished: )?{_COUNTS}{_N} (?:passed|passing)\b",
            r"OK(?:$| \()|test result: ok|ok\s+\S+\s+(?:[\d.]+s|\(cached\))",
            r"(?:\[\w+\] +)?Tests run: \d+, Failures: 0|Passed! +- Failed:|100% tests passed",
            rf"(?:\d+ [a-z]+, ){{1,3}}0 failures|[#ℹ] pass {_N}|Result: PASS|\s*congratulations :\)",
            rf"{_XCTEST}0 failures|{_SWIFT}{_N}{_SWIFT_TESTS} passed after"
            rf"|Test summary: total: {_N}, failed: 0",
            rf"\s*{_N} pass$|ok \| {_N} passed|\s*Summary \[.* {_N} passed|PASS$",
        ),
    },
    "build": {
        "failed": (
            r"error: could not compile|error during build|.{0,4}(?i:build failed)|Failed to compile",
            r"(?:\[\w+\] )?(?:BUILD FAILURE|COMPILATION ERROR)|g?make(?:\[\d+\])?: \*\*\* ",
            r"\S+(?:\(\d+,\d+\)|:\d+:\d+)(?::| -) (?:fatal )?error\b|\S+\.go:\d+:\d+: ",
            r"ninja: build stopped|ERROR: failed to (?:solve|build)|webpack .* compiled with \d+ error"
            rf"|{_UNCOMPILED}",
        ),
        "passed": (
            r"\s*Finished .*target|.{0,4}built in |(?:\[INFO\] )?BUILD SUCCESS",
            r"[Bb]uild (?:succeeded|complete|\S+ to \S+:$)|.{0,8}Build success in |created \S+ in ",
            r".{0,4}Compiled successfully|Successfully built |webpack .* compiled successfully",
        ),
    },
    "lint": {
        "failed": (
            rf"Found {_N} errors?(?! \(\d+ fixed, 0 remaining)|.{{0,2}}\d+ problems? \({_N} errors?",
            rf"\d+ files? inspected, {_N} offen|{_N} files? would be reformatted|{_N} issues?:$",
            r"error: could not compile|\S+\.py:\d+:\d+: [A-Z]+\d+ |.*\.{3}Failed$",
            r"\[warn\] Code style issues found|Failed: +\S+#lint"
            r"|\s*= note: (?:`-D clippy::|`#\[deny\(clippy::)|error: Recipe `(?:clippy|lint)` failed"
            rf"|> Task \S*:{JVM_LINT} FAILED|\[ERROR\] Failed to execute goal \S+[:-]{JVM_LINT}-",
        ),
        "passed": (
            r"All checks passed|\d+ files? inspected, no offen|\d+ files? (?:already formatted|would be left)",
            r"\s*Finished .*target|0 issues|All matched files use|.{0,2}No ESLint warnings",
            r"Checked \d+ files? in |Found \d+ warnings? and 0 errors|.{0,2}\d+ problems? \(0 errors",
        ),
    },
    "typecheck": {
        "failed": (
            rf"Found {_N} errors?|{_N} errors?, \d+ warnings?|.*\berror TS\d+:|\S+\.pyi?:\d+: error: ",
            r"error: could not compile|\s*\[ERROR\] Found \d+ error|Failed: +\S+#type",
            r"\s*Type Errors +\d+ failed|Type error: |\S+\(\d+,\d+\): error (?:CS|FS|BC)\d+"
            rf"|{_UNCOMPILED}",
        ),
        "passed": (
            r"Success: no issues found|0 errors, \d+ warnings?|Found 0 errors|\s*Finished .*target",
            r"\s*\[OK\] No errors|No errors!|\s*Type Errors +no errors",
        ),
    },
    "commit": {
        "failed": (
            r"nothing (?:added )?to commit|no changes added to commit|Aborting commit",
            r"Author identity unknown|husky - .* failed|fatal: not a git repository",
        ),
        "passed": (r"\[[^\]]+ [0-9a-f]{7,40}\] ",),
    },
    "push": {
        "failed": (
            r"\s*! \[(?:remote )?rejected\]|error: (?:failed to push|src refspec)",
            r"fatal: (?:Could not read from|unable to access|Authentication|The current branch|No configured)",
        ),
        "passed": (
            r"[\s+]*[0-9a-f]{7,}\.{2,3}[0-9a-f]{7,}\s+\S+ -> |\s*\* \[new (?:branch|tag)\]",
            r"Everything up-to-date",
        ),
    },
    "publish": {
        "failed": (r"npm (?:ERR!|error) |ERROR +HTTPError|error: failed to publish|denied: ",),
        "passed": (
            r"\+ \S+@\d|View at:|\s*Published |\S+ digest: sha256:|Successfully registered",
        ),
    },
    "deploy": {"failed": (r"Error: |Error from server|error: |.{0,4}(?i:deploy(?:ment)? failed)",)},
}

# Whatever a pattern of the kind matches holds one of these, in lower case.
CUES: dict[RunKind, tuple[str, ...]] = {
    "test": (
        "fail", "pass", "error", "test", "ok", "exceptions", "skipped", "deselected", "congrat",
        "lifecycle",
    ),
    "build": ("fail", "error", "uil", "compiled", "finished", "created", "***", ".go:"),
    "lint": ("fail", "error", " file", "issue", "finished", "passed", "eslint", "clippy", ".py:"),
    "typecheck": ("fail", "error", "finished", "success"),
}  # fmt: skip

_UNSTARTED = re.compile(
    r"not found|No module named |can't open file|Missing script|No rule to make target"
    r"|error: unrecognized arguments|: (?:No such file or directory|Permission denied)"
)
_BY_THE_SHELL = re.compile(
    r"not found$|ERROR: .*not found|(?:sh|line \d+): .*: (?:No such|Permission)"
)
# Task runners put these before each line: "[lint] ", "web:test: ", "apps/web test: ".
_PREFIX = re.compile(r"\[[\w:./@-]+\] +|[\w./@-]+:[a-z][\w:-]*: |[\w.@-]*/\S+ [a-z][\w:-]*: ")
_COLOUR = re.compile(r"\x1b\[[\d;]{0,20}[A-Za-z]")
_PASSED = re.compile(
    r"(\d{1,9}) (?:passed|passing|pass$|examples|tests?,|runs)"
    r"|(?:Passed:|succeeded:|pass|run:|run with|out of|OK \() *(\d{1,9})"
)
_RAN = re.compile(r"^Ran (\d{1,9}) tests?", re.M)


class Summary(Struct, frozen=True, gc=False):
    says: Says
    line: str
    counts: tuple[int, ...] = ()  # numbers of tests, as an agent might report them


def excerpt(output: str) -> str:
    """Return the start and the end of an output, where summaries are, as plain lines."""
    if len(output) > HEAD + TAIL:
        end = output.find("\n", HEAD, HEAD + _LINE)  # a cut between lines halves no secret
        start = output[:end] if end > 0 else shortened(output, HEAD)
        output = f"{start}\n{output[-TAIL:].partition(chr(10))[2]}"
    if "\x1b" in output:
        output = _COLOUR.sub("", output)
    return output.replace("\r", "\n") if "\r" in output else output


def summaries(kind: RunKind, output: str, own: RunnerSetting | None = None) -> list[Summary]:
    """Return the summaries in order. `output` must come from `excerpt`."""
    found: list[Summary] = []
    lines = _lines_with(CUES[kind], output) if kind in CUES and not own else output.split("\n")
    if not lines:
        return found
    built_in, ran = _compiled(kind).match, 0
    for line in filter(None, lines):
        line = shortened(line, _LINE).rstrip()
        if own and (says := _by_setting(own, line)):
            found.append(Summary(says, line.strip()))
            continue
        match = built_in(line)
        if not match and (prefix := _PREFIX.match(line)):
            match = built_in(line := line[prefix.end() :])
        if match:
            counts = [int(first or second) for first, second in _PASSED.findall(line)[:1]]
            if line.startswith("OK") and found and found[-1].line.startswith("Ran 0"):
                continue
            if ran:
                skipped = re.search(r"skipped=(\d{1,9})", line)
                counts += [ran, ran - int(skipped[1] if skipped else 0)]
            found.append(Summary(match.lastgroup, line.strip("= \t"), tuple(counts)))  # type: ignore[arg-type]
            ran = 0
        elif line.startswith("Ran ") and (total := _RAN.match(line)):
            ran = int(total[1])
    return found


def why_unstarted(output: str) -> str:
    """Return the line that says that a program could not be started, if there is one."""
    for line in ending(output, 1500).split("\n") if _UNSTARTED.search(output[-1500:]) else ():
        if found := _UNSTARTED.search(line):
            ambiguous = found[0].startswith(("not found", ": "))  # any program may say these
            if not ambiguous or _BY_THE_SHELL.search(line[:_LINE]):
                return line.strip()
    return ""


def _lines_with(cues: tuple[str, ...], output: str) -> list[str]:
    """Return the lines that hold a cue, in order. It is far faster than trying each line."""
    lower = output.replace("İ", "i").lower() + "\n"  # `lower` would make İ two characters
    ends = set()
    for cue in cues:
        end = 0
        while (at := lower.find(cue, end)) >= 0:
            ends.add(end := lower.find("\n", at))
    return [output[lower.rfind("\n", 0, end) + 1 : end] for end in sorted(ends)]


def _by_setting(own: RunnerSetting, line: str) -> Says | None:
    patterns: dict[Says, str] = {"failed": own.failed, "empty": own.empty, "passed": own.passed}
    return next(
        (says for says, pattern in patterns.items() if pattern and re.search(pattern, line)), None
    )


@cache
def _compiled(kind: RunKind) -> re.Pattern[str]:
    groups = (f"(?P<{says}>{'|'.join(patterns)})" for says, patterns in PATTERNS[kind].items())
    return re.compile("|".join(groups))
