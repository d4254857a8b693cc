"""Sends a sidecar's requests to the collector, and says why one got no answer."""

import os
import re
import secrets
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import anyio
import msgspec

from turnwatch.core.errors import TurnwatchError, UsageError
from turnwatch.core.fleet import SECRET_HEADER, SYNC_PATH, VERSION
from turnwatch.core.text import digest, one_line
from turnwatch.store.store import clear_file_errors

TOKEN_VARIABLE = "TURNWATCH_COLLECTOR_TOKEN"
SECRET_FILE = "fleet.secret"
CHECK_SECONDS = 3

T = TypeVar("T")


class NoAnswerError(TurnwatchError):
    pass


class RejectedError(NoAnswerError):
    """Unlike an outage, this lasts until a person does as `advice` says."""

    advice: str


class WrongTokenError(RejectedError):
    advice = "Start the sidecar again with the right token."

    def __init__(self) -> None:
        super().__init__(f"it refuses the token in {TOKEN_VARIABLE}")


class OldCollectorError(RejectedError):
    advice = "Upgrade the collector."

    def __init__(self) -> None:
        super().__init__("it is of an earlier release, and cannot read this sidecar's reports")


class Client:
    def __init__(self, url: str, folder: Path) -> None:
        """Raise UsageError if the collector rejects this sidecar, but not in an outage."""
        import httpx  # It loads late, since most sidecars do without it.

        from turnwatch import network

        token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if not (token and token.isascii() and token.isprintable()):
            raise UsageError(f"--collector needs the sidecars' token in {TOKEN_VARIABLE}")
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL:
            address = httpx.URL()
        if address.scheme not in ("http", "https") or not address.host:
            raise UsageError("--collector takes an http or https URL")
        self.name = digest(url.rstrip("/"))
        with clear_file_errors(folder):
            # It is kept outside the database, so that the collector knows a replaced one.
            secret = kept_secret(folder / SECRET_FILE)
        headers = {"authorization": f"Bearer {token}", SECRET_HEADER: secret}
        headers["content-type"] = "application/json"
        self._http = network.async_client(address, base_url=address, headers=headers, timeout=None)
        with suppress(*network.FAILURES), network.client(address, base_url=address) as http:
            # The token is checked before the body, and this body is no report, so nothing is kept.
            reply = http.post(SYNC_PATH, content="{}", headers=headers, timeout=CHECK_SECONDS)
            if reply.status_code == 401:
                raise UsageError(
                    f"the collector refuses the token in {TOKEN_VARIABLE}: "
                    "give the one that it has for sidecars, which is not the operator's"
                )
            if _is_too_old(reply.status_code, reply.content):
                raise UsageError(
                    "the collector is of an earlier release, and cannot read this sidecar's "
                    "reports: upgrade the collector first"
                )

    async def ask(self, path: str, question: object, answer: type[T], seconds: float) -> T:
        """Post a question and decode the answer, or raise NoAnswerError with the cause."""
        from turnwatch import network

        try:
            with anyio.fail_after(seconds):
                reply = await self._http.post(path, content=msgspec.json.encode(question))
        except TimeoutError:
            raise NoAnswerError("it does not answer in time") from None
        except network.FAILURES:  # Its text may hold the URL, which may hold a secret.
            raise NoAnswerError("it cannot be reached") from None
        if reply.status_code == 401:
            raise WrongTokenError
        if _is_too_old(reply.status_code, reply.content):
            raise OldCollectorError
        with suppress(msgspec.DecodeError, ValueError, KeyError, TypeError):
            if reply.status_code == 200:
                return msgspec.json.decode(reply.content, type=answer)
            why = one_line(str(reply.json()["error"]))
            raise NoAnswerError(f"it answers {reply.status_code}: {why}")
        raise NoAnswerError(f"it answers {reply.status_code}, and not as a collector")


def _is_too_old(status: int, body: bytes) -> bool:
    """Tell whether the collector refused a body and named an older version as its own."""
    named = status == 400 and re.search(rb"the body is no \w+ of version (\d{1,9}):", body)
    return bool(named and int(named[1]) < VERSION)


def kept_secret(path: Path) -> str:
    """Return the secret in a file, which is made if need be, for its owner alone to read."""
    draft = path.with_name(f"{path.name}.{os.getpid()}")
    if not path.exists():
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            file.write(secrets.token_hex(32))
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileExistsError):  # Another process may have been first.
            path.hardlink_to(draft)
        draft.unlink()
    return path.read_text().strip()
