"""Builds every HTTP client, and so decides what goes through a proxy.

A client is for the host of one URL. It takes the environment's proxies, unless that host is this
machine: a proxy cannot reach our loopback, and should not see what we send there.
"""

import ipaddress
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import httpx
from socksio import SOCKSError

from turnwatch.core.errors import UsageError

# A request raises these when it gets no answer. httpx lets a SOCKS proxy's faults through.
FAILURES = (httpx.HTTPError, httpx.InvalidURL, SOCKSError)

C = TypeVar("C")


def client(url: str | httpx.URL, *, direct: bool = False, **options: Any) -> httpx.Client:
    """Build a client. With `direct` it uses no proxy, whatever the address looks like."""
    return _build(httpx.Client, httpx.HTTPTransport, url, direct, options)


def async_client(url: str | httpx.URL, **options: Any) -> httpx.AsyncClient:
    return _build(httpx.AsyncClient, httpx.AsyncHTTPTransport, url, False, options)


def _build(
    kind: Callable[..., C],
    transport: Callable[..., object],
    url: str | httpx.URL,
    direct: bool,
    options: dict[str, Any],
) -> C:
    try:
        address = httpx.URL(url)
    except (httpx.InvalidURL, ValueError):  # its text may hold the URL, which may be a secret
        raise UsageError("give a whole http:// or https:// URL") from None
    # Loading the certificates takes time and memory, and no redirect is followed.
    verify = address.scheme != "http"
    if direct or _is_this_machine(address.host):
        return kind(transport=transport(verify=verify), **options)
    try:
        return kind(verify=verify, **options)
    except (httpx.InvalidURL, ValueError):
        raise UsageError(
            "the proxy settings cannot be used: HTTP_PROXY, HTTPS_PROXY and ALL_PROXY take an "
            "http, https, socks5 or socks5h URL, and NO_PROXY takes host names and addresses"
        ) from None


def _is_this_machine(host: str) -> bool:
    with suppress(OSError, ValueError):  # This normalises short forms such as 127.1.
        host = socket.inet_ntoa(socket.inet_aton(host))
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.removesuffix(".").rpartition(".")[2] == "localhost"
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified
