"""The budget, checked in production: on good runs that were exempt from the start."""

import structlog

from monitor.core.findings import digest
from monitor.core.policy.schema import Calibration, Policy
from monitor.offline.calibration.sequential import over_budget
from monitor.sidecar.context import Context

log = structlog.get_logger()


class Budget:
    def __init__(self, context: Context) -> None:
        self._context = context

    def check(self) -> None:
        """Disarm each policy that is over its budget, and show where all of them stand."""
        metrics, policies = self._context.metrics, self._context.policies
        per_policy = (
            metrics.armed,
            metrics.budget,
            metrics.false_positives,
            metrics.good_exempt,
            metrics.over_budget,
        )
        for gauge in per_policy:
            gauge.clear()
        for policy in policies.current:
            if policy.calibration and policies.guarantee(policy):
                self._check(policy, policy.calibration)
            metrics.armed.labels(policy.name).set(not policies.why_unarmed(policy))
        self._context.journal.commit()

    def _check(self, policy: Policy, calibration: Calibration) -> None:
        context, metrics = self._context, self._context.metrics
        guarantee = context.policies.guarantee(policy)
        key = digest("disarmed", guarantee)
        with context.store.clear_errors():
            crossed, good = context.store.runs.good_exempt(guarantee)
            disarmed = context.store.ledger.has(key)
        if not disarmed and over_budget(crossed, good, calibration.budget, calibration.confidence):
            disarmed = True
            reason = (
                f"Tier 3 would have stopped {crossed} of {good} good exempt runs, "
                f"against a budget of {calibration.budget:.1%}"
            )
            fields = {"policy": policy.name, "rule": "over_budget", "reason": reason}
            summary = f"The policy {policy.name} has disarmed itself: {reason}."
            alert = context.alerts.general(key, "policy.disarmed", 2, policy.name, summary, fields)
            context.journal.entry("disarm", fields, key=key, alert=alert)
            log.error("Tier 3 is disarmed until it is calibrated anew", **fields)
        if disarmed:
            context.policies.over_budget.add(guarantee)
        metrics.budget.labels(policy.name).set(calibration.budget)
        metrics.good_exempt.labels(policy.name).set(good)
        metrics.over_budget.labels(policy.name).set(disarmed)
        if good:  # with no outcomes the share is unknown, not zero
            metrics.false_positives.labels(policy.name).set(crossed / good)
