"""Runs the API on a thread of its own, beside the workers."""

import asyncio
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import structlog
import uvicorn

from memrouter.memory import Memory
from memrouter_consumer.client import AsyncClient
from memrouter_consumer.http.answering import Answering
from memrouter_consumer.http.app import make_app
from memrouter_consumer.settings import Settings

log = structlog.get_logger()

_DRAIN_SECONDS = 10


@contextmanager
def serving(
    listener: socket.socket,
    settings: Settings,
    memory: Memory,
    stop: threading.Event,
    answers: bool,
) -> Iterator[None]:
    """Unless this process `answers`, questions go through Kafka. A failure sets `stop`."""
    client = AsyncClient(settings)
    with (
        closing(Answering(memory, None if answers else client)) as answering,
        ThreadPoolExecutor(2, "http") as threads,
    ):
        config = uvicorn.Config(
            make_app(settings, memory, client, answering),
            # Its lines would quote paths and tracebacks, and so ids and chat text.
            log_config=None,
            log_level="critical",
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        server = uvicorn.Server(config)
        host, port = listener.getsockname()[:2]
        served = threads.submit(server.run, [listener])
        served.add_done_callback(lambda _: stop.set())
        log.info("serving HTTP", host=host, port=port)
        try:
            yield
        finally:
            server.should_exit = True
            # The workers are stopping too, so requests that wait for them are let go now.
            threads.submit(asyncio.run, client.close()).result()
            served.result()
