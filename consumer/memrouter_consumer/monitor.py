"""`/metrics`, `/healthz` and `/readyz`, on a port of their own."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import ThreadingHTTPServer

import structlog
from prometheus_client import MetricsHandler

from memrouter.errors import SetupError
from memrouter_consumer.settings import Settings

log = structlog.get_logger()

# None if all is well, else what is not.
Probe = Callable[[], str | None]


@contextmanager
def monitoring(settings: Settings, stuck: Probe, unready: Probe) -> Iterator[None]:
    probes = {"/healthz": stuck, "/readyz": unready}

    class Handler(MetricsHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                return super().do_GET()
            problem = probes[path]() if path in probes else "not found"
            self.send_response(404 if path not in probes else 503 if problem else 200)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(f"{problem or 'ok'}\n".encode())
            return None

    address = settings.monitor_host, settings.monitor_port
    server = None
    try:
        server = ThreadingHTTPServer(address, Handler) if settings.monitor_port else None
    except OSError as error:
        problem = f"cannot serve metrics on {address[0]}:{address[1]} ({error.strerror})"
        # Several workers may share a host without anyone having asked for metrics.
        if settings.model_fields_set & {"monitor_host", "monitor_port"}:
            raise SetupError(f"{problem}; check monitor_host and monitor_port") from None
        log.warning(problem)
    if server is None:
        yield
        return
    with server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
