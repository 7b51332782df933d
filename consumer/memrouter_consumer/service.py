"""Runs the workers on one `Memory`, and moves them along with a rebuild."""

import threading
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property

import structlog

from memrouter.errors import Unavailable
from memrouter.generation import Generation
from memrouter.memory import Memory
from memrouter_consumer.ingest_worker import IngestWorker
from memrouter_consumer.kafka.crew import Crew
from memrouter_consumer.kafka.loop import Loop
from memrouter_consumer.kafka.membership import refuse_strangers
from memrouter_consumer.kafka.topics import ensure_topics, require_topics
from memrouter_consumer.monitor import monitoring
from memrouter_consumer.positions import Backlog
from memrouter_consumer.query_worker import QueryWorker
from memrouter_consumer.rebuild.orders import Desk, Order, Report
from memrouter_consumer.rebuild.steps import Rebuild
from memrouter_consumer.settings import Settings
from memrouter_consumer.sources.source import sources

log = structlog.get_logger()

ROLES = ("ingest", "query")


class Service:
    memory: Memory

    def __init__(self, settings: Settings, roles: Collection[str], stop: threading.Event) -> None:
        self.stop, self._settings, self._roles = stop, settings, roles
        self._sources = sources(settings)
        self._ingest = self._query = Crew([], settings)
        self._ingesting: Generation | None = None
        self._store_down = False
        self.started = threading.Event()

    @property
    def loops(self) -> list[Loop]:
        return self._ingest.loops + self._query.loops

    def wait_until_assigned(self) -> None:
        while not all(loop.assigned.is_set() for loop in self.loops) and not self.stop.wait(0.05):
            pass

    def stuck(self) -> str | None:
        return "a worker is stuck" if any(loop.stuck for loop in self.loops) else None

    def unready(self) -> str | None:
        if self.stop.is_set() or not self.started.is_set():
            return "stopping" if self.stop.is_set() else "starting"
        if self._store_down or any(loop.failing for loop in self.loops):
            return "the store or Kafka is failing"
        return None

    def prepare(self, memory: Memory) -> None:
        """Everything that can be refused at start."""
        self.memory, settings, groups = memory, self._settings, []
        require_topics(settings, [source.topic for source in self._sources[1:]])
        if "ingest" in self._roles:
            memory.prepare_to_write()
            groups.append(settings.ingest_group(memory.store.manifest.generation))
        if "query" in self._roles:
            memory.prepare_to_read()
            groups.append(settings.query_group)
        refuse_strangers(settings, groups, self.stop)

    def supervise(self) -> None:
        """Until `stop` is set or a worker fails; then it drains them all."""
        folder = self._settings.folder
        with ExitStack() as stack:
            stack.callback(lambda: self._query.close())
            stack.callback(lambda: self._ingest.close())
            desk = stack.enter_context(closing(Desk(folder, self._rebuild))) if folder else None
            stack.callback(self.stop.set)
            while not self.stop.is_set():
                self._ingest.check()
                self._query.check()
                try:
                    self._follow()
                    self._store_down = False
                    if not self.started.is_set():
                        self._start_answering()
                except Unavailable as error:
                    self._store_down = True
                    log.warning("dependency down; retrying", cause=str(error))
                if desk:
                    desk.attend()
                self.stop.wait(0.1 if folder and self.started.is_set() else 1)

    def _follow(self) -> None:
        paused = self.memory.follow().paused
        wanted = self.memory.generation if "ingest" in self._roles and not paused else None
        if wanted is self._ingesting:
            return
        self._ingest.close()
        if wanted:
            wanted.models.prepare_to_write()
        workers = [IngestWorker(wanted, s, self._settings) for s in self._sources] if wanted else []
        self._ingest, self._ingesting = Crew(workers, self._settings), wanted

    @cached_property
    def _backlog(self) -> Backlog:
        # An embedded store that nothing feeds, such as one from `ingest`, follows no other's log.
        unfed = self._settings.folder and "ingest" not in self._roles
        return Backlog(self._settings, self.memory.store.manifest.generation if unfed else None)

    def _start_answering(self) -> None:
        if self._backlog.is_ahead_of(self.memory.store):
            log.warning("the store is new or restored; questions wait until ingest has caught up")
            for loop in self._ingest.loops:
                loop.hurry()
            return
        if "query" in self._roles:
            self._query = Crew([QueryWorker(self.memory, self._settings)], self._settings)
        generation = self.memory.store.manifest.generation
        device = self.memory.models.runtime.device
        log.info("serving", workers=list(self._roles), generation=generation, device=device)
        self.started.set()

    def _rebuild(self, order: Order, report: Report) -> dict[str, object]:
        in_use = self.memory.generation.settings
        # The generation knows its profile and encoder; a router or threshold may be our own.
        settings = self._settings.model_copy(
            update={"profile": None, "encoder": None, "bootstrap_servers": self._settings.brokers}
            | {"router": in_use.router, "threshold": in_use.threshold}
        )
        catalog = self.memory.store.catalog
        return Rebuild(
            settings, catalog, order, report, self.stop, lambda: self._ingesting is None
        ).run()


@contextmanager
def running(
    settings: Settings,
    roles: Collection[str] = ROLES,
    stop: threading.Event | None = None,
    monitor: bool = False,
) -> Iterator[Service]:
    """Leaving the block drains the workers. If one fails, all stop, and its error is raised."""
    service = Service(settings, roles, stop or threading.Event())
    with ExitStack() as stack:
        if monitor:
            stack.enter_context(monitoring(settings, service.stuck, service.unready))
        ensure_topics(settings)
        service.prepare(stack.enter_context(Memory(settings)))
        supervisor = stack.enter_context(ThreadPoolExecutor(1, "service")).submit(service.supervise)
        try:
            while not service.started.wait(0.05) and not supervisor.done():
                pass
            if not service.started.is_set():
                supervisor.result()
            yield service
        finally:
            service.stop.set()
            supervisor.result()
