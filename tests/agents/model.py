"""A model on loopback that answers from scripts."""

import contextlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.agents.script import Delegate, Say, Script
from tests.agents.wire import Reply


class Model(ThreadingHTTPServer):
    """Speaks one driver's protocol, and calls its tools."""

    def __init__(self, driver):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.driver = driver
        self.url = f"http://127.0.0.1:{self.server_port}"
        self._scripts = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def script(self, *steps):
        self._scripts.append(Script(*steps))
        return self._scripts[-1]

    def reply(self, request):
        wire = self.driver.wire
        said = "\n".join(wire.prompts(request))
        asked = [script for script in self._scripts if script.marker in said]
        # A request for a title or a summary repeats the prompt, but offers no tools.
        if not (asked and wire.has_tools(request)):
            return Reply("Shipping weights")
        step = max(asked, key=lambda script: said.rfind(script.marker)).answer(request)
        if isinstance(step, Say):
            return self.driver.final(step.text, request)
        if isinstance(step, Delegate):
            return Reply(calls=self.driver.delegate(step))
        return Reply(step.say, (self.driver.call(step),), step.input_tokens)

    def close(self):
        for script in self._scripts:
            script.release()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        with contextlib.suppress(ConnectionError):  # the agent was stopped
            super().handle()

    def do_POST(self):
        wire, length = self.server.driver.wire, int(self.headers.get("content-length", 0))
        body = self.rfile.read(length)
        if len(body) < length or not re.match(wire.PATH, self.path):
            self.send_error(404)
            return
        reply = self.server.reply(json.loads(body))
        stream = "".join(map(_framed, wire.events(reply))).encode()
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("content-length", str(len(stream)))
        self.end_headers()
        self.wfile.write(stream)

    def log_message(self, *_):
        pass


def _framed(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"
