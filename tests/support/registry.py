"""The few routes of Confluent's Schema Registry API that its client calls, on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.asked.append(self.headers)
        if server.failure:
            return self._reply(*server.failure)
        match unquote(urlsplit(self.path).path).split("/")[1:]:
            case ["schemas", "ids", id]:
                found = [each for each in server.schemas if each["id"] == int(id)]
            case ["subjects", subject, "versions", _]:
                found = [each for each in server.schemas if each["subject"] == subject]
        if not found:
            return self._reply(404, {"error_code": 40403, "message": "Schema not found"})
        return self._reply(200, found[-1])

    def do_POST(self):
        """Registers a schema, or finds it again."""
        schemas = self.server.schemas
        posted = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        posted["subject"] = unquote(urlsplit(self.path).path.split("/")[2])
        if not (known := [each for each in schemas if each | posted == each]):
            schemas += (known := [posted | {"id": len(schemas) + 1, "version": 1}])
        self._reply(200, known[0])

    def _reply(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def log_message(self, *_):
        pass


@contextmanager
def loopback_registry():
    """Set its `failure` to a status and a body to have every look-up get those."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.schemas, server.asked, server.failure = [], [], None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
