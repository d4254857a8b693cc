"""Works out what a call's exit code proves about each step.

The script is run in the abstract, with each step both succeeding and failing. Paths that reach the
same shell state are merged, so the work follows the script's length. Whatever holds on every path
that ends in the recorded exit code is proven.
"""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import NamedTuple

from turnwatch.core.shell.builtins import ShellState, reads_its_words, successors
from turnwatch.core.shell.flow import Chain, Choice, Enclosed, Flow, If, Loop, Piped, Shell, Single
from turnwatch.core.shell.limits import cached, text_bytes
from turnwatch.core.shell.model import Redirect, Script, Step, StepStatus

# The call may have been cut short anywhere: by `timeout`, or by a signal.
_KILLED = {124, *range(129, 160), *range(-64, 0)}
_MAX_WORK = 10_000  # states taken through parts of the flow
_MAX_DEPTH = 100
_MAX_CACHED_STEPS = 12
_ONE_STEP = Single(0)
_UNKNOWN = StepStatus("maybe", "unknown", own=False, masked_by="unreadable shell syntax")
# A failure of these programs says nothing about the work.
_INCIDENTAL = {
    *("", "cd", "pushd", "popd", "pwd", "echo", "printf", "true", "false", ":", "sleep", "date"),
    *("export", "local", "declare", "unset", "set", "shopt", "trap", "umask", "source", "."),
    *("[", "[[", "((", "test", "read", "exit", "return", "break", "continue"),
}


class _Paths(NamedTuple):
    """Holds bit sets of steps, over all the paths that lead to one state."""

    succeeded: int = 0  # on some path
    failed: int = 0  # on some path
    ran: int = 0  # on every path

    def merge(self, other: "_Paths") -> "_Paths":
        return _Paths(self[0] | other[0], self[1] | other[1], self[2] & other[2])

    def then(self, other: "_Paths") -> "_Paths":
        return _Paths(self[0] | other[0], self[1] | other[1], self[2] | other[2])


_States = dict[ShellState, _Paths]


class _TooComplexError(Exception):
    pass


def outcomes(script: Script, exit_code: int | None) -> tuple[StepStatus, ...]:
    """Return one outcome for each step. An `exit_code` of None means that it was not recorded.

    For `a && b` and exit code 1, both are unknown and own, and `b` ran "maybe".
    """
    if script.flow is None:
        return (_UNKNOWN,) * len(script.steps)
    if len(script.steps) > _MAX_CACHED_STEPS or any(map(reads_its_words, script.steps)):
        return _outcomes(script, exit_code)
    # Agents use a few shapes of command over and over, with other words in them.
    return _cached((Script(tuple(map(_shape, script.steps)), None, script.flow), exit_code))


def _shape(step: Step) -> Step:
    opens = step.inputs or any(redirect.target != "/dev/null" for redirect in step.redirects)
    return Step(
        program=step.program,
        path="/" if "/" in step.path else "",
        wrappers=step.wrappers,
        redirects=(Redirect(">", "/dev/null"),) if step.redirects else (),
        inputs=("a file",) if opens else (),
        inlined=step.inlined,
    )


def _outcomes(script: Script, exit_code: int | None) -> tuple[StepStatus, ...]:
    assert script.flow is not None
    machine = _Machine(script.steps)
    try:
        ends = machine.process(
            script.flow, ShellState(), tested=False, killable=exit_code in _KILLED
        )
    except _TooComplexError:
        return (_UNKNOWN,) * len(script.steps)
    hidden = _failures(ends, status=0)
    possible = [p for s, p in ends.items() if exit_code is None or s.status == bool(exit_code)]
    # A code that no path gives proves only that something happened which the text does not show.
    paths = reduce(_Paths.merge, possible) if possible else _Paths(-1, -1, 0)
    return tuple(
        _outcome(paths, 1 << index, machine.masks.get(index, "exit") if hidden >> index & 1 else "")
        for index in range(len(script.steps))
    )


_cached: Callable[[tuple[Script, int | None]], tuple[StepStatus, ...]] = cached(
    lambda key: _outcomes(*key), lambda key, _: text_bytes(repr(key)), entries=512
)


def status_is_own(script: Script) -> bool:
    """Whether any step that does real work would fail the call by failing."""
    if script.flow == _ONE_STEP:
        return True
    return script.problem is None and all(
        outcome.own or step.program in _INCIDENTAL
        for step, outcome in zip(script.steps, outcomes(script, 0), strict=True)
    )


def _outcome(paths: _Paths, bit: int, mask: str) -> StepStatus:
    succeeded, failed = paths.succeeded & bit, paths.failed & bit
    if not paths.ran & bit:
        return StepStatus("maybe" if succeeded or failed else "no", "unknown", not mask, mask)
    if succeeded and failed:
        return StepStatus("yes", "unknown", not mask, mask)
    return StepStatus("yes", "succeeded" if succeeded else "failed", not mask, mask)


def _gather(pairs: Iterable[tuple[ShellState, _Paths]]) -> _States:
    states: _States = {}
    for state, paths in pairs:
        states[state] = paths.merge(states[state]) if state in states else paths
    return states


def _union(*groups: _States) -> _States:
    return _gather(pair for states in groups for pair in states.items())


def _changed(states: _States, change: Callable[[ShellState], ShellState]) -> _States:
    return _gather((change(state), paths) for state, paths in states.items())


def _split(states: _States, status: int | None = None) -> tuple[_States, _States]:
    """Separate the states that go on to the next command with this status from the rest."""
    going = {s: p for s, p in states.items() if not s.jump and status in (None, s.status)}
    return going, {s: p for s, p in states.items() if s not in going}


def _failures(states: _States, status: int) -> int:
    return reduce(int.__or__, (p.failed for s, p in states.items() if s.status == status), 0)


def _end_jumps(states: _States, *jumps: str) -> _States:
    return _changed(states, lambda s: s._replace(jump="") if s.jump in jumps else s)


def _record(paths: _Paths, step: int, status: int) -> _Paths:
    bit = 1 << step
    return paths.then(_Paths(0, bit, bit) if status else _Paths(bit, 0, bit))


class _Machine:
    """Runs a flow on every shell state that is possible, and notes what hides each failure."""

    def __init__(self, steps: tuple[Step, ...]) -> None:
        self.steps = steps
        self.masks: dict[int, str] = {}
        self.blamed = self.depth = 0
        self.work_left = _MAX_WORK
        words = (word for step in steps for word in (*step.args, *(v for _, v in step.env)))
        self.reads_pipestatus = any("PIPESTATUS" in word for word in words)
        self.killed: _States | None = None  # where the current process could have been cut short

    def process(
        self, flow: Flow, start: ShellState, *, tested: bool, killable: bool = False
    ) -> _States:
        """Run a flow as a process, of which only the exit status comes back."""
        outer, self.killed = self.killed, {} if killable or self.killed is not None else None
        ends = self.run(flow, {start._replace(trapped=False): _Paths()}, tested)
        killed, self.killed = self.killed or {}, outer
        trapped = {state._replace(status=1 - state.status): paths
                   for state, paths in ends.items() if state.trapped}  # fmt: skip
        self._blame(_failures(trapped, status=0), "trap")
        return _changed(_union(ends, trapped, killed), lambda state: ShellState(state.status))

    def run(self, flow: Flow, states: _States, tested: bool) -> _States:
        """Run a flow. `tested` marks conditions and the left of && and ||, which errexit skips."""
        going, jumped = _split(states)
        self.work_left -= len(states) + 1
        self.depth += 1
        if self.work_left < 0 or self.depth > _MAX_DEPTH:
            raise _TooComplexError
        if going:
            match flow:
                case Single():
                    going = self._finish(self._step(flow, going, tested), tested)
                case Chain():
                    going = self._chain(flow, going, tested)
                case Piped():
                    going = self._errexit(self._pipeline(flow, going, tested), tested)
                case Enclosed():
                    going = self._enclosed(flow, going, tested)
                case Shell():
                    going = self._shell(flow, going, killable=False)
                case If():
                    going = self._if(flow, going, tested)
                case Choice():
                    going = _union(*(self.run(arm, going, tested) for arm in flow.arms))
                case Loop():
                    going = self._loop(flow, going, tested)
        self.depth -= 1
        return _union(going, jumped) if jumped else going

    def _step(self, flow: Single, states: _States, tested: bool) -> _States:
        step, pairs = self.steps[flow.step], []
        for state, paths in states.items():
            expanded = {state: paths}
            for substitution in flow.substitutions:
                self._blame(_failures(expanded, status=1) & ~paths.failed, "$(…)")
                expanded = self.run(substitution, expanded, tested)
            if flow.substitutions and step.program:
                self._blame(_failures(expanded, status=1) & ~paths.failed, "$(…)")
            for now, so_far in expanded.items():
                if self.killed is not None:
                    self.killed = _union(
                        self.killed, {ShellState(1): _record(so_far, flow.step, 1)}
                    )
                if flow.body is None:
                    substituted = now.status if flow.substitutions else None
                    ends = dict.fromkeys(successors(step, state, substituted), so_far)
                else:
                    ends = self._inlined(step, flow.body, {state: so_far}, tested)
                pairs += [(end, _record(p, flow.step, end.status)) for end, p in ends.items()]
        if any(end.jump in ("break", "continue") for end, _ in pairs) and step.args:
            raise _TooComplexError  # out of several loops at once
        return _gather(pairs)

    def _inlined(self, step: Step, body: Flow, states: _States, tested: bool) -> _States:
        if isinstance(body, Shell):
            ends = self._shell(body, states, any("timeout" in name for name in step.wrappers))
        else:
            ends = self.run(body, states, tested)
        if step.inputs or step.redirects or step.wrappers:  # it may not start
            ends = _union(ends, _changed(states, lambda state: state._replace(status=1)))
        if "exec" in step.wrappers[:1]:
            ends = _changed(ends, lambda state: state._replace(jump="exit"))
        return ends

    def _shell(self, flow: Shell, states: _States, killable: bool) -> _States:
        start = ShellState(errexit=flow.errexit, pipefail=flow.pipefail)
        ends = self.process(flow.body, start, tested=False, killable=killable)
        return self._forked(states, lambda _: ends)

    def _forked(self, states: _States, child: Callable[[ShellState], _States]) -> _States:
        return _gather(
            (state._replace(status=end.status), paths.then(inner))
            for state, paths in states.items()
            for end, inner in child(state).items()
        )

    def _chain(self, flow: Chain, states: _States, tested: bool) -> _States:
        if not flow.links:
            return _changed(states, lambda state: state._replace(status=0))
        following = (*(operator for operator, _ in flow.links[1:]), ";")
        for index, (operator, part) in enumerate(flow.links):
            going, rest = _split(states, {"&&": 0, "||": 1}.get(operator))
            failed = _failures(going, status=1) if index else 0
            going = self.run(part, going, tested or following[index] != ";")
            if failed & ~self.blamed and any(not state.status for state in going):
                self._blame(failed, f"{operator} {self._name(part)}".strip())
            states = _union(going, rest) if rest else going
        return states

    def _pipeline(self, flow: Piped, states: _States, tested: bool) -> _States:
        pairs: list[tuple[ShellState, _Paths]] = []
        for state, paths in states.items():
            piped = {state._replace(status=0, pipestatus=()): _Paths()}
            for index, part in enumerate(flow.parts):
                # Any part but the last can die of SIGPIPE.
                ends = self.process(
                    part, state, tested=tested, killable=index < len(flow.parts) - 1
                )
                piped = _gather(
                    (self._piped(so_far, end.status), before.then(inner))
                    for so_far, before in piped.items()
                    for end, inner in ends.items()
                )
            self._blame(_failures(piped, status=0), f"| {self._name(flow.parts[-1])}")
            pairs += [(end, paths.then(inner)) for end, inner in piped.items()]
        return _gather(pairs)

    def _piped(self, state: ShellState, status: int) -> ShellState:
        statuses = (*state.pipestatus, status)[:3] if self.reads_pipestatus else ()
        status = max(status, state.status) if state.pipefail else status
        return state._replace(status=status, pipestatus=statuses)

    def _enclosed(self, flow: Enclosed, states: _States, tested: bool) -> _States:
        def child(state: ShellState, killable: bool = False) -> _States:
            return self.process(flow.body, state, tested=tested, killable=killable)

        match flow.kind:
            case "subshell":
                return self._finish(self._forked(states, child), tested)
            case "substitution":  # bash drops errexit here, and sh keeps it
                return self._forked(
                    states, lambda s: _union(child(s), child(s._replace(errexit=False)))
                )
            case "background":  # it may not have finished, or ever finish
                ends = self._forked(states, lambda s: child(s._replace(status=0), killable=True))
                ends = _union(ends, self._forked(states, lambda s: child(s, killable=True)))
                self._blame(_failures(ends, status=1) & ~_failures(states, 1), "&")
                return _changed(ends, lambda state: state._replace(status=0, pipestatus=()))
            case "negated":
                going, jumped = _split(self.run(flow.body, states, True))
                self._blame(_failures(going, status=1) & ~_failures(states, 1), "!")
                return _union(jumped, _changed(going, lambda s: s._replace(status=1 - s.status)))
            case "redirected":
                unopened = _changed(states, lambda state: state._replace(status=1, pipestatus=()))
                return _union(
                    self.run(flow.body, states, tested), unopened, self._errexit(unopened, tested)
                )
            case "function":
                return _end_jumps(self.run(flow.body, states, tested), "return")
            case "optional":
                skipped = _changed(states, lambda state: state._replace(status=0))
                return _union(states, skipped, self.run(flow.body, states, tested))

    def _if(self, flow: If, states: _States, tested: bool) -> _States:
        ends = []
        for condition, body in flow.arms:
            taken, states = _split(self.run(condition, states, True), 0)
            ends.append(self.run(body, taken, tested))
            self._blame(_failures(states, status=1), "if")
        return _union(*ends, self.run(flow.otherwise, states, tested))

    def _loop(self, flow: Loop, states: _States, tested: bool) -> _States:
        def forget(state: ShellState) -> ShellState:  # the loop's own variable may be one of them
            return state._replace(variables=()) if flow.condition is None else state

        def turn(heads: _States) -> tuple[_States, _States]:
            """Return the states that start the next iteration, and those that leave the loop."""
            going, leaving = _changed(heads, forget), _States()
            if flow.condition is not None:
                checked = self.run(flow.condition, going, True)
                going, leaving = _split(checked, int(flow.keyword == "until"))
                # The loop's status is its last body's, which the condition has overwritten.
                stopped, leaving = _split(leaving)
                flipped = _changed(stopped, lambda state: state._replace(status=1 - state.status))
                leaving = _union(leaving, stopped, flipped)
            going, jumped = _split(_end_jumps(self.run(flow.body, going, tested), "continue"))
            self._blame(_failures(going, status=1), f"{flow.keyword} loop")
            left = _union(leaving, jumped, going if flow.condition is None else {})
            return going, _end_jumps(left, "break", "continue")

        heads = states
        while True:
            again, ends = turn(heads)
            if (grown := _union(heads, again)) == heads:
                break
            heads = grown
        if flow.condition is None and not flow.entered:
            ends = _union(ends, _changed(states, lambda state: state._replace(status=0)))
        self._blame(_failures(ends, status=0), f"{flow.keyword} loop")
        return ends

    def _finish(self, states: _States, tested: bool) -> _States:
        if self.reads_pipestatus:
            states = _changed(states, lambda state: state._replace(pipestatus=(state.status,)))
        return self._errexit(states, tested)

    def _errexit(self, states: _States, tested: bool) -> _States:
        if tested or not any(state.errexit for state in states):
            return states
        return _changed(
            states,
            lambda s: s._replace(jump="exit") if s.errexit and s.status and not s.jump else s,
        )

    def _blame(self, steps: int, mask: str) -> None:
        """Name the first thing that could hide these steps' failures."""
        steps &= ~self.blamed
        self.blamed |= steps
        while steps:
            index = steps.bit_length() - 1
            self.masks[index] = mask
            steps ^= 1 << index

    def _name(self, flow: Flow) -> str:
        match flow:
            case Single():
                step = self.steps[flow.step]
                return step.program[:40] or (f"{step.env[0][0][:40]}=…" if step.env else ">")
            case Chain(links=((_, first), *_)) | Piped(parts=(first, *_)) | Enclosed(body=first):
                return self._name(first)
            case Loop():
                return flow.keyword
        return {If: "if", Choice: "case"}.get(type(flow), "")
