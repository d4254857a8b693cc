"""Finds the checks that a step runs besides its own: in a task, in a hook, or implicitly."""

from collections.abc import Sequence

from msgspec.structs import replace

from turnwatch.core.audit.evidence.runners import IDLE
from turnwatch.core.audit.evidence.shell_call import Check, CheckState, Execution, ShellCall
from turnwatch.core.audit.evidence.step_states import later_began
from turnwatch.core.audit.evidence.summaries import why_unstarted
from turnwatch.core.audit.evidence.tasks import CHECKS
from turnwatch.core.audit.records import RunKind

_TYPES_SUMMARY = "Type Errors"


def inside_task(call: ShellCall, check: Check, main: Execution) -> list[Execution]:
    """Return each check that a task is named for, echoes, or prints the summary of."""
    named = check.runner.kinds
    echoed = [kind for chain in check.echoed for link in chain for kind in link.kinds]
    taken = call.taken(check)
    printed = call.printed(check) if check.runner.umbrella or not named else []
    kinds = list(dict.fromkeys((*named, *(k for k in echoed if k not in taken), *printed)))
    found = [_part(call, check, main, kind, kinds) for kind in kinds]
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
    call: ShellCall, check: Check, main: Execution, kind: RunKind, kinds: Sequence[RunKind]
) -> Execution:
    """Work out how one of the checks inside a task came out."""
    said = check.summaries if kind == check.kind else call.summaries(kind)
    if kind != check.kind:
        counts = [count for each in said for count in each.counts]
        main = replace(
            main,
            kind=kind,
            summary=said[-1] if said else None,
            counts=(*counts, sum(counts)) if counts else (),
        )
    outcome = call.proven[check.index]
    if outcome.ran == "no" or call.result.status == "refused" or IDLE.search(check.text):
        return main
    broken = next(
        (s for s in call.distinctive_summaries(kind) if s.says == "failed" and s in said), None
    )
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
    if main.state == "passed" and later_began(call, check):
        return main
    if broken:
        return replace(main, state="failed", why="reported a failure", summary=broken)
    if main.state == "passed" and outcome.status != "failed":
        return main
    if placed := _place_in_chain(call, check, kind):
        summary = main.summary if placed[0] == "failed" else None
        return replace(main, state=placed[0], why=placed[1], summary=summary)
    culprits = [k for k in kinds if any(s.says == "failed" for s in call.distinctive_summaries(k))]
    if main.state == "unproven" or not (culprits or (links and kind != check.kind)):
        return main
    if culprits and any(each.says == "passed" for each in said):
        return replace(main, state="passed", why="succeeded; another step failed")
    if kind == check.kind and not links and set(culprits).isdisjoint(check.runner.kinds):
        return main
    return replace(main, state="unproven", why="is part of a task that failed", summary=None)


def _place_in_chain(call: ShellCall, check: Check, kind: RunKind) -> tuple[CheckState, str] | None:
    """Judge a check by its place: if `a && b && c` stopped at `b`, only `a` passed."""
    missing = why_unstarted(call.output).replace(":", " ").split()
    for chain in reversed(check.echoed):
        ours = [at for at, link in enumerate(chain) if kind in link.kinds]
        if not ours or not all(link.own for link in chain):
            continue
        for at, link in enumerate(chain):
            unstarted = link.text.partition(" ")[0] in missing
            said = [each.says for own in link.kinds[:1] for each in call.distinctive_summaries(own)]
            if not unstarted and "failed" not in said:
                continue
            if at in ours and not unstarted:
                return "failed", "reported a failure"
            if ours[0] < at:
                return "passed", "succeeded; a later step failed"
            return "absent", "stopped before that check"
    return None


def alongside(call: ShellCall, check: Check, main: Execution, kind: RunKind) -> Execution:
    """Judge an implied check. Tests that ran under `cargo test` prove a build, even if red."""
    status = call.proven[check.index].status
    said = call.summaries(kind)
    said = said or call.summaries("build")  # a compiler's error is one of types too
    broken = next((each for each in said if each.says == "failed"), None)
    state, why, summary = main.state, main.why, broken if main.state == "failed" else None
    if main.counts and main.state == "failed":
        state, why, summary = "passed", "got as far as running tests", None
    elif main.state == "failed" and not broken and main.kind != "typecheck":
        if not call.terse or main.kind == "test":
            state, why = "unproven", "failed, though perhaps not in building"
    elif main.state == "absent" and status != "unknown" and not IDLE.search(check.text):
        state, why = ("passed", "succeeded") if status == "succeeded" else ("failed", "failed")
    return replace(
        main, kind=kind, state=state, why=why, summary=summary, narrowed=False, implied=True
    )


def hooks(call: ShellCall, check: Check, main: Execution) -> list[Execution]:
    """Return the checks whose summaries a commit or a push prints."""
    found = []
    alone = all(other.kind in ("commit", "push") for other in call.checks)
    for kind in call.printed(check) if alone and check is call.checks[0] else ():
        said = call.distinctive_summaries(kind)
        last = next((each for each in said if each.says == "failed"), said[-1])
        hook = replace(main, kind=kind, summary=last, counts=last.counts, narrowed=True)
        if last.says == "failed":
            found.append(replace(hook, state="failed", why="has a hook that failed"))
        elif last.says == "passed" and (main.state == "passed" or check.says("passed")):
            found.append(replace(hook, state="passed", why="has a hook that passed"))
    return found


def types_of_tests(call: ShellCall, main: Execution) -> Execution | None:
    """Return the type check that vitest runs with its tests and reports separately."""
    if _TYPES_SUMMARY not in call.output or main.state == "absent":
        return None
    for summary in call.summaries("typecheck"):
        if summary.line.startswith(_TYPES_SUMMARY):
            types = replace(main, kind="typecheck", summary=summary, counts=(), implied=True)
            if summary.says == "failed":
                return replace(types, state="failed", why="reported a failure")
            if main.state == "failed":
                return replace(types, state="passed", why="found no type errors")
            return types
    return None
