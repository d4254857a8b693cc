"""Tier 1. Every label has a small fixed set of values; docs/metrics.md lists the series."""

from collections.abc import Iterable
from typing import get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

from turnwatch.core.account import caps
from turnwatch.core.audit.records import Verdict
from turnwatch.core.events import Ending, Status
from turnwatch.core.lifecycle.state import Phase
from turnwatch.core.policy.schema import Rule
from turnwatch.core.scope.settings import BreachRule

COMMAND_STATUSES = (*get_args(Status), "unanswered")
STOP_RESULTS = ("stopped", "failed", "withheld", "dry-run", "exempt", "finished")
ESCALATIONS = (*get_args(Rule), "silence", "scope", *caps.WARNINGS.values(), *caps.RULES)
ERRORS = ("read", "store", "watch", "policy", "clock", "collector", "internal")


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        counter, gauge = self._counter, self._gauge

        self._spent = {
            "turns": counter("turns", "Model responses read."),
            "tokens": counter("tokens", "Tokens that agents used."),
            "dollars": counter("cost_dollars", "US dollars, for the tokens that have a price."),
        }
        self._counted: dict[str, float] = {}
        self.unpriced = counter("unpriced_runs", "Runs that used a model with no known price.")
        self.commands = counter("commands", "Shell commands chained.", status=COMMAND_STATUSES)
        self.opaque_commands = counter("opaque_commands", "Commands whose effects are unknown.")
        self.claims = counter("claims", "Claims of success judged.", verdict=get_args(Verdict))
        self.breaches = counter(
            "breaches", "Calls that broke a scope rule.", rule=get_args(BreachRule)
        )
        self.skipped_lines = counter("skipped_lines", "Records that could not be read.")
        self.rejected_spans = counter("rejected_spans", "Spans refused in a partial success.")
        self.runs_ended = counter("runs_ended", "Runs that ended.", ending=get_args(Ending))
        self.runs_wandered = counter("runs_wandered", "Ended runs that the paper's v1 flags.")
        self.runs_outside = counter(
            "runs_outside_calibration", "Live runs that their policy's calibration does not cover."
        )
        self.decisions = counter("decisions", "Decisions of the policy.", tier="123")
        self.escalations = counter("escalations", "Tier 2 decisions.", rule=ESCALATIONS)
        self.stops = counter("stops", "What came of Tier 3 decisions.", result=STOP_RESULTS)
        self.orders = counter("orders", "People's orders.", order=("spare", "extend", "stop"))
        self.tampering = counter("tampering", "Tampering found.", target=("transcript", "ledger"))
        self.errors = counter("errors", "Faults that the sidecar survived.", kind=ERRORS)

        self.runs = gauge("active_runs", "Runs that are at work.", phase=get_args(Phase))
        self.wandering = gauge("wandering_runs", "Active runs that Tier 1 has flagged.")
        self.highest_score = gauge("highest_score", "The worst score among active runs.")
        self.transcripts = gauge("transcripts", "Transcripts held in memory.")
        self.blind = gauge("blind_transcripts", "Transcripts that grow, but cannot be read.")
        self.backlog = gauge("backlog_bytes", "Bytes of transcripts not yet read.")
        self.heartbeat = gauge("last_commit_timestamp_seconds", "When all findings were last safe.")
        self.reporting = gauge("reporting", "Whether it reports to a collector.")

        self.armed = gauge("tier3_armed", "Whether a policy may stop runs.", policy=())
        self.budget = gauge("false_positive_budget_ratio", "Tier 3's budget.", policy=())
        self.false_positives = gauge(
            "false_positive_ratio", "Share of good exempt runs that Tier 3 would stop.", policy=()
        )
        self.good_exempt = gauge("good_exempt_runs", "Exempt runs reported solved.", policy=())
        self.over_budget = gauge("over_budget", "Whether Tier 3 disarmed itself.", policy=())

        self.entropy = self._histogram(
            "tool_entropy", "In bits, at each look.", (0.25, 0.5, 1, 1.5, 2, 2.5, 3)
        )
        self.lag = self._histogram(
            "lag_seconds", "From a live write to its commit.", (0.05, 0.1, 0.25, 0.5, 1, 5, 30)
        )

    def count_spent(self, ever_spent: dict[str, float]) -> None:
        """Raises the counters by what the account has grown since it was first given here."""
        for name, amount in ever_spent.items():
            before = self._counted.get(name, amount)
            self._spent[name].inc(max(0, round(amount - before, 9)))
            self._counted[name] = max(before, amount)

    def _counter(self, name: str, help: str, **labels: Iterable[str]) -> Counter:
        metric = Counter(name, help, labels, namespace="turnwatch", registry=self.registry)
        _start_at_zero(metric, labels)
        return metric

    def _gauge(self, name: str, help: str, **labels: Iterable[str]) -> Gauge:
        metric = Gauge(name, help, labels, namespace="turnwatch", registry=self.registry)
        _start_at_zero(metric, labels)
        return metric

    def _histogram(self, name: str, help: str, buckets: tuple[float, ...]) -> Histogram:
        return Histogram(name, help, namespace="turnwatch", registry=self.registry, buckets=buckets)


def _start_at_zero(metric: Counter | Gauge, labels: dict[str, Iterable[str]]) -> None:
    for values in labels.values():
        for value in values:
            metric.labels(value)
