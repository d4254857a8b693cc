"""What an agent runs at each hook: `python -I -S hook.py URL [AGENT [EVENT]]`.

On any fault it lets the agent go on. It runs at every tool call, so it imports nothing of ours,
and only C modules: `json`, `socket` and `os` would cost more than all the rest.
"""

import _json
import _socket
import posix
import sys
import time

DEFAULT_URL = "http://127.0.0.1:9747"
TIMEOUT_SECONDS = 3.0
# The agents' names for what is sent, and ours. A tool's input and output stay here.
SENT = {
    "session_id": "session_id",
    "sessionId": "session_id",
    "hook_event_name": "hook_event_name",
    "agent_id": "agent_id",
    "agentId": "agent_id",
    "stop_hook_active": "stop_hook_active",
    "last_assistant_message": "last_assistant_message",
    "prompt_response": "last_assistant_message",
}


class _Decoding:
    strict = False
    object_hook = object_pairs_hook = None
    parse_float = parse_int = parse_constant = float


def relay(arguments: list[str]) -> None:
    # `turnwatch run` tells its agent where it listens, which is nearer than the installed address.
    url = posix.environ.get(b"TURNWATCH_URL", b"") or next(iter(arguments), DEFAULT_URL).encode()
    try:
        payload = _parsed(sys.stdin.buffer.read())
        fields: dict[str, object] = dict(
            zip(("agent", "hook_event_name"), arguments[1:], strict=False)
        )
        fields |= {ours: payload[theirs] for theirs, ours in SENT.items() if theirs in payload}
        if _parsed(answer := _post(url, _encoded(fields))):
            posix.write(1, answer + b"\n")
    except Exception:
        return


def _parsed(data: bytes) -> dict[str, object]:
    scan = _json.make_scanner(_Decoding)  # type: ignore[arg-type]
    return {**scan(data.decode(errors="replace").lstrip(), 0)[0]}


def _encoded(fields: dict[str, object]) -> bytes:
    members = (
        f'"{name}":{_json.encode_basestring_ascii(value) if isinstance(value, str) else "true"}'
        for name, value in fields.items()
        if value
    )
    return f"{{{','.join(members)}}}".encode()


def _post(url: bytes, body: bytes) -> bytes:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    scheme, _, rest = url.rstrip(b"/").partition(b"://")
    site, slash, path = rest.partition(b"/")
    link = _connected(site, secure=scheme.lower() == b"https")
    # A reply to HTTP/1.0 is never in chunks, and ends with the connection.
    link.sendall(
        b"POST %b/hook HTTP/1.0\r\nhost: %b\r\ncontent-type: application/json\r\n"
        b"content-length: %d\r\n\r\n%b" % (slash + path, site, len(body), body)
    )
    reply = b""
    while True:
        link.settimeout(max(deadline - time.monotonic(), 0))
        if not (chunk := link.recv(65536)):
            break
        reply += chunk
    link.close()
    head, _, answer = reply.partition(b"\r\n\r\n")
    return answer if head.split()[1] == b"200" else b"{}"


def _connected(site: bytes, *, secure: bool) -> _socket.socket:
    host, _, port = site.rpartition(b":")
    if not port.isdigit():
        host, port = site, b"443" if secure else b"80"
    host = host.strip(b"[]")
    if secure:
        import socket
        import ssl

        plain = socket.create_connection((host.decode(), int(port)), TIMEOUT_SECONDS)
        return ssl.create_default_context().wrap_socket(plain, server_hostname=host.decode())
    for family, kind, _number, _name, address in _socket.getaddrinfo(
        host, port, 0, _socket.SOCK_STREAM
    ):
        try:
            link = _socket.socket(family, kind)
            link.settimeout(TIMEOUT_SECONDS)
            link.connect(address)
        except OSError:
            continue
        return link
    raise ConnectionError


if __name__ == "__main__":
    relay(sys.argv[1:])
    posix._exit(0)  # nothing is buffered, and tidying up takes time
