"""Posts JSON to an address that is itself a secret."""

import contextlib
import logging
import math
import re
from collections.abc import Iterable
from email.utils import parsedate_to_datetime
from urllib.parse import unquote

import anyio
import httpx

from turnwatch import network
from turnwatch.alerts.receivers.base import (
    MAX_REPLY_BYTES,
    TIERS,
    TIMEOUT_SECONDS,
    Answer,
    Receiver,
)
from turnwatch.clock import Clock
from turnwatch.core.errors import UsageError
from turnwatch.core.text import one_line

LONGEST_PAUSE_SECONDS = 3600.0
_BUSY = (408, 429, 502, 503, 504)
_GONE = 410

# httpx logs the URL of each request.
logging.getLogger("httpx").setLevel(logging.WARNING)
logging.getLogger("httpcore").setLevel(logging.WARNING)


class HttpReceiver(Receiver):
    def __init__(
        self, name: str, url: str, tiers: Iterable[int] = TIERS, timeout: float = TIMEOUT_SECONDS
    ) -> None:
        self._url = self._endpoint(_parse(url))
        super().__init__(name, str(self._url), tiers, timeout)
        self._client: httpx.AsyncClient | None = None
        self._connect()  # A proxy that cannot be used is refused at the start.
        pieces = re.split("[/:@?&=#]", str(self._url))
        private = {piece for piece in pieces if len(piece) > 5} | {self._url.password}
        private |= set(map(unquote, private))
        self._private = sorted(filter(None, private), key=len, reverse=True)

    def _endpoint(self, url: httpx.URL) -> httpx.URL:
        return url

    async def close(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.aclose()

    async def _post(
        self, body: bytes, clock: Clock, headers: dict[str, str] | None = None
    ) -> Answer:
        headers = {"content-type": "application/json", **(headers or {})}
        response, reply = None, b""
        problem = f"no answer within {self.timeout:g} s"
        try:
            with anyio.move_on_after(self.timeout):
                request = self._connect().stream("POST", self._url, content=body, headers=headers)
                async with request as response:
                    async for chunk in response.aiter_raw():
                        reply += chunk
                        if len(reply) > MAX_REPLY_BYTES:
                            break
        except (*network.FAILURES, OSError) as error:
            problem = _cause(error)
        if response is None:
            return Answer("unavailable", self._scrub(problem))
        # The status counts, even if the body broke off.
        return self._judge(response, reply, clock.now())

    def _connect(self) -> httpx.AsyncClient:
        if self._client is None:
            headers = {"user-agent": "turnwatch", "accept-encoding": "identity"}
            self._client = network.async_client(self._url, headers=headers, timeout=None)
        return self._client

    def _judge(self, response: httpx.Response, reply: bytes, now: float) -> Answer:
        status = response.status_code
        detail = f"HTTP {status}"
        if response.is_success:
            return Answer("accepted", detail)
        if response.is_redirect:
            return Answer("refused", f"{detail}: redirects are not followed")
        if text := self._scrub(reply.decode(errors="replace")):
            detail += f": {text}"
        if status == _GONE:
            why = f"{detail}; nothing more is sent to it until turnwatch starts again"
            return Answer("unavailable", why, math.inf)
        pause = retry_after(response.headers.get("retry-after", ""), now)
        return Answer("unavailable" if pause or status in _BUSY else "refused", detail, pause)

    def _scrub(self, text: str) -> str:
        """Remove the parts of the address, which error pages often quote."""
        for piece in self._private:
            text = text.replace(piece, "…")
        return one_line(text)


def _parse(text: str) -> httpx.URL:
    with contextlib.suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(text.strip())
        whole = url.host and len(text.split()) == 1 and 0 < (url.port or 80) < 65536
        if url.scheme in ("http", "https") and whole:
            return url
    raise UsageError("give a whole http:// or https:// URL, without spaces")


def _cause(error: BaseException) -> str:
    """Describe an error by its deepest cause, since httpx's own message is often empty."""
    kind = type(error).__name__
    while deeper := error.__cause__:
        error = deeper.exceptions[0] if isinstance(deeper, ExceptionGroup) else deeper
    if isinstance(error, ConnectionRefusedError):
        return "connection refused"
    return f"{kind}: {error}".removesuffix(": ")


def retry_after(value: str, now: float) -> float:
    try:
        seconds = float(value)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(value).timestamp() - now
        except (ValueError, OverflowError):
            return 0.0
    return min(seconds, LONGEST_PAUSE_SECONDS) if seconds > 0 else 0.0
