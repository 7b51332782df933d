"""Takes the API's port, if it is safe to."""

import errno
import os
import socket
from ipaddress import ip_address

import structlog

from memrouter.errors import SetupError
from memrouter_consumer.http.settings import HttpSettings

log = structlog.get_logger()


def listen(settings: HttpSettings) -> socket.socket | None:
    """None if the API is off, or another process has its default port."""
    host, port = settings.http_host, settings.http_port
    if not port:
        return None
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise SetupError(f"http_host: {host} is no address; give one without a port") from None
    # IPv4 first, which more clients try for a name such as localhost.
    family, *_, address = min(found, key=lambda each: each[0])
    if not (ip_address(address[0]).is_loopback or settings.api_keys):
        raise SetupError(
            f"on {host} the HTTP API would be open to the network; set api_keys, "
            "or leave http_host at 127.0.0.1"
        )
    try:
        listener = socket.create_server(address, family=family, backlog=1_024)
    except OSError as error:
        if error.errno == errno.EADDRINUSE and "http_port" not in settings.model_fields_set:
            log.warning("no HTTP API, since its port is taken; set http_port", port=port)
            return None
        cause = os.strerror(error.errno or 0)
        raise SetupError(
            f"cannot listen on {host} port {port} ({cause}); change http_host or http_port"
        ) from None
    # Connections inherit this. Without it, each reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
