"""Decides who may ask, since the agent can reach loopback and so can any page in a browser.

The token is never a cookie, because browsers send cookies to every port of a host, even at another
site's request.
"""

import hmac
import ipaddress
import math
import os
import time
from urllib.parse import urlsplit

import structlog
from starlette.exceptions import HTTPException
from starlette.requests import Request

POST_VARIABLE = "TURNWATCH_POST_TOKEN"
WARNING_SECONDS = 60

log = structlog.get_logger()


def allowed_hosts() -> set[str]:
    public = urlsplit(os.environ.get("TURNWATCH_PUBLIC_URL", "")).hostname or ""
    named = os.environ.get("TURNWATCH_ALLOWED_HOSTS", "").lower().replace(",", " ").split()
    return {"localhost", public, *named} - {""}


def check_site(request: Request, hosts: set[str]) -> None:
    """Refuses other sites, and unknown host names, whose owner may point them at loopback."""
    host = request.headers.get("host", "")
    try:
        name = urlsplit(f"//{host}").hostname or ""
        if name not in hosts:
            ipaddress.ip_address(name)
    except ValueError:
        raise HTTPException(403, "this host name is not in TURNWATCH_ALLOWED_HOSTS") from None
    origin = request.headers.get("origin")
    if origin is not None and origin.partition("://")[2] != host:
        raise HTTPException(403, "requests from other sites are refused")
    if request.method != "GET" and request.headers.get("sec-fetch-site", "none") not in (
        "none",
        "same-origin",
    ):
        raise HTTPException(403, "requests from other sites are refused")


def has_token(request: Request, token: str) -> bool:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        given = request.query_params.get("token", "") if request.method == "GET" else ""
    return hmac.compare_digest(given.strip().encode(errors="replace"), token.encode())


class PostGuard:
    """Admits hooks, tasks and spans: from loopback, or with one of the tokens."""

    def __init__(self, *tokens: str) -> None:
        self._tokens = tokens
        self._warned = -math.inf

    def check(self, request: Request) -> None:
        if _is_from_loopback(request) or any(has_token(request, each) for each in self._tokens):
            return
        why = (
            f"from outside loopback, posting needs the sidecar's {POST_VARIABLE} as a bearer token"
        )
        # An agent that lacks the token goes unwatched, and its own log may have no reader.
        if time.monotonic() - self._warned > WARNING_SECONDS:
            self._warned = time.monotonic()
            log.warning(f"a post was refused: {why}", sender=request.client and request.client.host)
        raise HTTPException(401, why)


def _is_from_loopback(request: Request) -> bool:
    """Whether the sender is on this machine, and is no proxy that passes on another's request."""
    marks = ("forwarded", "x-forwarded-", "x-real-ip")
    if not request.client or any(name.startswith(marks) for name in request.headers):
        return False
    return ipaddress.ip_address(request.client.host).is_loopback
