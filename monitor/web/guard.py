"""Who may ask. The agent can reach loopback, and so can any page in the user's browser.

The token is never a cookie: browsers send those to every port of a host, and on other sites' say.
"""

import hmac
import ipaddress
import os
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request


def allowed_hosts() -> set[str]:
    public = urlsplit(os.environ.get("TURNWATCH_PUBLIC_URL", "")).hostname or ""
    named = os.environ.get("TURNWATCH_ALLOWED_HOSTS", "").lower().replace(",", " ").split()
    return {"localhost", public, *named} - {""}


def check_site(request: Request, hosts: set[str]) -> None:
    """A name that is not ours may have been rebound to loopback by its owner."""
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
