"""An agent runs this script at each hook, as `python -I -S program.py URL AGENT EVENT`.

On any fault it lets the agent go on. It runs at every tool call, so it imports nothing of ours,
and speaks HTTP itself, since importing `http.client` would cost more than all the rest.
"""

import json
import os
import socket
import sys
import time

# In GitHub Actions, Gemini CLI hides variables from its hooks unless they have this prefix.
GEMINI_PREFIX = "GEMINI_CLI_"
TIMEOUT_SECONDS = 3.0
# This maps the agents' names for the fields that are sent to ours. A tool's input and output are
# not sent, nor is Gemini's `prompt_response`, which repeats claims that were true when made.
SENT = {
    "session_id": "session_id",
    "sessionId": "session_id",
    "hook_event_name": "hook_event_name",
    "agent_id": "agent_id",
    "agentId": "agent_id",
    "stop_hook_active": "stop_hook_active",
    "last_assistant_message": "last_assistant_message",
}
# These answers mean a wrong address or token, which no later call will mend.
TURNED_AWAY = (b"401", b"403", b"404", b"405")


def relay(url: str, agent: str, event: str) -> None:
    """Send the event on standard input to the sidecar, and print its answer."""
    url = _variable("TURNWATCH_URL") or url
    try:
        payload = json.loads(sys.stdin.buffer.read().decode(errors="replace"), strict=False)
        fields = {"agent": agent, "hook_event_name": event}
        fields |= {ours: payload[theirs] for theirs, ours in SENT.items() if payload.get(theirs)}
        body = json.dumps(fields, ensure_ascii=False).encode(errors="replace")
        if json.loads(answer := _post(url, body)):
            sys.stdout.buffer.write(answer + b"\n")
    except ConnectionRefusedError:
        pass  # The hooks stay installed while no sidecar runs.
    except OSError as error:
        print(f"turnwatch: the hook got no answer from {url}: {error}", file=sys.stderr)
    except Exception as error:
        message = f"turnwatch: the hook failed: {type(error).__name__}: {error}"
        print(message, file=sys.stderr)
        # An agent may hide the standard error of a hook that lets it go on.
        print(json.dumps({"systemMessage": message}))


def _variable(name: str) -> str:
    return (os.environ.get(name) or os.environ.get(GEMINI_PREFIX + name, "")).strip()


def _post(url: str, body: bytes) -> bytes:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    scheme, _, rest = url.rstrip("/").partition("://")
    site, slash, path = rest.partition("/")
    token = _variable("TURNWATCH_POST_TOKEN")  # needed from outside loopback
    bearer = f"authorization: Bearer {token}\r\n" if token else ""
    # A reply to HTTP/1.0 is never in chunks, and ends with the connection.
    request = (
        f"POST {slash}{path}/hook HTTP/1.0\r\nhost: {site}\r\n{bearer}"
        f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
    )
    reply = b""
    with _connect(site, secure=scheme.lower() == "https") as link:
        link.sendall(request.encode() + body)
        while chunk := link.recv(65536):
            reply += chunk
            link.settimeout(max(deadline - time.monotonic(), 0))
    head, _, answer = reply.partition(b"\r\n\r\n")
    status = b"".join(head.split()[1:2])
    if status in TURNED_AWAY:
        raise ValueError(
            f"{url} answered {status.decode()}. The address, which TURNWATCH_URL overrides, must be"
            " a sidecar's and not a collector's. From another host, set TURNWATCH_POST_TOKEN"
        )
    if status != b"200":
        line = head.partition(b"\r\n")[0][:80].decode(errors="replace")
        raise OSError(f"the reply was {line!r}")
    return answer


def _connect(site: str, *, secure: bool) -> socket.socket:
    host, _, port = site.rpartition(":")
    if not port.isdigit():
        host, port = site, "443" if secure else "80"
    host = host.strip("[]")
    # The host is given as bytes, since text would make Python import the IDNA codec.
    link = socket.create_connection((host.encode(), int(port)), TIMEOUT_SECONDS)  # type: ignore[arg-type]
    if not secure:
        return link
    import ssl

    return ssl.create_default_context().wrap_socket(link, server_hostname=host)


if __name__ == "__main__":
    relay(*sys.argv[1:])
    sys.stdout.flush()
    os._exit(0)  # This skips the interpreter's clean-up, which takes time.
