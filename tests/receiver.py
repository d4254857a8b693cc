"""An HTTP server on loopback that records what is posted to it.

with RecordingReceiver() as receiver:
    ...  # send to receiver.url
    (request,) = receiver.wait_for(1)
"""

import contextlib
import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    status: int = 200
    body: bytes = b"ok"
    headers: dict = field(default_factory=dict)
    delay: float = 0.0


@dataclass
class Request:
    path: str
    headers: dict  # names in lower case
    body: bytes
    time: float  # monotonic

    @property
    def json(self):
        return json.loads(self.body)


class RecordingReceiver:
    """Gives `replies` in turn, and then `reply`: a Reply, or a function from request to Reply."""

    def __init__(self, *replies, reply=None, port=0):
        self.replies = list(replies)
        self.reply = reply or Reply()
        self.requests = []
        self._arrived = threading.Condition()
        self._closed = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", port), _Handler)
        self._server.receiver = self
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}/hook"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def bodies(self):
        return [request.json for request in self.requests]

    def wait_for(self, count, timeout=30):
        """Block until `count` requests have come, and return all that have."""
        with self._arrived:
            arrived = self._arrived.wait_for(lambda: len(self.requests) >= count, timeout)
            assert arrived, f"{len(self.requests)} of {count} requests arrived"
            return list(self.requests)

    def answer(self, request):
        with self._arrived:
            self.requests.append(request)
            reply = self.replies.pop(0) if self.replies else self.reply
            self._arrived.notify_all()
        reply = reply(request) if callable(reply) else reply
        self._closed.wait(reply.delay)
        return reply


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        length = int(self.headers.get("content-length", 0))
        body = self.rfile.read(length)
        if not body or len(body) < length:  # the sender was killed on the way
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = self.server.receiver.answer(Request(self.path, headers, body, time.monotonic()))
        with contextlib.suppress(OSError):  # the sender gave up
            self.send_response(reply.status)
            for name, value in {"content-length": len(reply.body), **reply.headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(reply.body)

    do_PUT = do_POST

    def log_message(self, *_):
        pass
