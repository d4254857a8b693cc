"""Reads and writes policy files."""

import os
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from turnwatch.core.errors import UsageError
from turnwatch.core.policy.coverage import is_shadowed
from turnwatch.core.policy.mistakes import mistakes
from turnwatch.core.policy.schema import POLICY_VERSION, Policy
from turnwatch.files.text import MAX_SETTINGS_BYTES, read_text

T = TypeVar("T")
Table = dict[str, Any]

NO_BASE = "none"
HOW_TO_COMBINE = (
    'To add settings to a shipped policy, give one file that has `base = "runaway"` at its top'
)

_PACKAGE = Path(__file__).parent.parent
# The shipped policies are inside the package in a wheel, and at the top of a checkout.
_FOLDER = next(p for p in (_PACKAGE / "policies", _PACKAGE.parents[1] / "policies") if p.is_dir())
SHIPPED = {path.stem: path for path in _FOLDER.glob("*.toml")}


def policy_path(name_or_path: str | Path) -> Path:
    path = SHIPPED.get(str(name_or_path)) or Path(name_or_path).expanduser()
    if not path.exists():
        names = ", ".join(sorted(SHIPPED))
        raise UsageError(f"no policy {str(name_or_path)!r}: give a TOML file, or one of {names}")
    return path


def load_policy(name_or_path: str | Path) -> Policy:
    """Load a policy with its base, or raise a UsageError that names the first mistake's key."""
    path = policy_path(name_or_path)
    own = _parse(read_text(path, MAX_SETTINGS_BYTES), path, POLICY_VERSION)
    # `calibrate` writes a whole policy, whose guarantee must not change when `default` does.
    base = own.pop("base", NO_BASE if "calibration" in own else "default")
    if base not in (bases := [*sorted(SHIPPED), NO_BASE]):
        raise UsageError(f"{path}: base: give one of {', '.join(bases)}")
    policy = _convert(own, Policy, path)  # This checks the shape of `own` before it is merged.
    if policy.calibration and "version" not in own.get("score", {}):
        own = _merged(own, {"score": {"version": policy.calibration.setup.score_version}})
    if base != NO_BASE:
        own = _merged(_inherited(base, own), own)
    policy = _convert(own, Policy, path)
    policy = replace(policy, name=policy.name or path.stem)
    if mistake := next(mistakes(policy), None):
        raise UsageError(f"{path}: {mistake}")
    paths = tuple(anchored(each, path.absolute().parent) for each in policy.match.paths)
    return replace(policy, match=replace(policy.match, paths=paths))


def load_policies(files: Sequence[Path], watched: Sequence[Path] = ()) -> list[Policy]:
    """Load a sidecar's policies, and refuse any that no run under `watched` could get."""
    policies: list[Policy] = []
    for policy in map(_with_real_paths, map(load_policy, files)):
        name, match = policy.name, policy.match
        if any(earlier.name == name for earlier in policies):
            raise UsageError(f"two policies are named {name!r}: give each its own `name`")
        if is_shadowed(match, [earlier.match for earlier in policies]):
            raise UsageError(
                f"the policy {name!r} can never apply: a run gets only the first policy that "
                f"matches it. {HOW_TO_COMBINE}. For different runs, put the narrower [match] first"
            )
        if watched and match.paths and not _overlap(match.paths, watched):
            raise UsageError(
                f"the policy {name!r} can never apply: match.paths names folders of transcripts, "
                f"and {match.paths[0]} is not watched. Correct it, or give that folder as a PATH"
            )
        policies.append(policy)
    return policies


def anchored(pattern: str, folder: Path) -> str:
    """Resolve a relative `match.paths` entry against the folder, unless it starts with a glob."""
    return pattern if pattern.startswith(tuple("/~*?[")) else os.path.normpath(folder / pattern)


def dump_policy(policy: Policy) -> str:
    """Return the policy as TOML that inherits nothing."""
    import tomli_w

    return tomli_w.dumps({"version": policy.version, "base": NO_BASE} | _as_table(policy))


def decode_toml(text: str, type: type[T], source: object, version: int) -> T:
    return _convert(_parse(text, source, version), type, source)


def _inherited(name: str, own: Table) -> Table:
    """Return the base's settings, without those that served a rule which the file has changed."""
    base = load_policy(name)
    if own.get("score", {}).get("version") == 1:
        base = base.with_score_1()
    table = _as_table(replace(base, name="", description=""))
    for key in ("tier1", "tier2", "tier3"):
        if "score" not in own.get(key, {}).get("rules", table[key]["rules"]):
            table[key].pop("threshold", None)
    if own.get("scope", {}).get("pushes", "forced") != "forced":
        table.get("scope", {}).pop("allow_lease", None)
    tier3 = own.get("tier3", {})
    asks = "rules" in tier3 or "threshold" in tier3 or tier3.get("needs_calibration") is False
    return table | {"arm_tier3": asks or name != "default"}


def _merged(base: Table, own: Table) -> Table:
    """Merge tables key by key. Any other value replaces the base's."""
    tables = {key for key, value in base.items() if isinstance(value, dict) and key in own}
    return base | own | {key: _merged(base[key], own[key]) for key in tables}


def _with_real_paths(policy: Policy) -> Policy:
    # Path's own methods raise on an unknown user, and on a loop of links.
    paths = [os.path.expanduser(path) for path in policy.match.paths]  # noqa: PTH111
    paths += [os.path.realpath(path) for path in paths if path.startswith("/")]
    return replace(policy, match=replace(policy.match, paths=tuple(dict.fromkeys(paths))))


def _overlap(patterns: Sequence[str], watched: Sequence[Path]) -> bool:
    """Whether a pattern may match something that is watched, going by its start."""
    starts = [re.split(r"[*?[]", pattern.rstrip("/") + "/")[0] for pattern in patterns]
    roots = [name(path).rstrip("/") + "/" for path in watched for name in (str, os.path.realpath)]
    return any(a.startswith(b) or b.startswith(a) for a in starts for b in roots)


def _parse(text: str, source: object, version: int) -> Table:
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{source}: not TOML: {error}") from None
    if table.get("version") != version:
        found = repr(table["version"]) if "version" in table else "missing"
        raise UsageError(f"{source}: version: is {found}; this release reads `version = {version}`")
    return table


def _convert(table: Table, type: type[T], source: object) -> T:
    try:
        return msgspec.convert(table, type)
    except msgspec.ValidationError as error:
        raise UsageError(f"{source}: {_with_key_first(str(error))}") from None


def _with_key_first(message: str) -> str:
    problem, _, where = message.partition(" - at `$.")
    key = where.removesuffix("`")
    if field := re.fullmatch(r"Object (contains unknown|missing required) field `(.*)`", problem):
        key = f"{key}.{field[2]}".lstrip(".")
        problem = "unknown key" if field[1] == "contains unknown" else "is missing"
    return f"{key}: {problem}" if key else problem


def _as_table(policy: Policy) -> Table:
    # The score's version is always written, since a calibration depends on it.
    table = msgspec.to_builtins(policy) | {"score": msgspec.to_builtins(policy.score)}
    return _without_nulls(table)


def _without_nulls(table: Table) -> Table:
    """Leave out the keys whose value is None, since TOML has no null."""
    return {
        key: _without_nulls(value) if isinstance(value, dict) else value
        for key, value in table.items()
        if value is not None
    }
