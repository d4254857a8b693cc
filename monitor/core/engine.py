"""The tier engine: from what a run shows to what is decided about it."""

from monitor.core.audit.records import Claim
from monitor.core.findings import Decision
from monitor.core.policy.ladder import Step
from monitor.core.policy.rules import broken_rule
from monitor.core.run import Run
from monitor.core.signals.reading import Reading
from monitor.core.signals.score import explain

STEPS: dict[int, Step] = {1: "flag", 2: "escalate", 3: "condemn"}


def decide(run: Run, reading: Reading, live: bool) -> list[Decision]:
    """The decisions of one look. History is scored, but uses up no tier."""
    policy, ladder = run.policy, run.ladder
    broken = {
        tier: rule
        for tier in STEPS
        if (rule := broken_rule(policy.tier(tier), policy.rules, reading, run.score))
    }
    held = run.why_immune() if 3 in broken else None
    run.crossed |= 3 in broken and held is None
    if not broken or not live or reading.turn <= ladder.quiet_until:
        return []

    def decision(tier: int, cause: int, addendum: bool = False) -> Decision:
        rule, reason = broken[cause]
        return Decision(
            run=run.id,
            tier=tier,
            turn=reading.turn,
            rule=rule,
            reason=reason,
            evidence=_evidence(run, reading),
            episode=ladder.episode,
            score=run.score,
            threshold=policy.tier(cause).threshold if rule == "score" else None,
            held=held if cause == 3 else None,
            addendum=addendum,
        )

    decisions = [decision(1, 1)] if 1 in broken and ladder.take("flag") else []
    if held and ladder.take("withhold"):
        decisions.append(decision(2, 3, addendum=not ladder.take("escalate")))
    if 2 in broken and ladder.take("escalate"):
        decisions.append(decision(2, 2))
    if 3 in broken and not held and ladder.take("condemn"):
        decisions.append(decision(3, 3))
    return decisions


def decide_on_claim(run: Run, claim: Claim) -> list[Decision]:
    if claim.verdict != "contradicted":
        return []
    evidence = [f"line {claim.line}: {claim.text}"]
    if claim.evidence:
        evidence.append(f"line {claim.evidence.line}: {claim.evidence.command}")
    return [
        Decision(
            run=run.id,
            tier=tier,
            turn=run.turn,
            rule="contradicted_claim",
            reason=f"its {claim.kind} claim is contradicted: {claim.reason}",
            evidence=tuple(evidence),
            episode=run.ladder.episode,
        )
        for tier in (1, 2)
        if "contradicted_claim" in run.policy.tier(tier).rules and run.ladder.take(STEPS[tier])
    ]


def _evidence(run: Run, reading: Reading) -> tuple[str, ...]:
    signals = explain(reading, run.policy.weights) if run.score is not None else []
    return tuple(filter(None, [run.tracker.repeating(), *signals]))
