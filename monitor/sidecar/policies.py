"""The policies in force: reloaded when their files change, and armed or not."""

from pathlib import Path

import structlog

from monitor.core.errors import UsageError
from monitor.core.policy.coverage import calibration_id, why_uncalibrated
from monitor.core.policy.schema import Policy
from monitor.files.policies import load_policy, policy_path
from monitor.sidecar.metrics import Metrics
from monitor.sidecar.settings import Settings

log = structlog.get_logger()


class Policies:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings = settings
        self._metrics = metrics
        self._paths = [policy_path(name).absolute() for name in settings.policies]
        self._contents = self._read()
        self.over_budget: set[str] = set()  # calibration ids
        self.current: list[Policy] = []
        self._guarantees: dict[str, str] = {}
        self._adopt(self._load())
        if settings.enforce and not settings.uncalibrated and not settings.capped:
            for policy in self.current:
                if policy.tier3.rules and (why := why_uncalibrated(policy)):
                    raise UsageError(
                        f"--enforce refuses the policy {policy.name!r}: {why}. Write one with "
                        "`turnwatch calibrate`, or add --uncalibrated to stop runs without a budget"
                    )

    def guarantee(self, policy: Policy) -> str:
        return self._guarantees.get(policy.name, "")

    def why_unarmed(self, policy: Policy) -> str | None:
        if not self._settings.enforce:
            return "--enforce was not given"
        if not policy.tier3.rules:
            return "the policy has no Tier 3 rules"
        if self.guarantee(policy) in self.over_budget:
            return "the policy went over its false-positive budget"
        if not self._settings.uncalibrated and (why := why_uncalibrated(policy)):
            return f"the policy is uncalibrated: {why}"
        return None

    def reload(self) -> bool:
        """Whether other policies are in force now. A bad file leaves the old ones."""
        contents = self._read()
        if contents == self._contents:
            return False
        self._contents = contents
        try:
            policies = self._load()
        except UsageError as error:
            self._metrics.errors.labels("policy").inc()
            log.error("policy refused; the old one stays in force", cause=error)
            return False
        changed = policies != self.current
        self._adopt(policies)
        return changed

    def _adopt(self, policies: list[Policy]) -> None:
        self.current = policies
        self._guarantees = {policy.name: calibration_id(policy) for policy in policies}

    def _load(self) -> list[Policy]:
        policies = [load_policy(path) for path in self._paths]
        names = [policy.name for policy in policies]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise UsageError(f"two policies are named {twice!r}: give each its own `name`")
        return policies

    def _read(self) -> list[bytes | None]:
        # Contents, not times: a ConfigMap changes by swapping a link.
        return [_contents(path) for path in self._paths]


def _contents(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None
