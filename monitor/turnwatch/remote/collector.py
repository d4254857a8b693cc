"""Asks a fleet's collector over HTTP, with the operator's token."""

import os
from collections.abc import Iterator
from typing import Self, TypeVar

import httpx
import msgspec

from turnwatch import network
from turnwatch.core.errors import TurnwatchError, UsageError
from turnwatch.core.fleet import ExportPage

T = TypeVar("T")

WAIT_SECONDS = 120


class Collector:
    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        if not self.url.startswith(("http://", "https://")):
            raise UsageError(f"--collector takes an http or https URL, not {url!r}")
        if not (token := os.environ.get("TURNWATCH_TOKEN", "").strip()):
            raise UsageError(f"TURNWATCH_TOKEN must hold the operator's token of {self.url}")
        headers = {b"authorization": b"Bearer " + os.fsencode(token)}
        self._http = network.client(self.url, headers=headers, timeout=WAIT_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def post(self, path: str, body: object, answer: type[T]) -> T:
        return self._ask(path, answer, {}, msgspec.json.encode(body))

    def export(self, path: str, item: type[T], **query: str) -> Iterator[T]:
        for page in self.pages(path, item, **query):
            yield from page.items

    def pages(self, path: str, item: type[T], **query: str) -> Iterator[ExportPage[T]]:
        kind = ExportPage[item]  # type: ignore[valid-type]
        while True:
            page = self._ask(path, kind, query, None)
            yield page
            if page.next is None:
                return
            query["after"] = page.next

    def _ask(self, path: str, answer: type[T], query: dict[str, str], body: bytes | None) -> T:
        try:
            reply = self._http.request(
                "GET" if body is None else "POST",
                self.url + path,
                params=query,
                content=body,
                headers={"content-type": "application/json"},
            )
        except network.FAILURES as error:
            raise TurnwatchError(f"no collector answers at {self.url}: {error}") from None
        if reply.status_code != 200:
            raise TurnwatchError(self._refusal(reply))
        try:
            return msgspec.json.decode(reply.content, type=answer)
        except msgspec.DecodeError as error:
            raise TurnwatchError(f"{self.url} is no collector of this release: {error}") from None

    def _refusal(self, reply: httpx.Response) -> str:
        if reply.status_code == 401:
            return f"TURNWATCH_TOKEN is not the operator's token of {self.url}"
        if reply.status_code in (404, 405):
            return f"what answers at {self.url} is no collector, or one of an earlier release"
        try:
            return str(reply.json()["error"])
        except (ValueError, KeyError, TypeError):
            return f"{self.url} answered {reply.status_code}"
