"""Runs the workers on one `Memory`."""

import threading
from collections.abc import Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import structlog

from memrouter.memory import Memory
from memrouter_consumer.ingest_worker import IngestWorker
from memrouter_consumer.kafka.clients import make_consumer
from memrouter_consumer.kafka.loop import Handler, Loop
from memrouter_consumer.kafka.topics import ensure_topics
from memrouter_consumer.query_worker import QueryWorker
from memrouter_consumer.settings import Settings

log = structlog.get_logger()

ROLES = ("ingest", "query")


@dataclass
class Service:
    memory: Memory
    stop: threading.Event
    loops: list[Loop]

    def wait_until_assigned(self) -> None:
        while not all(loop.assigned.is_set() for loop in self.loops) and not self.stop.wait(0.05):
            pass


@contextmanager
def running(
    settings: Settings, roles: Collection[str] = ROLES, stop: threading.Event | None = None
) -> Iterator[Service]:
    """Leaving the block drains the workers. If one fails, all stop, and its error is raised."""
    stop = stop or threading.Event()
    ensure_topics(settings)
    with Memory(settings) as memory, ThreadPoolExecutor(len(roles), "loop") as threads:
        generation = memory.store.manifest.generation
        workers: list[tuple[str, Handler]] = []
        if "ingest" in roles:
            memory.prepare_to_write()
            workers.append((settings.ingest_group(generation), IngestWorker(memory, settings)))
        if "query" in roles:
            memory.prepare_to_read()
            workers.append((settings.query_group, QueryWorker(memory, settings)))

        instance = None if memory.store.backend.shared else generation
        loops = [
            Loop(make_consumer(settings, group, instance), worker, settings, stop)
            for group, worker in workers
        ]
        futures: list[Future[None]] = [threads.submit(loop.run) for loop in loops]
        for future in futures:
            future.add_done_callback(lambda _: stop.set())
        log.info(
            "serving",
            workers=list(roles),
            generation=generation,
            device=memory.models.runtime.device,
        )
        try:
            yield Service(memory, stop, loops)
        finally:
            stop.set()
            for future in futures:
                future.result()
