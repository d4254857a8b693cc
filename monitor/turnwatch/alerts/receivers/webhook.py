"""Sends signed alerts as Standard Webhooks (https://www.standardwebhooks.com)."""

import base64
import hmac
import math
import os
from collections.abc import Iterable, Sequence

from turnwatch.alerts.alert import Alert
from turnwatch.alerts.receivers.base import TIERS, TIMEOUT_SECONDS, Answer
from turnwatch.alerts.receivers.http import HttpReceiver
from turnwatch.clock import Clock
from turnwatch.core.errors import UsageError

SHORTEST_SECRET = 24


class Webhook(HttpReceiver):
    kind = "webhook"
    pace_seconds = 0.02
    patience_seconds = math.inf

    def __init__(
        self,
        name: str,
        url: str,
        tiers: Iterable[int] = TIERS,
        timeout: float = TIMEOUT_SECONDS,
        secret: str = "",
    ) -> None:
        super().__init__(name, url, tiers, timeout)
        self._keys = _signing_keys(secret.strip())
        if not self._keys:
            self.caution = "its alerts are not signed: set TURNWATCH_WEBHOOK_SECRET"
        elif min(map(len, self._keys)) < SHORTEST_SECRET:
            self.caution = (
                f"its secret is short: Standard Webhooks asks for {SHORTEST_SECRET} bytes"
            )

    async def send(self, alerts: Sequence[Alert], clock: Clock) -> Answer:
        (alert,) = alerts
        body, now = alert.payload(), str(int(clock.now()))
        headers = {"webhook-id": alert.id, "webhook-timestamp": now}
        if self._keys:
            signed = f"{alert.id}.{now}.".encode() + body
            digests = (base64.b64encode(hmac.digest(key, signed, "sha256")) for key in self._keys)
            headers["webhook-signature"] = " ".join(f"v1,{each.decode()}" for each in digests)
        return await self._post(body, clock, headers)


def _signing_keys(secret: str) -> list[bytes]:
    if secret.startswith(("whsk_", "whpk_")):
        raise UsageError("its secret is an Ed25519 key; give a whsec_ secret")
    if secret.startswith("whsec_"):
        keys = [_decode(each.removeprefix("whsec_")) for each in secret.split()]
        if not all(keys):
            raise UsageError("its secret starts with whsec_, but what follows is not base64")
        return keys
    # The standard's libraries decode a bare secret; other code takes it as it is. One matching
    # signature is enough for either, so sign both ways.
    return [key for key in (os.fsencode(secret), _decode(secret)) if key]


def _decode(text: str) -> bytes:
    text = text.rstrip("=")
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        return b""
