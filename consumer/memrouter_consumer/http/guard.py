"""What every request passes first. It keeps other sites' pages away from the API."""

import re

import structlog
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from memrouter.errors import locate_crash
from memrouter_consumer.http.refusals import refuse
from memrouter_consumer.http.settings import HttpSettings

log = structlog.get_logger()

MAX_REQUESTS = 256

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With this, the browser refuses to read any string as markup.
    "require-trusted-types-for 'script'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def _name(host: str) -> str:
    """Without its port, or the brackets of an IPv6 address."""
    parts = re.fullmatch(r"(?:\[(.+)\]|([^:]+))(?::\d+)?", host)
    return (parts[1] or parts[2] if parts else host).lower()


class Guard:
    def __init__(self, app: ASGIApp, settings: HttpSettings) -> None:
        self._app, self._under_way = app, 0
        self._listed = {host.lower() for host in settings.http_hosts}
        self._names = {_name(host) for host in (*_LOOPBACK, settings.http_host, *self._listed)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = False

        async def reply(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
                started = True
            await send(message)

        self._under_way += 1
        try:
            await (self._objection(scope) or self._app)(scope, receive, reply)
        except Exception as error:
            log.error("request failed", cause=(crash := locate_crash(error)))
            if not started:
                await refuse(500, crash)(scope, receive, reply)
        finally:
            self._under_way -= 1

    def _objection(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        # Any other name may be a site's own, pointed at this address to read from it.
        if _name(host) not in self._names and _name(host) != scope["server"][0]:
            return refuse(403, "this Host is not allowed; add its name to http_hosts")
        # With the port, since a page from another program on this host is foreign too.
        if origin is not None and origin.lower().partition("://")[2] not in {host, *self._listed}:
            return refuse(403, "requests from the pages of another origin are not allowed")
        if self._under_way > MAX_REQUESTS:
            return refuse(429, f"{MAX_REQUESTS} requests are under way", {"Retry-After": "1"})
        return None
