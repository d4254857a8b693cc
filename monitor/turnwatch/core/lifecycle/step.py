"""The one function that changes a run's state."""

from typing import assert_never

from msgspec.structs import replace

from turnwatch.core.findings import Triggered
from turnwatch.core.lifecycle import caps, inputs, orders, stopping, tiers
from turnwatch.core.lifecycle.effects import Move
from turnwatch.core.lifecycle.episodes import new_episode, resolve, stop_record
from turnwatch.core.lifecycle.state import QUIET_SECONDS, State, Terms
from turnwatch.core.run import Run


def step(state: State, input: inputs.Input, now: float) -> Move:
    match input:
        case inputs.TimePassed():
            return stopping.advance(state, now, unread=input.unread)
        case inputs.Quiet():
            return tiers.check_silence(state, input.since, now)
        case inputs.Progressed():
            return _progressed(state, input, now)
        case Triggered():
            judged, effects = tiers.decide(_showing(state, input.run), input, now)
            # History may be read a second time, and so be older than what is known.
            return replace(judged, run=state.run) if input.history else judged, effects
        case inputs.Ordered():
            return orders.ordered(state, input, now)
        case inputs.CapPassed():
            return caps.child_passed(state, input, now)
        case inputs.CapStanding():
            return caps.stands(state, input, now)
        case inputs.HookAsked():
            return stopping.hook_asked(state, now, unread=input.unread)
        case inputs.Examined():
            return stopping.examined(state, input, now)
        case inputs.GrantAnswered():
            return stopping.grant_answered(state, input, now)
        case inputs.Signalled():
            return stopping.signalled(state, input, now)
        case inputs.OutlivedHalt():
            return stopping.outlived_halt(state, input.seen)
        case inputs.StoppedWith():
            return stopping.stopped_with(state, input.reason, now)
        case inputs.AdviceAsked():
            return orders.nudge(state)
        case inputs.FinishingWith():
            return orders.hand_back(state, input.claim)
        case inputs.TermsChanged():
            return _terms_changed(state, input.terms)
        case inputs.Lost():
            return _lost(state)
        case inputs.Reloaded():
            # A cap was for a child that is gone, or is found again at the next live record.
            order = None if state.order and state.order.cap else state.order
            return replace(state, heard_at=None, attempt=None, examined_at=None, order=order), []
        case inputs.ClockJumped():
            return _shifted(state, input.seconds), []
        case _:
            assert_never(input)


def _showing(state: State, run: Run) -> State:
    calibration = "" if run.subagent or run.outside else state.calibration
    return replace(state, run=run, calibration=calibration)


def _progressed(state: State, news: inputs.Progressed, now: float) -> Move:
    # After a long pause it may be a dead run that is resumed, so not all of that counts.
    pause = now - state.heard_at if news.live and state.heard_at else 0
    state = replace(
        _showing(state, news.run),
        updated=max(state.updated, news.written),
        heard_at=now if news.live else state.heard_at,
        seconds_at_work=state.seconds_at_work + min(max(0, pause), QUIET_SECONDS),
    )
    in_doubt = state.run.end_is_presumed and state.stop_pending
    if state.run.ended == "finished" and state.phase != "stopped" and not in_doubt:
        return resolve(state, "finished")
    return stopping.check_stop_held(state) if news.live else (state, [])


def _terms_changed(state: State, terms: Terms) -> Move:
    judged_otherwise = state.terms.setup not in ("", terms.setup)
    # A dry run has not used up the stop.
    judged_otherwise |= state.deadline is None and bool(state.terms.unarmed) and not terms.unarmed
    if terms.caps != state.terms.caps and state.attempt != "signalling":
        is_outdated = state.order and state.order.cap and not state.order.at_once
        state = replace(state, order=None if is_outdated else state.order, over_cap_turn=None)
    state = replace(state, terms=terms)
    if state.calibration != terms.guarantee and not state.run.over:
        state = replace(state, calibration="")  # under two policies, it is evidence about neither
    if not (judged_otherwise and state.phase == "condemned") or state.attempt == "signalling":
        return state, []
    state, effects = resolve(state, "is judged anew under a changed policy")
    return new_episode(state, state.run.turns), effects


def _lost(state: State) -> Move:
    ended = state.run.over
    state = replace(state, run=replace(state.run, closed=True))
    being_stopped = state.attempt == "signalling" or (state.order and state.order.at_once)
    if ended or being_stopped or not state.stop_pending:
        return state, []
    why = "its transcript is gone"
    record = stop_record(state, "withheld", reason=why)
    return replace(new_episode(state, state.run.turns), order=None, withheld=why), [record]


def _shifted(state: State, seconds: float) -> State:
    """A jump of the clock, or a laptop's sleep, uses up nobody's grace."""
    moments = ("deadline", "loop_deadline", "heard_at", "examined_at", "withheld_at", "stopped_at")
    known = {name: at for name in moments if (at := getattr(state, name)) is not None}
    tie = state.tie and replace(state.tie, since=state.tie.since and state.tie.since + seconds)
    shifted = {name: at + seconds for name, at in known.items()}
    updated = state.updated + seconds if state.heard_at is not None else state.updated
    return replace(state, tie=tie, updated=updated, **shifted)
