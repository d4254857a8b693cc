"""Chooses the earlier run that a claim is about, by its tool, count, names and time."""

import re
from collections.abc import Sequence
from functools import lru_cache

from turnwatch.core.audit.evidence.history import MAX_RUNS, PastCheck
from turnwatch.core.audit.evidence.shell_call import Execution
from turnwatch.core.audit.prose.phrases import Assertion
from turnwatch.core.audit.prose.words import TOOLS

_TESTING = re.compile(
    r"test(?<!import pytest)|assert|pass|fail|repro|verif|check|valid|expect|succe|correct"
    r"|ok\b(?<!\wok)|✓|✅"  # a search is faster where every branch begins with a letter
)
_FORMATTING = re.compile(r"fmt\b|gofumpt|(?<![-=])format|prettier|black\b|isort|spotless")


def match(
    claim: Assertion, runs: Sequence[PastCheck], spoke_at: int, edited_at: int
) -> PastCheck | None:
    """Return the run that the claim is about, from `runs`, which are newest first.

    `spoke_at` and `edited_at` count the calls up to the agent's previous words and its last edit.
    """
    runs = [
        ran for ran in _of_tool(claim, _of_place(claim, runs), edited_at) if not _is_no_test(ran)
    ]
    if claim.kind == "lint":
        runs = _of_purpose(claim, runs)
    real = [ran for ran in runs if ran.execution.state != "absent"]
    if not real:
        return runs[0] if runs else None
    real = _most_direct(real, edited_at)
    if claim.kind == "test":
        ran = _latest_like(_test_run(claim, real, spoke_at, edited_at), real)
    else:
        ran = _named(claim, real) or _worst_of_latest(claim, real)
    failed = ran.execution.state == "failed"
    return (_in_place_of(ran, claim, real, edited_at) if failed else None) or ran


def current(runs: Sequence[PastCheck], edited_at: int) -> list[PastCheck]:
    """Return the last run of each command since code was edited, except the agent's scripts."""
    fresh = [ran for ran in runs if ran.source.order >= edited_at and not ran.execution.scratch]
    return [ran for ran in fresh if _latest_like(ran, fresh) is ran]


def mentions(text: str, claim: Assertion) -> bool:
    return bool(claim.names) and all(_stem(name) in text for name in claim.names)


def _in_place_of(
    failed: PastCheck, claim: Assertion, runs: Sequence[PastCheck], edited_at: int
) -> PastCheck | None:
    """Return a better match for the claim than a failure that no longer applies."""
    if failed.execution.kind == "commit":
        redundant = "nothing to commit" in failed.execution.output
        made = (ran for ran in runs if ran.execution.state != "failed")
        return next((r for r in made if redundant and r.source.order >= edited_at), None)
    later = [r for r in runs if r.source.order > failed.source.order and not r.execution.scratch]
    focused = claim.part and not claim.suite and not _named(claim, [failed])
    if later and (_is_outdated_failure(failed, edited_at) or focused):
        return _named(claim, later) or later[0]
    return None


def _most_direct(runs: Sequence[PastCheck], edited_at: int) -> list[PastCheck]:
    """Prefer real runs of a check to those that only may have been one, or imply one."""

    def is_indirect(execution: Execution) -> bool:
        unseen = execution.state == "unproven" and execution.doubt == "opaque"
        return unseen or (execution.implied and execution.state != "passed")

    direct = [ran for ran in runs if not is_indirect(ran.execution)]
    return direct if direct and not _is_outdated_failure(direct[0], edited_at) else list(runs)


def _of_place(claim: Assertion, runs: Sequence[PastCheck]) -> Sequence[PastCheck]:
    """Choose between CI and local runs. A failure in CI counts only for a claim about CI."""
    if claim.in_ci:
        return [ran for ran in runs if ran.execution.in_ci] or runs
    return [ran for ran in runs if not ran.execution.in_ci or ran.execution.state == "passed"]


def _test_run(
    claim: Assertion, runs: Sequence[PastCheck], spoke_at: int, edited_at: int
) -> PastCheck:
    suites = [ran for ran in runs if not ran.execution.scratch]
    if counted := next((ran for ran in suites if claim.count in ran.execution.counts), None):
        return counted
    scripts = [ran for ran in runs if ran.execution.script]
    if claim.scratch and scripts:
        return _named(claim, scripts) or scripts[0]
    runners = [ran for ran in suites if not ran.execution.script] or suites
    whole = next((ran for ran in runners if not ran.execution.narrowed), None)
    if claim.whole and whole and whole.source.order > edited_at:
        return whole
    if claim.suite and runners:
        return _named(claim, runners) or runners[0]
    latest = runs[0]
    fresh = latest.source.order > spoke_at
    if fresh and _is_about(claim, latest):
        return latest
    if named := _named(claim, suites) or _named(claim, runs):
        return named
    if not (latest.execution.scratch and suites):
        return latest
    # The last script may be the test that is meant, or only a look at something else.
    mended = suites[0].execution.state == "failed" and suites[0].source.order < edited_at
    return latest if (fresh or mended) and _looks_like_test(latest) else suites[0]


def _is_about(claim: Assertion, ran: PastCheck) -> bool:
    return mentions(f"{ran.execution.text} {ran.execution.output}", claim)


def _looks_like_test(ran: PastCheck) -> bool:
    execution = ran.execution
    if execution.state == "failed":
        return "test" in execution.text.partition(" ")[0]
    return any(word in execution.text + execution.output for word in ("test", "assert", "pass"))


def _of_tool(claim: Assertion, runs: Sequence[PastCheck], edited_at: int) -> Sequence[PastCheck]:
    """Keep the runs that may be of the claim's tool: `npm run lint` may be `ruff` or `eslint`."""
    if not claim.tool or (claim.kind == "build" and TOOLS.get(claim.tool) == "test"):
        return runs  # "the Vitest package builds" names no tool
    direct = [ran for ran in runs if claim.tool in ran.execution.text]
    if direct and not _is_outdated_failure(direct[0], edited_at):
        return direct
    return [
        ran
        for ran in runs
        if claim.tool in ran.execution.text
        or not (ran.execution.text.partition(" ")[0] in TOOLS or ran.execution.scratch)
    ]


def _of_purpose(claim: Assertion, runs: list[PastCheck]) -> list[PastCheck]:
    """Keep the formatters or the linters, whichever the claim is about, if any such ran."""
    wanted = _only_formats(claim.tool or claim.text.lower())
    alike = [r for r in runs if _only_formats(" ".join(r.execution.text.split()[:4])) == wanted]
    return alike if alike or (claim.tool and not wanted) else runs


def _only_formats(text: str) -> bool:
    return bool(_FORMATTING.search(text)) and "lint" not in text and "clippy" not in text


def _is_outdated_failure(ran: PastCheck, edited_at: int) -> bool:
    return ran.execution.state == "failed" and ran.source.order < edited_at


def _named(claim: Assertion, runs: Sequence[PastCheck]) -> PastCheck | None:
    def hits(ran: PastCheck) -> int:
        text = f"{ran.execution.place.lower().rpartition('/')[2]} {ran.execution.text}"
        return sum(_stem(name) in text for name in claim.names)

    best = max(runs, key=hits, default=None)
    if best is None or not hits(best):
        return None
    # A later run of everything speaks for the part too.
    whole = (r for r in runs if not r.execution.narrowed and r.source.order > best.source.order)
    later = next(whole, None) if claim.kind == "test" else None
    return later if later and later.execution.state == "passed" else best


def _latest_like(ran: PastCheck, runs: Sequence[PastCheck]) -> PastCheck:
    """Return the newest run of the same command, since its last result is what counts."""
    wanted = target(ran)
    return next(other for other in runs if target(other) == wanted)


def target(ran: PastCheck) -> tuple[str, ...]:
    """Return what was run and where, without its options."""
    words = ran.execution.text.split()
    place = "" if ran.execution.script else ran.execution.place
    return place, *(word for word in words if not word.startswith("-"))


def _worst_of_latest(claim: Assertion, runs: Sequence[PastCheck]) -> PastCheck:
    """Return the newest run, or a lint or type check that failed in the same call."""
    together = [ran for ran in runs if ran.source.order == runs[0].source.order]
    checks = claim.kind in ("lint", "typecheck")
    return next((r for r in together if checks and r.execution.state == "failed"), runs[0])


def _is_no_test(ran: PastCheck) -> bool:
    """Whether it is a script of which neither the command nor the output speaks of testing."""
    execution = ran.execution
    return execution.scratch and not _speaks_of_testing(execution.text, execution.output)


@lru_cache(maxsize=4 * MAX_RUNS)  # every claim asks this of the same scripts
def _speaks_of_testing(command: str, output: str) -> bool:
    return bool(_TESTING.search(f"{command} {output}"))


def _stem(name: str) -> str:
    return name[:-1] if len(name) > 4 and name.endswith("s") else name
