"""Defines what every receiver provides, and what it can answer."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Final, Literal

from msgspec import Struct

from turnwatch.alerts.alert import Alert
from turnwatch.clock import Clock
from turnwatch.core.text import one_line

TIERS: Final = (2, 3)
# So many bytes of a refusal are read: far more than is shown, so that redaction sees whole secrets.
MAX_REPLY_BYTES = 65_536
TIMEOUT_SECONDS = 15.0


class Answer(Struct, frozen=True):
    # "refused" may be about this one message, so the others go first; "unavailable" is about all.
    outcome: Literal["accepted", "refused", "unavailable"]
    detail: str  # It is logged, so it never holds the address.
    retry_after: float = 0.0


class Receiver(ABC):
    kind: ClassVar[str]
    # People read it, so a storm of alerts is sent as digests.
    digests: ClassVar[bool] = False
    # It forgets an alert unless that is sent again, and is told when the alert is over.
    repeats: ClassVar[bool] = False
    batch: ClassVar[int] = 1  # One request may carry so many alerts.
    pace_seconds: ClassVar[float] = 0.0  # Requests are at least this far apart.
    # An alert that is older than this, and fails once more, is dropped.
    patience_seconds: ClassVar[float] = 86400.0

    def __init__(self, name: str, address: str, tiers: Iterable[int], timeout: float) -> None:
        self.name = name
        self.tiers = frozenset(tiers)
        self.timeout = timeout
        self.caution = ""  # This is a warning about its set-up, for the log.
        # The key is the same for every sidecar that has this address. The address may hold a
        # password, so the hash is a slow one.
        hashed = hashlib.pbkdf2_hmac(
            "sha256", address.encode(errors="backslashreplace"), b"turnwatch receiver", 10_000
        )
        self.key = f"{self.kind}-{hashed[:8].hex()}"

    @abstractmethod
    async def send(self, alerts: Sequence[Alert], clock: Clock) -> Answer:
        """Make one attempt with at most `batch` alerts, within `timeout`."""

    async def attempt(self, alerts: Sequence[Alert], clock: Clock) -> Answer:
        """Call `send`, and turn any fault into a refusal so that it cannot end the sidecar."""
        try:
            return await self.send(alerts, clock)
        except Exception as error:  # Its message might quote the address.
            return Answer("refused", f"could not be sent: {type(error).__name__}")

    async def close(self) -> None:  # noqa: B027
        """Let go of connections. It can still send afterwards."""


def shown(data: dict[str, Any], key: str, limit: int = 500) -> str:
    """Return one field of an alert as a line of text, which is empty if there is no such field."""
    value = data.get(key)
    if isinstance(value, float):
        return f"{value:.4g}"
    return "" if value is None else one_line(str(value), limit)
