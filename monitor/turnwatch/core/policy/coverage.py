"""Chooses a run's policy, and says whether that policy's calibration holds."""

import hashlib
import math
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import product

import msgspec

from turnwatch.core.audit.records import AuditSettings
from turnwatch.core.policy.schema import POLICY_VERSION, Match, Policy

# A run that matches none of a sidecar's policies is measured, and never acted on.
UNMATCHED = Policy(version=POLICY_VERSION, name="unmatched")
NOT_ASKED = "the policy does not ask for stops (arm_tier3)"

_HOST_PREFIX = re.compile(r"^(?:(?:us|eu|apac|global)\.)?(?:anthropic|meta|openai|mistral)\.")
_RELEASE_SUFFIX = re.compile(r"(?:[-@](?:\d{8}|\d{4}-\d\d-\d\d|latest))?(?:-v\d+:\d+)?$")

# `over_budget` tests these alternatives: the odds of a false kill, as multiples of the budget's.
ODDS_RATIOS = (1.25, 1.5, 2, 3, 5, 10, 30)


def choose(
    policies: Sequence[Policy],
    paths: Sequence[str],
    format: str,
    interactive: bool | None,
    model: str,
) -> Policy:
    """Return the first policy that matches. `paths` are the names of one transcript."""
    mode = "interactive" if interactive else "unattended"
    for policy in policies:
        match = policy.match
        if (
            _fits(match, paths, format)
            and match.mode in ("any", mode)
            and matches_model(match, model)
        ):
            return policy
    return UNMATCHED


def audit_settings(policies: Sequence[Policy], paths: Sequence[str], format: str) -> AuditSettings:
    """Merge the audit settings of every policy that the transcript may turn out to match."""
    found = AuditSettings()
    for policy in policies:
        if _fits(policy.match, paths, format):
            audit = policy.audit
            found = AuditSettings(found.runners + audit.runners, found.not_code + audit.not_code)
            if policy.match.mode == "any" and not policy.match.models:
                break
    return found


def is_shadowed(match: Match, earlier: Sequence[Match]) -> bool:
    """Whether the earlier matches take every run that this one fits."""
    modes = ("interactive", "unattended") if match.mode == "any" else (match.mode,)
    # An empty name stands for all that no list names.
    cases = product(match.paths or [""], match.formats or [""], modes, match.models or [""])
    return all(
        any(
            _fits(other, [path], format)
            and other.mode in ("any", mode)
            and (not other.models or (model and matches_model(other, model)))
            for other in earlier
        )
        for path, format, mode, model in cases
    )


def matches_model(match: Match, model: str) -> bool:
    return not match.models or any(is_model(model, pattern) for pattern in match.models)


def is_model(model: str, pattern: str) -> bool:
    if not re.search(r"[*?[]", pattern):
        return normalise_model(model) == normalise_model(pattern)
    # A glob keeps its gateway, or "openai/*" would match every model.
    glob = re.sub(r"[._ ]", "-", pattern.lower())
    names = (normalise_model(model), re.sub(r"[._ ]", "-", model[:200].lower()))
    return any(fnmatchcase(name, glob) for name in names)


def normalise_model(name: str) -> str:
    """Return one name for a model, whatever its gateway and however its date is written."""
    bare = _HOST_PREFIX.sub("", name[:200].strip().lower().rpartition("/")[2])
    return re.sub(r"[._ ]", "-", _RELEASE_SUFFIX.sub("", bare, count=1))


def _fits(match: Match, paths: Sequence[str], format: str) -> bool:
    is_there = not match.paths or any(_is_in(*pair) for pair in product(paths, match.paths))
    return is_there and (not match.formats or format in match.formats)


def _is_in(path: str, pattern: str) -> bool:
    """Whether the path matches a file, a folder, or a glob of either."""
    folder = pattern.rstrip("/") + "/"
    as_folder = f"{path}/".startswith(folder) or fnmatchcase(path, folder + "*")
    return bool(path) and (as_folder or fnmatchcase(path, pattern))


def why_uncalibrated(policy: Policy) -> str | None:
    if policy.calibration is None:
        return "it has no calibration"
    if policy.tier3.stop_subagents:
        return "it stops subagents, which no calibration covers"
    then, now = policy.calibration.setup, policy.setup
    changed = [key for key in now.__struct_fields__ if getattr(then, key) != getattr(now, key)]
    return f"its set-up has changed since calibration ({', '.join(changed)})" if changed else None


def calibration_id(policy: Policy) -> str:
    """Names one guarantee, so that outcomes count for it alone. Empty if there is none."""
    if policy.calibration is None or why_uncalibrated(policy):
        return ""
    # Without its sample, only the name tells it from another with the same figures.
    name = "" if policy.calibration.sample else policy.name
    record = msgspec.json.encode((name, policy.calibration), order="sorted")
    return hashlib.sha256(record).hexdigest()[:16]


def why_outside(policy: Policy, format: str, models: Iterable[str]) -> str | None:
    """Say why a run is unlike those that the policy was calibrated on, if it is."""
    if policy.calibration is None:
        return None
    if format not in policy.calibration.formats:
        return f"the policy was not calibrated on {format} transcripts"
    for model in sorted(map(normalise_model, models)):
        if model not in policy.calibration.models:
            return f"the policy was not calibrated on {model or 'an unrecorded model'}"
    return None


def over_budget(killed: int, good: int, budget: float, confidence: float) -> bool:
    """Whether `killed` of `good` runs shows that the true share is above the budget.

    While the budget holds, each alternative's likelihood ratio is a supermartingale, and so is
    their mean. By Ville's inequality, the chance that this is ever true, however often it is
    asked, is then at most 1 − confidence.
    """
    logs = [
        killed * math.log(ratio) - good * math.log1p(budget * (ratio - 1)) for ratio in ODDS_RATIOS
    ]
    top = max(logs)
    log_evidence = top + math.log(sum(math.exp(log - top) for log in logs) / len(logs))
    return log_evidence >= -math.log1p(-confidence)


def why_over_budget(killed: int, runs: int, basis: str, budget: float) -> str:
    return (
        f"Tier 3 would have stopped {killed} of {runs} {basis} exempt runs, "
        f"against a budget of {budget:.1%}"
    )
