"""A proxy on loopback, which takes every request to one port there, whatever host it names."""

import contextlib
import select
import socket
import socketserver
import threading


class Socks:
    """A SOCKS5 proxy without passwords. `hosts` has the names that it was asked for."""

    def __init__(self, port):
        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Handler)
        self._server.daemon_threads = True
        self._server.target = ("127.0.0.1", port)
        self.hosts = self._server.hosts = []
        self.address = f"127.0.0.1:{self._server.server_address[1]}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        client = self.request
        client.recv(257)
        client.sendall(b"\x05\x00")
        self.server.hosts.append(client.recv(262)[5:-2].decode())
        with contextlib.suppress(OSError), socket.create_connection(self.server.target) as target:
            client.sendall(b"\x05\x00\x00\x01" + bytes(6))
            other = {client: target, target: client}
            while True:
                for end in select.select(list(other), [], [])[0]:
                    if not (data := end.recv(65536)):
                        return
                    other[end].sendall(data)
