"""What the parts of one sidecar share."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from monitor.sidecar.alerts import Alerts
from monitor.sidecar.journal import Journal
from monitor.sidecar.metrics import Metrics
from monitor.sidecar.policies import Policies
from monitor.sidecar.settings import Settings
from monitor.sidecar.tracked import Tracked
from monitor.store.store import Store


@dataclass
class Context:
    settings: Settings
    store: Store
    journal: Journal
    metrics: Metrics
    policies: Policies
    alerts: Alerts
    runs: dict[str, Tracked] = field(default_factory=dict)  # of the transcripts in memory
    condemned: set[Tracked] = field(default_factory=set)
    tasks: set[str] = field(default_factory=set)  # the first two that were seen live
    # Live "turns" and "tokens", by format, since one agent can write the same run in two.
    spent: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
