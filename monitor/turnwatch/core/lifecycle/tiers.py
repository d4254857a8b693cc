"""Turns the rules that hold into decisions. A tier acts once an episode for each cause."""

from msgspec.structs import replace

from turnwatch.core.findings import Cause, Trigger, Triggered
from turnwatch.core.lifecycle.effects import Effect, Move
from turnwatch.core.lifecycle.episodes import stop_record
from turnwatch.core.lifecycle.state import Act, State
from turnwatch.core.lifecycle.stopping import why_immune
from turnwatch.core.policy.rules import WANDERING
from turnwatch.core.records import Action, Decision
from turnwatch.core.text import digest

_ACTS: dict[int, Act] = {1: "flag", 2: "escalate", 3: "condemn"}


def decide(state: State, found: Triggered, now: float) -> Move:
    worst = found.triggers[-1]
    held = why_immune(state) if worst.tier == 3 else None
    if worst.tier == 3 and not held and state.budget.calibration in ("", state.terms.guarantee):
        state = state.with_budget(crossed=True)
    extended = found.cause == "wandering" and state.run.turns <= state.episode.quiet_until
    if found.history or extended or state.phase in ("stopped", "spared"):
        return state, []
    effects: list[Effect] = []
    for trigger in found.triggers:
        if held and trigger.tier > 1:
            state, more = _hold(state, found, held, now)
        else:
            state, more = _act(state, found, trigger, now)
        effects += more
    return state, effects


def check_silence(state: State, since: float, now: float) -> Move:
    run, limit = state.run, state.terms.tier2.silence_seconds
    if not limit or state.activity.heard_at is None or not state.unfinished:
        return state, []
    # Without a call, the last turn may be a final reply that its format does not mark.
    if not run.calling or run.interactive or run.subagent:
        return state, []
    if now - max(state.activity.heard_at, since) < limit:
        return state, []
    doing = "waiting for a person" if run.waiting else "silent mid-task"
    trigger = Trigger(2, "silence", f"it has been {doing} for {limit:g} seconds")
    return decide(state, Triggered(run, "silence", (trigger,), ()), now)


def _hold(state: State, found: Triggered, held: str, now: float) -> Move:
    """Escalates a run that is past Tier 3 but is not to be stopped, and says why."""
    if state.phase == "condemned" or ("withhold", found.cause) in state.episode.acted:
        return state, []
    state = state.with_episode(acted=(*state.episode.acted, ("withhold", found.cause)))
    if ("escalate", found.cause) not in state.episode.acted:
        return _act(state, found, replace(found.triggers[-1], tier=2), now, held)
    return state, [] if state.budget.exempt else [stop_record(state, "withheld", reason=held)]


def _act(
    state: State, found: Triggered, trigger: Trigger, now: float, held: str | None = None
) -> Move:
    act, run, terms = (_ACTS[trigger.tier], found.cause), state.run, state.terms
    if act in state.episode.acted or (trigger.tier == 3 and state.phase == "condemned"):
        return state, []
    action, held = _action(state, trigger.tier, found.cause, held)
    state = state.with_episode(acted=(*state.episode.acted, act))
    if trigger.tier == 3:
        state = state.after("condemn").with_stop(reason=trigger.reason)
    elif trigger.tier == 2:
        state = state.after("escalate")
    if action == "stop":
        handed_on = state.stop.loop_deadline if state.episode.number == 1 else None
        deadline = handed_on or now + terms.tier3.grace_seconds
        state = state.with_stop(deadline=deadline, loop_deadline=deadline)
    if action == "escalate" and found.cause == "wandering" and terms.tier2.nudge:
        advice = WANDERING if WANDERING in found.evidence else next(iter(found.evidence), None)
        state = state.with_hook(advice=advice or trigger.reason)
    # Finishing undoes neither a false claim nor a breach, so it does not end their alerts.
    if action not in ("flag", "exempt") and found.cause not in ("claim", "scope"):
        state = state.with_episode(alert_open=True)
    # The key is spelled as in the first release, so that no stored decision is made again.
    key = digest("decision", run.id, state.episode.number, trigger.tier, False, trigger.rule)
    decision = Decision(
        key=digest(terms.owner, key),
        same_as=digest(found.same_as or key, trigger.tier, action),
        run=run.id,
        path=run.path,
        tier=trigger.tier,
        turn=run.turns,
        rule=trigger.rule,
        reason=trigger.reason,
        action=action,
        held=held,
        evidence=found.evidence,
        episode=state.episode.number,
        score=trigger.score,
        threshold=trigger.threshold,
        policy=run.policy,
    )
    return state, [decision]


def _action(state: State, tier: int, cause: Cause, held: str | None) -> tuple[Action, str | None]:
    if tier == 1:
        return "flag", None
    if state.budget.exempt and cause == "wandering":
        return "exempt", "the run was chosen at random to be only observed"
    if tier == 2:
        return "escalate", held
    unarmed = state.terms.unarmed
    return ("dry-run" if unarmed else "stop"), unarmed
