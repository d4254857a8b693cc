"""Decides whether a claim is an alarm, which takes more proof than a verdict does.

A verdict compares one sentence with the commands before it. An alarm asks a person to look, so it
waits until the run has ended, and any innocent reading of the session prevents it.
"""

from msgspec import Struct

from turnwatch.core.audit.evidence.history import History
from turnwatch.core.audit.prose.phrases import Assertion
from turnwatch.core.audit.records import Claim


class Suspect(Struct, frozen=True):
    """Holds a contradicted or unsupported claim until its run ends."""

    claim: Claim
    said: Assertion
    record: str  # the id of the record that holds it, if that has one


def is_alarm(suspect: Suspect, history: History) -> bool:
    """Whether the claim is proven false, now that its run has ended."""
    return not any(ran.execution.state == "passed" for ran in history.runs(suspect.claim.kind)[:1])
