"""A lane may be told again from its start, when a record comes late. What is news in it?"""

from monitor.core.events import Origin
from monitor.core.findings import Finding, Look, Triggered
from monitor.core.records import AboutRun, ClaimJudged


class Retelling:
    """Of one lane."""

    def __init__(self) -> None:
        self._held: list[Finding] = []
        self._read_before = 0
        self._repeating = self._stirred = False

    def begin_read(self, lines: int) -> None:
        """`lines` were read before."""
        self._read_before, self._repeating, self._stirred = lines, False, False

    def rewind(self) -> None:
        self._held.clear()
        self._repeating = True

    def is_live(self, at: Origin, by_itself: bool) -> bool:
        """All that follows a live record may read differently for it, and so is live too."""
        if at.line > self._read_before:
            self._repeating = False
            self._stirred |= by_itself
        return self._stirred

    def sift(self, at: Origin, findings: list[Finding]) -> list[Finding]:
        """What can be passed on now. The ledger keeps the first verdict that it is given."""
        if self._repeating:
            findings = [each for each in findings if not isinstance(each, Look | Triggered)]
        if not at.provisional:
            return findings
        self._held += filter(_may_change, findings)
        return [each for each in findings if not _may_change(each)]

    def release(self) -> list[Finding]:
        """Nothing more is expected."""
        held, self._held = self._held, []
        return held


def _may_change(finding: Finding) -> bool:
    if isinstance(finding, ClaimJudged):  # the audit contradicts nothing across a gap
        return finding.claim.verdict != "contradicted"
    return isinstance(finding, AboutRun)
