"""`serve`: the workers, and the HTTP API beside them."""

import signal
import threading
import time
from contextlib import ExitStack
from enum import StrEnum
from typing import Annotated

from typer import Option

from memrouter_consumer.cli import options
from memrouter_consumer.heap import freeze_heap

_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class Role(StrEnum):
    ingest = "ingest"
    query = "query"


def serve(
    only: Annotated[Role | None, Option(help="Run one worker, not both.")] = None,
    bootstrap_servers: options.Brokers = None,
    store: options.Store = None,
    profile: options.Profile = None,
    router: options.Router = None,
    threshold: options.Threshold = None,
    reader: options.Reader = None,
    reader_url: options.ReaderUrl = None,
    http_host: Annotated[
        str | None, Option(help="Address of the HTTP API.", show_default="127.0.0.1")
    ] = None,
    http_port: Annotated[
        int | None, Option(help="Its port; 0 turns it off.", show_default="8080")
    ] = None,
    config: options.Config = None,
) -> None:
    """Run the workers and the HTTP API. SIGTERM or Ctrl-C drains them; a second one kills."""
    settings = options.settings_from(
        config,
        bootstrap_servers=bootstrap_servers,
        store=store,
        profile=profile,
        router=router,
        threshold=threshold,
        reader=reader,
        reader_url=reader_url,
        http_host=http_host,
        http_port=http_port,
    )
    stop = threading.Event()

    def drain(*_: object) -> None:
        stop.set()
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_DFL)

    for number in _SIGNALS:
        signal.signal(number, drain)
    from memrouter_consumer.http.listener import listen

    with ExitStack() as stack:
        # Before the models load, so that a bad address fails at once.
        if listener := listen(settings):
            stack.enter_context(listener)
        from memrouter_consumer.service import running

        roles = [role.value for role in Role if only in (None, role)]
        service = stack.enter_context(running(settings, roles, stop, monitor=True))
        if listener and not stop.is_set():
            from memrouter_consumer.http.server import serving

            stack.enter_context(
                serving(listener, settings, service.memory, stop, Role.query in roles)
            )
        freeze_heap()
        # Polled, since a handler that sets an Event can deadlock a thread waiting on it.
        while not stop.is_set():
            time.sleep(0.1)
