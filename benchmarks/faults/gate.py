"""A loopback proxy that can cut its connections: an outage, as its clients see one."""

import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit


def _pump(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


class _Relay(BaseRequestHandler):
    server: "Gate"

    def handle(self) -> None:
        if self.server.is_shut:
            return
        with socket.create_connection(self.server.target) as far:
            for end in (far, self.request):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.server.clients.add(self.request)
            threading.Thread(target=_pump, args=[far, self.request], daemon=True).start()
            _pump(self.request, far)
            self.server.clients.discard(self.request)


class Gate(ThreadingTCPServer):
    daemon_threads, block_on_close = True, False

    def __init__(self, url: str) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        parts = urlsplit(url)
        self.target = parts.hostname, parts.port or 6333
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.is_shut = False
        self.clients: set[socket.socket] = set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def shut(self) -> None:
        """A write under way may or may not have landed."""
        self.is_shut = True
        for client in list(self.clients):
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.shutdown()
        self.shut()
        self.server_close()
