"""What an agent with a hook is told."""

from msgspec.structs import replace

from monitor.core.audit.records import Claim
from monitor.core.lifecycle.effects import Move
from monitor.core.lifecycle.state import State
from monitor.core.policy.rules import WANDERING
from monitor.core.records import Handback, Nudge
from monitor.core.text import digest


def nudge(state: State) -> Move:
    run = state.run
    if not state.advice or not state.unfinished:
        return state, []
    text = (
        f"turnwatch: you seem to be going in circles: {state.advice}. Doing it again will not "
        "help. If the task is done, finish now; if not, say what blocks you and try another way."
    )
    if state.advice == WANDERING:
        text = (
            "turnwatch: you have made your change and called the work done, but keep checking it "
            "with the same results. Finish now, and give your final report."
        )
    key = digest("nudge", run.id, state.episode)
    told = Nudge(key=key, run=run.id, path=run.path, turn=run.turns, text=text)
    return replace(state, advice=None, nudged=True), [told]


def hand_back(state: State, claim: Claim) -> Move:
    run = state.run
    wanted = "contradicted_claim" in state.terms.tier2.rules
    if not wanted or state.handed_back or state.phase == "stopped":
        return state, []
    command = f" (`{claim.evidence.command}`)" if claim.evidence else ""
    text = (
        f'turnwatch: you said "{claim.text}", but {claim.reason}{command}. '
        "Fix it and run it again, or correct your report."
    )
    key = digest("handback", run.id, 0)
    told = Handback(key=key, run=run.id, path=run.path, turn=run.turns, text=text)
    return replace(state, handed_back=True), [told]
