"""From the core's findings to ledger entries, alerts and metrics."""

import random
import time
from pathlib import Path
from typing import Any

import msgspec
import structlog

from monitor.core.events import Skipped
from monitor.core.findings import ClaimJudged, CommandRan, Decision, Finding, Look, digest
from monitor.core.run import Run
from monitor.sidecar import tasks
from monitor.sidecar.context import Context
from monitor.sidecar.tracked import Tracked

log = structlog.get_logger()


class Recorder:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._journal = context.journal
        self._metrics = context.metrics

    def meet(self, run: Run, path: Path) -> Tracked:
        """Start tracking a run, from where it stood if it was seen before."""
        tracked = Tracked(run, path, self._context.policies.guarantee(run.policy))
        if path.parent == self._context.store.folder / tasks.FOLDER:
            tracked.hook = "task"
        in_memory = self._context.runs.get(run.id) or self._journal.unsaved(run.id)
        known = (
            in_memory.summary()
            if in_memory
            else self._context.store.runs.get(run.id, self._journal.owner)
        )
        if known is None:
            run.ladder.exempt = random.SystemRandom().random() < run.policy.tier3.exempt_share
        else:
            run.ladder = known.ladder
            tracked.updated = known.updated
            tracked.counted_turns, tracked.counted_tokens = known.turns, known.tokens
            tracked.counted_end = known.ended is not None
            if known.path != tracked.shown_path:  # a fork or a copy repeats what was judged
                run.ladder.quiet_until = max(run.ladder.quiet_until, known.turns)
        return tracked

    def record(self, finding: Finding, source: dict[str, Any], tracked: Tracked | None) -> None:
        """`source` says which transcript it is from."""
        match finding:
            case CommandRan():
                fields = finding.fields() | source
                self._journal.entry(
                    "command", fields, key=finding.key, then=lambda: self._count(finding)
                )
            case ClaimJudged(claim=claim):
                fields = msgspec.to_builtins(claim)
                fields |= {"claim": fields.pop("kind"), "run": finding.run, "path": source["path"]}
                count = self._metrics.claims.labels(claim.verdict).inc
                self._journal.entry("claim", fields, key=finding.key, then=count)
                if tracked:
                    tracked.latest_claims = (*tracked.latest_claims[-9:], claim)
            case Look() if tracked:
                self._look(finding, tracked)
            case Decision() if tracked:
                self.decision(finding, tracked)
            case Skipped():
                self._metrics.skipped_lines.inc()

    def progressed(self, tracked: Tracked) -> None:
        """Save and count what a batch of events did to a run."""
        run, metrics = tracked.run, self._metrics
        if run.turn < tracked.counted_turns and tracked.behind:
            return  # still reading again what is saved already
        self._context.runs[run.id] = tracked
        if tracked.live_at and tracked.task and len(self._context.tasks) < 2:
            self._context.tasks.add(tracked.task)
        if run.calling:
            tracked.latest_claims = ()
        metrics.turns.inc(max(0, run.turn - tracked.counted_turns))
        metrics.tokens.inc(max(0, run.tokens - tracked.counted_tokens))
        tracked.counted_turns, tracked.counted_tokens = run.turn, run.tokens
        if run.ended and not tracked.counted_end:
            tracked.counted_end = True
            metrics.runs_ended.labels(run.ended).inc()
            metrics.runs_wandered.inc(bool(run.wandered))
        if tracked.active and not tracked.counted_outside and (why := run.why_outside()):
            tracked.counted_outside = True
            metrics.runs_outside.inc()
            log.warning("run is outside its calibration", run=run.id, cause=why)
        if run.ended == "finished" and run.ladder.phase != "stopped":
            self.resolve(tracked, "finished")
        if run.ladder.deadline is not None:
            self._context.condemned.add(tracked)
        self._journal.touch(tracked)

    def resolve(self, tracked: Tracked, how: str) -> None:
        if tracked.alerted:
            tracked.alerted = False
            id = digest("resolved", tracked.run.id, tracked.run.ladder.episode, how)
            self._journal.alert(self._context.alerts.resolved(tracked, id, how))

    def decision(self, decision: Decision, tracked: Tracked) -> None:
        run = tracked.run
        if decision.addendum:
            self.withheld(tracked, decision.held or "", decision.rule)
            return
        action, held = self._action(decision, tracked)
        if action == "stop":
            run.ladder.deadline = time.time() + run.policy.tier3.grace_seconds
            tracked.condemned_for = decision.reason
        if action == "escalate" and _is_about_wandering(decision) and run.policy.tier2.nudge:
            tracked.advice = run.tracker.repeating() or next(
                iter(decision.evidence), decision.reason
            )
        fields = msgspec.to_builtins(decision)
        del fields["addendum"]
        fields |= {
            "action": action,
            "held": held,
            "path": tracked.shown_path,
            "policy": run.policy.name,
        }
        key = digest(self._journal.owner, decision.key)
        alert = None
        if action not in ("flag", "exempt"):
            type = "run.condemned" if decision.tier == 3 else "run.escalated"
            summary = (
                f"Run {run.id} {_CONSEQUENCES[action]} at turn {decision.turn}: {decision.reason}."
            )
            alert = self._context.alerts.about(tracked, key, type, decision.tier, summary, fields)
            tracked.alerted |= decision.rule != "contradicted_claim"
        self._journal.entry(
            "decision", fields, key=key, alert=alert, then=lambda: self._decided(fields)
        )
        self._journal.touch(tracked)

    def capped(self, name: str, tracked: Tracked | None, rule: str, reason: str) -> None:
        """A hard cap was passed. An agent may do that without having written a turn."""
        action = "stop" if self._context.settings.enforce else "dry-run"
        fields = {
            "run": name,
            "path": tracked.shown_path if tracked else None,
            "tier": 3,
            "turn": tracked.run.turn if tracked else 0,
            "rule": rule,
            "reason": reason,
            "action": action,
            "held": None if action == "stop" else "--enforce was not given",
        }
        key = digest("cap", name, rule, time.time())
        summary = f"Run {name} {_CONSEQUENCES[action]}: {reason}."
        alert = self._context.alerts.general(key, "run.condemned", 3, name, summary, fields)
        self._journal.entry(
            "decision", fields, key=key, alert=alert, then=lambda: self._decided(fields)
        )

    def withheld(self, tracked: Tracked, why: str, rule: str = "stop_withheld") -> None:
        """In doubt, escalate and say why: once for each reason in an episode."""
        run = tracked.run
        if run.ladder.exempt and not tracked.ordered_by:
            return
        summary = f"Run {run.id} is past Tier 3, but is not stopped: {why}."
        data = {"action": "withheld", "held": why, "rule": rule, "reason": why}
        self.stop_result(
            tracked, "withheld", {"reason": why}, ("run.stop_withheld", 2, summary, data)
        )

    def stop_result(
        self,
        tracked: Tracked,
        result: str,
        details: dict[str, Any],
        alert: tuple[str, int, str, dict[str, Any]] | None = None,
    ) -> None:
        run = tracked.run
        key = digest(
            "stop", self._journal.owner, run.id, run.ladder.episode, result, details.get("reason")
        )
        fields = {
            "run": run.id,
            "path": tracked.shown_path,
            "turn": run.turn,
            "result": result,
        } | details

        def done() -> None:
            self._metrics.stops.labels(result).inc()
            log.warning(_RESULTS[result], **fields)

        message = alert and self._context.alerts.about(tracked, key, *alert)
        self._journal.entry("stop", fields, key=key, alert=message, then=done)
        self._journal.touch(tracked)

    def _action(self, decision: Decision, tracked: Tracked) -> tuple[str, str | None]:
        if decision.tier == 1:
            return "flag", None
        if tracked.run.ladder.exempt and _is_about_wandering(decision):
            return "exempt", "the run was chosen at random to be only observed"
        if decision.tier == 2:
            return "escalate", decision.held
        unarmed = self._context.policies.why_unarmed(tracked.run.policy)
        return ("dry-run" if unarmed else "stop"), unarmed

    def _decided(self, fields: dict[str, Any]) -> None:
        tier, action = fields["tier"], fields["action"]
        self._metrics.decisions.labels(tier).inc()
        if tier == 2:
            self._metrics.escalations.labels(fields["rule"]).inc()
        if tier == 3 and action != "stop":
            self._metrics.stops.labels(action).inc()
        shown = ("tier", "action", "run", "turn", "rule", "reason", "held", "path")
        write = log.info if tier == 1 else log.warning
        write("decision", **{key: fields[key] for key in shown if fields[key] is not None})

    def _look(self, look: Look, tracked: Tracked) -> None:
        owner, runs = self._journal.owner, self._context.store.runs
        self._journal.write(
            lambda: runs.add_look(owner, look.run, look.number, look.reading, look.score)
        )
        if tracked.live_at is not None and look.reading.tool_entropy is not None:
            self._metrics.entropy.observe(look.reading.tool_entropy)

    def _count(self, command: CommandRan) -> None:
        self._metrics.commands.labels(command.status).inc()
        self._metrics.opaque_commands.inc(command.opaque)


def _is_about_wandering(decision: Decision) -> bool:
    return decision.rule not in ("contradicted_claim", "silence")


_CONSEQUENCES = {
    "escalate": "needs a look",
    "dry-run": "would have been stopped",
    "stop": "is to be stopped",
}
_RESULTS = {
    "stopped": "run stopped",
    "failed": "run could not be stopped",
    "withheld": "run not stopped",
    "finished": "run finished in its grace period",
}
