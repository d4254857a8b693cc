"""The moves that several parts of the lifecycle share."""

from typing import Any

from msgspec.structs import replace

from turnwatch.core.lifecycle.effects import Move, Resolve
from turnwatch.core.lifecycle.state import Phase, State, Terms
from turnwatch.core.records import Stop, StopResult
from turnwatch.core.run import Run
from turnwatch.core.text import digest

DATING_SLACK = 1.0  # seconds by which a record's time may be ahead of its file's


def has_diverged(fork: Run, dated: float | None, original: State) -> bool:
    """Whether it has what no copy of the original could. `dated` is its latest record's time."""
    run = original.run
    keeps_dates = fork.started is not None and fork.started == run.started
    return (
        fork.turns > run.turns
        or fork.contradicted_claims > run.contradicted_claims
        or fork.breaches > run.breaches
        or (keeps_dates and (dated or 0) > original.updated + DATING_SLACK)
    )


def first_state(run: Run, terms: Terms, *, exempt: bool, original: State | None) -> State:
    """`original` is what it is a fork or a mirror of."""
    state = State(run=run, terms=terms, exempt=exempt, calibration=terms.guarantee)
    if original and run.turns >= original.run.turns:  # it repeats the run, but not its alerts
        alerted = tuple(act for act in original.acted if act[0] in ("flag", "escalate"))
        escalated = any(act == "escalate" for act, _ in alerted)
        state = replace(state, acted=alerted, phase="escalated" if escalated else "watching")
    if original and run.session == original.run.session:  # the same agent, so as safe from us
        phase = "spared" if original.phase == "spared" else state.phase
        state = replace(
            state, phase=phase, exempt=original.exempt, quiet_until=original.quiet_until
        )
    return state


def continuing(state: State, before: State) -> State:
    """A loop that goes on in the next run gets no second round of alerts, and no second grace."""
    if before.phase == "stopped":  # whoever resumes it has had their say
        return state
    acted = tuple(act for act in before.acted if act[1] == "wandering")
    if before.loop_deadline is not None:
        acted = (("flag", "wandering"), ("escalate", "wandering"))
    phase: Phase = "escalated" if ("escalate", "wandering") in acted else "watching"
    if before.phase == "spared" or ("condemn", "wandering") in acted:
        phase = before.phase
    extension = max(0, before.quiet_until - before.run.turns)
    state = replace(state, acted=acted, phase=phase, exempt=before.exempt, quiet_until=extension)
    return replace(state, loop_deadline=before.loop_deadline)


def new_episode(state: State, quiet_until: int) -> State:
    """The policy starts over. An order is not the policy's, so it stands."""
    return replace(
        state,
        phase="watching",
        episode=state.episode + 1,
        acted=(),
        quiet_until=quiet_until,
        advice=None,
        deadline=None,
        granted=False,
        withheld=None,
        withheld_at=None,
    )


def resolve(state: State, how: str) -> Move:
    if not state.alert_open:
        return state, []
    id = digest("resolved", state.run.id, state.episode, state.run.turns, how)
    return replace(state, alert_open=False), [Resolve(id, how)]


def stop_record(state: State, result: StopResult, **details: Any) -> Stop:
    """A result is chained once for each reason in an episode."""
    run, owner = state.run, state.terms.owner
    what: tuple[object, ...] = (run.id, state.episode, result, details.get("reason"))
    if state.phase == "stopped":  # signals after a halt are a second result
        what += (details.get("method"),)
    key, same_as = digest("stop", owner, *what), digest("stop", *what)
    if state.order and state.order.cap and not state.order.at_once:  # it is ordered again and again
        key = digest(key, state.order.by)
    elif state.order:
        key, same_as = digest(key, state.order.by, state.order.given_at), ""
    path = run.path or None
    return Stop(
        key=key, same_as=same_as, run=run.id, path=path, turn=run.turns, result=result, **details
    )
