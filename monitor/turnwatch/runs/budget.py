"""Disarms a policy that goes over its false-positive budget, judged on its exempt runs."""

import structlog

from turnwatch.alerts.notices import Notices
from turnwatch.core.policy.coverage import over_budget, why_over_budget
from turnwatch.core.policy.schema import Calibration, Policy
from turnwatch.core.records import Disarm, PolicyInForce
from turnwatch.core.text import digest
from turnwatch.files.policies import dump_policy
from turnwatch.metrics import Metrics
from turnwatch.runs.policies import Policies
from turnwatch.runs.recorder import Recorder
from turnwatch.store.database import Database
from turnwatch.store.runs import Runs

log = structlog.get_logger()


class Budget:
    def __init__(
        self,
        database: Database,
        recorder: Recorder,
        notices: Notices,
        policies: Policies,
        metrics: Metrics,
    ) -> None:
        self._database = database
        self._recorder = recorder
        self._notices = notices
        self._policies = policies
        self._metrics = metrics

    async def put_in_force(self) -> None:
        """Check newly loaded policies, and record and log whether each is armed."""
        metrics = self._metrics
        per_policy = (
            metrics.armed,
            metrics.budget,
            metrics.false_positives,
            metrics.good_exempt,
            metrics.over_budget,
        )
        for gauge in per_policy:
            gauge.clear()
        await self.check()
        for policy in self._policies.current:
            unarmed, text = self._policies.terms(policy.name).unarmed, dump_policy(policy)
            self._recorder.record(
                PolicyInForce(policy=policy.name, digest=digest(text), armed=not unarmed)
            )
            log.info(
                "policy in force",
                name=policy.name,
                tier3=f"dry run: {unarmed}" if unarmed else "armed",
                budget=self._policies.budget(policy) or "none claimed",
                about=policy.description or None,
            )
            if policy.caps and not self._policies.terms(policy.name).enforce:
                log.warning("without --enforce a cap is only recorded", policy=policy.name)

    async def follow_fleet(self, disarmed: dict[str, str]) -> None:
        """Disarm the policies that the collector has disarmed. `disarmed` gives each reason."""
        if disarmed == self._policies.fleet_disarmed:
            return
        for name, reason in disarmed.items() - self._policies.fleet_disarmed.items():
            # Every sidecar gives it the same id, so that receivers can drop the repeats.
            key = digest("disarmed", name, reason)
            record = Disarm(key=key, policy=name, rule="fleet", reason=reason)
            summary = f"The policy {name} is disarmed across the fleet: {reason}."
            alert = self._notices.general(
                key, "policy.disarmed", 2, name, summary, record.members()
            )
            self._recorder.record(record, alert)
        self._policies.follow_fleet(disarmed)
        await self.put_in_force()

    async def check(self) -> None:
        """Disarm each policy that is over its budget."""
        policies = self._policies
        for policy in policies.current:
            if policy.calibration and (guarantee := policies.terms(policy.name).guarantee):
                await self._check(policy, policy.calibration, guarantee)
            self._metrics.armed.labels(policy.name).set(not policies.terms(policy.name).unarmed)

    async def _check(self, policy: Policy, calibration: Calibration, guarantee: str) -> None:
        metrics, key = self._metrics, digest("disarmed", guarantee)
        # A budget is tested on the kind of run that it is a share of.
        count = Runs.good_exempt if calibration.basis == "good" else Runs.finished_exempt
        crossed, good, disarmed = await self._database.read(
            lambda store: (*count(store.runs, guarantee), store.ledger.has(key))
        )
        if not disarmed and over_budget(crossed, good, calibration.budget, calibration.confidence):
            disarmed = True
            reason = why_over_budget(crossed, good, calibration.basis, calibration.budget)
            record = Disarm(key=key, policy=policy.name, rule="over_budget", reason=reason)
            summary = f"The policy {policy.name} has disarmed itself: {reason}."
            data = record.members()
            alert = self._notices.general(key, "policy.disarmed", 2, policy.name, summary, data)
            self._recorder.record(record, alert)
            log.error("Tier 3 is disarmed until it is calibrated anew", **data)
        if disarmed:
            self._policies.disarm(guarantee)
        metrics.budget.labels(policy.name).set(calibration.budget)
        metrics.good_exempt.labels(policy.name).set(good)
        metrics.over_budget.labels(policy.name).set(disarmed)
        if good:  # With no outcomes the share is unknown, not zero.
            metrics.false_positives.labels(policy.name).set(crossed / good)
