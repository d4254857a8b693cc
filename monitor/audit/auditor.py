"""One transcript: events in, judged claims out."""

from collections.abc import Sequence

from monitor.audit.records import Claim
from monitor.audit.settings import AuditSettings
from monitor.events import Event


class Auditor:
    def __init__(self, settings: AuditSettings) -> None:
        self._settings = settings

    def feed(self, event: Event) -> Sequence[Claim]:
        return ()
