"""`serve`: the workers."""

import signal
import threading
import time
from enum import StrEnum
from typing import Annotated

from typer import Option

from memrouter_consumer.cli import options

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
    config: options.Config = None,
) -> None:
    """Run the ingest and query workers. SIGTERM or Ctrl-C drains them; a second one kills."""
    settings = options.settings_from(
        config,
        bootstrap_servers=bootstrap_servers,
        store=store,
        profile=profile,
        router=router,
        threshold=threshold,
        reader=reader,
        reader_url=reader_url,
    )
    stop = threading.Event()

    def drain(*_: object) -> None:
        stop.set()
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_DFL)

    for number in _SIGNALS:
        signal.signal(number, drain)
    from memrouter_consumer.service import running

    with running(settings, [role.value for role in Role if only in (None, role)], stop):
        # Polled, since a handler that sets an Event can deadlock a thread waiting on it.
        while not stop.is_set():
            time.sleep(0.1)
