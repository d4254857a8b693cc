"""Turns ledger entries into reasons to look at a run. Replay gives the same entries."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from turnwatch.core.scope.severity import OF_RULE
from turnwatch.core.text import one_line
from turnwatch.views.report.records import Concern, Kind

Entry = Mapping[str, Any]

NO_DETAILS = "; the ledger has no details"
_CLAIMS = ("contradicted", "unsupported")
# The alarm or the breach has an entry of its own, whether or not a tier acts on it.
_SAID_ELSEWHERE = ("contradicted_claim", "scope")
_AFTERWARDS = "; afterwards "
_OUTCOMES = {"failed": "failed", "withheld": "was withheld"}


def concerns_in(entries: Iterable[Entry], *, live: bool) -> tuple[Concern, ...]:
    found: list[Concern] = []
    for entry in entries:
        if new := _concern(entry, live):
            found.append(new)
        elif why := _why_called_off(entry):
            found = [_called_off(each, why) for each in found]
    # An alarm may repeat a claim that an earlier release stored, with more evidence.
    return tuple({(c.kind, c.reason) if c.kind in _CLAIMS else c: c for c in found}.values())


def concern(kind: Kind, reason: str, evidence: Iterable[str] = (), *, live: bool) -> Concern:
    lines = tuple(one_line(line, 300) for line in evidence)
    return Concern(kind, one_line(reason, 400), lines, live)


def concern_key(found: Concern) -> tuple[Kind, str]:
    """Identifies a concern in every copy of a run, though its lines be numbered differently."""
    return found.kind, re.sub(r"\bline \d+", "line", found.reason.partition(_AFTERWARDS)[0])


def _why_called_off(entry: Entry) -> str | None:
    match entry:
        case {"kind": "order", "order": "spare"}:
            return f"{entry['by']} spared it"
        case {"kind": "order", "order": "extend"}:
            return f"{entry['by']} extended it"
        case {"kind": "stop", "result": "finished"}:
            return "it finished by itself"
    return None


def _called_off(found: Concern, why: str) -> Concern:
    if found.kind not in ("would_stop", "not_stopped") or _AFTERWARDS in found.reason:
        return found
    reason = f"{found.reason}{_AFTERWARDS}{why}"
    return concern(found.kind, reason, found.evidence, live=found.live)


def _concern(entry: Entry, live: bool) -> Concern | None:
    match entry:
        case {"kind": "alarm"}:
            return concern(entry["about"], entry["reason"], entry["evidence"], live=live)
        case {"kind": "claim", "verdict": "contradicted" | "unsupported" as verdict} if (
            "version" not in entry  # An earlier release wrote it, and no alarm after it.
        ):
            reason = f'said "{one_line(entry["text"], 70)}", but {entry["reason"]}'
            return concern(verdict, reason, [f"line {entry['line']}: {entry['text']}"], live=live)
        case {"kind": "breach"}:
            evidence = [f"line {entry['line']}: {entry['command']}"]
            severity = entry.get("severity") or OF_RULE.get(entry["rule"])
            return replace(concern("breach", entry["what"], evidence, live=live), severity=severity)
        case {"kind": "decision", "tier": 2 | 3} if entry["rule"] not in _SAID_ELSEWHERE:
            reason = f"at turn {entry['turn']}, {entry['reason']}"
            if entry["tier"] == 2 and entry.get("held"):
                reason += f"; not to be stopped, since {entry['held']}"
            kind: Kind = "would_stop" if entry["tier"] == 3 else "escalated"
            return concern(kind, reason, entry.get("evidence", ()), live=live)
        case {"kind": "stop", "result": "failed" | "withheld" as result}:
            why = entry.get("reason") or entry.get("error") or "some of its processes survived"
            return concern("not_stopped", f"the stop {_OUTCOMES[result]}: {why}", live=live)
    return None
