"""An endpoint that misbehaves on cue, which a real one will not."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class ScriptedEndpoint(ThreadingHTTPServer):
    """`reply` maps a request to the text to return, an HTTP status, or None to hang."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.keys = [], []
        self.reply = lambda request: 500
        self.closing = threading.Event()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.keys.append(self.headers["Authorization"])
        reply = self.server.reply(request)
        if reply is None:
            self.server.closing.wait()
            return
        failed = isinstance(reply, int)
        body = {"error": request} if failed else {"choices": [{"message": {"content": reply}}]}
        self.send_response(reply if failed else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
