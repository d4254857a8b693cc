"""Uploads the files of an export to a URL, within the time that a shutdown has."""

import os
import tempfile
import time
from collections.abc import Iterable
from itertools import count
from typing import IO
from urllib.parse import parse_qs, urlsplit, urlunsplit

from turnwatch import network
from turnwatch.alerts.receivers.http import retry_after
from turnwatch.clock import Clock

RETRY_SECONDS = 20  # All files share this time, since a pod's grace period is 90 s.
TIMEOUT_SECONDS = 5
# One of these is in the query of a URL that S3 or Google Cloud Storage signed for one object.
_PRESIGNED = {"x-amz-signature", "x-goog-signature", "awsaccesskeyid", "googleaccessid"}


class Bucket:
    def __init__(self, url: str, clock: Clock) -> None:
        self._url = url
        self._clock = clock
        # A pause that one file is asked for holds for the next. This thread really waits it out,
        # so these times are by the system's clock.
        self._quiet_until = time.monotonic()
        self._deadline = self._quiet_until + RETRY_SECONDS
        self._cause = ""
        query = parse_qs(urlsplit(url).query.lower())
        self.takes_one_file = not _PRESIGNED.isdisjoint(query) or query.get("sr") == ["b"]
        # Azure requires this one. Any other would spoil a signature that was made without it.
        self._headers = {"x-ms-blob-type": "BlockBlob"} if "sig" in query else {}
        if not self.takes_one_file:
            self._headers["content-type"] = "application/jsonl"
            if token := os.environ.get("TURNWATCH_EXPORT_TOKEN"):
                self._headers["authorization"] = f"Bearer {token}"

    def put(self, name: str, content: Iterable[bytes]) -> None:
        parts = urlsplit(self._url)
        below = urlunsplit(parts._replace(path=f"{parts.path.rstrip('/')}/{name}"))
        # The body goes through a file, since object stores want its length first.
        with tempfile.TemporaryFile() as body:
            body.writelines(content)
            self._send(self._url if self.takes_one_file else below, body)

    def _send(self, url: str, body: IO[bytes]) -> None:
        for attempt in count():
            if self._quiet_until > self._deadline:
                break
            time.sleep(max(self._quiet_until - time.monotonic(), 0))
            body.seek(0)
            pause = 0.5 * 2**attempt
            try:
                with network.client(url, timeout=TIMEOUT_SECONDS) as http:
                    reply = http.put(url, content=body, headers=self._headers)
            except network.FAILURES as error:
                # Its text may hold the URL, which may be a secret.
                self._cause = type(error).__name__
            else:
                if reply.is_success:
                    return
                self._cause = f"the server answered {reply.status_code}"
                if not (reply.is_server_error or reply.status_code in (408, 429)):
                    break
                pause = max(
                    pause, retry_after(reply.headers.get("retry-after", ""), self._clock.now())
                )
            self._quiet_until = time.monotonic() + pause
        raise OSError(self._cause)
