"""What no write sets off: silence, blindness, policy reloads, checkpoints, the gauges."""

import itertools
import time
from collections import Counter
from typing import get_args

import anyio
import structlog

from monitor.core.errors import StoreError
from monitor.core.findings import Decision, digest
from monitor.core.policy.ladder import Phase
from monitor.files.policies import dump_policy
from monitor.sidecar.budget import Budget
from monitor.sidecar.context import Context
from monitor.sidecar.enforcer import Enforcer
from monitor.sidecar.followed import Followed
from monitor.sidecar.intake import Intake
from monitor.sidecar.recorder import Recorder
from monitor.sidecar.tracked import Tracked

log = structlog.get_logger()

SIGN_EVERY = 5  # rounds, of one second
BUDGET_EVERY = 30  # for outcomes that reach the store by other ways than the API
BLIND_RECORDS = 20  # in a row; real transcripts have up to 15 of bookkeeping


class Patrol:
    def __init__(
        self,
        context: Context,
        recorder: Recorder,
        intake: Intake,
        enforcer: Enforcer,
        budget: Budget,
    ) -> None:
        self._context = context
        self._recorder = recorder
        self._intake = intake
        self._enforcer = enforcer
        self._budget = budget
        self._blind: set[Followed] = set()

    @property
    def blind(self) -> int:
        return len(self._blind)

    async def run(self) -> None:
        for round in itertools.count(1):
            await anyio.sleep(1)
            try:
                self._round(round)
            except StoreError as error:
                self._context.metrics.errors.labels("store").inc()
                log.error("the store is failing", cause=error)
            self._context.journal.commit()

    def record_policies(self) -> None:
        for policy in self._context.policies.current:
            unarmed = self._context.policies.why_unarmed(policy)
            fields = {
                "policy": policy.name,
                "digest": digest(dump_policy(policy)),
                "armed": not unarmed,
            }
            self._context.journal.entry("policy", fields)
            promise = policy.calibration if self._context.policies.guarantee(policy) else None
            log.info(
                "policy in force",
                name=policy.name,
                tier3=f"dry run: {unarmed}" if unarmed else "armed",
                budget=promise.budget if promise else "none claimed",
            )

    def measure(self) -> None:
        """Bring the gauges up to date."""
        metrics = self._context.metrics
        live = [
            t.run for t in self._context.runs.values() if t.live_at is not None and not t.run.over
        ]
        phases = Counter(run.ladder.phase for run in live)
        for phase in get_args(Phase):
            metrics.runs.labels(phase).set(phases[phase])
        active = [run for run in live if run.ladder.phase != "stopped"]
        metrics.wandering.set(sum("flag" in run.ladder.taken for run in active))
        metrics.highest_score.set(max((r.score for r in active if r.score is not None), default=0))
        metrics.transcripts.set(len(self._intake.followed))
        metrics.backlog.set(self._intake.backlog)

    def _round(self, number: int) -> None:
        if self._context.policies.reload():
            self._adopt_policies()
        for tracked in self._context.runs.values():
            if tracked.run.ladder.phase == "stopped":
                self._enforcer.check_stopped(tracked)
            elif tracked.active:
                self._check_silence(tracked)
        self._check_blindness()
        if number % SIGN_EVERY == 0:
            self._context.journal.sign()
        if number % BUDGET_EVERY == 0:
            self._budget.check()

    def _adopt_policies(self) -> None:
        before = {tracked: tracked.run.policy for tracked in self._context.runs.values()}
        for followed in self._intake.followed.values():
            followed.adopt_policies()
        for tracked, old in before.items():
            run = tracked.run
            if self._context.policies.guarantee(run.policy) != tracked.guarantee:
                tracked.guarantee = ""  # judged by two policies, it is evidence about neither
            if (
                run.ladder.phase == "condemned"
                and not tracked.ordered_by
                and run.policy.setup != old.setup
            ):
                self._recorder.resolve(tracked, "is judged anew under a changed policy")
                run.ladder.extend(run.turn)
                self._context.journal.touch(tracked)
        self._budget.check()
        self.record_policies()

    def _check_silence(self, tracked: Tracked) -> None:
        run, now = tracked.run, time.monotonic()
        limit = run.policy.tier2.silence_seconds
        if not limit or now - (tracked.live_at or now) < limit or not run.ladder.allows("escalate"):
            return
        # Without a call, the last turn may be a final reply that its format does not mark.
        if not run.calling or run.facts.interactive or run.facts.agent or tracked.behind:
            return
        if any(
            other.run.facts.session == run.facts.session and now - (other.live_at or -limit) < limit
            for other in self._context.runs.values()
            if other.run.facts.agent
        ):
            return  # a subagent works for it
        run.ladder.take("escalate")
        doing = "waiting for a person" if run.waiting else "silent mid-task"
        reason = f"it has been {doing} for {limit:g} seconds"
        decision = Decision(
            run=run.id,
            tier=2,
            turn=run.turn,
            rule="silence",
            reason=reason,
            episode=run.ladder.episode,
        )
        self._recorder.decision(decision, tracked)

    def _check_blindness(self) -> None:
        blind = {f for f in self._intake.followed.values() if self._is_blind(f)}
        for followed in blind - self._blind:
            if followed.follower.unreadable:
                log.warning(
                    "not a transcript", path=followed.path, cause=followed.follower.unreadable
                )
            elif not followed.failure:
                log.warning("transcript grows, but yields no known event", path=followed.path)
        for followed in blind:
            # The cause may pass without a write, as a lack of descriptors does.
            if followed.failure:
                self._intake.wake(followed)
        self._blind = blind
        self._context.metrics.blind.set(len(blind))

    def _is_blind(self, followed: Followed) -> bool:
        follower = followed.follower
        if followed.failure:
            return True
        if follower.format is None:
            settings = self._context.settings
            named = followed.path in settings.roots and not settings.guessing
            rested = time.monotonic() - (followed.changed_at or 0) > 1  # else half-written
            return named and rested and followed.stamp.size > 0 and bool(follower.unreadable)
        return followed.changed_at is not None and follower.unknown_records >= BLIND_RECORDS
