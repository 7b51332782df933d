"""The consumer loop of every worker. It polls on one thread while another works."""

import threading
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import islice

import structlog
from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from memrouter.errors import SetupError, Unavailable
from memrouter.progress import batched
from memrouter_consumer import metrics
from memrouter_consumer.kafka.clients import TIMEOUT, make_consumer
from memrouter_consumer.kafka.cluster import Cluster
from memrouter_consumer.kafka.commits import Commits, Handler
from memrouter_consumer.kafka.ledger import Ledger
from memrouter_consumer.kafka.membership import instance_id
from memrouter_consumer.kafka.records import Record
from memrouter_consumer.kafka.subscription import Subscription
from memrouter_consumer.settings import Settings

log = structlog.get_logger()

_TICK = 0.02
_RECHECK_SECONDS = 0.05
# Resuming refetches, so a batch that is merely under way is not worth a pause.
_PAUSE_AFTER_SECONDS = 4
_STUCK_SECONDS = 1_800
_BATCH_BYTES = 1_000_000
_MAX_WAITING = 2_000
_DENIED = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.GROUP_AUTHORIZATION_FAILED)


class Backoff:
    def __init__(self) -> None:
        self.delay = self.until = 0.0

    def failed(self, error: Exception) -> float:
        self.delay = min(max(2 * self.delay, 0.25), 10)
        self.until = time.monotonic() + self.delay
        log.warning("dependency down; retrying", cause=str(error), seconds=self.delay)
        return self.delay


class Loop:
    def __init__(self, handler: Handler, settings: Settings, stop: threading.Event) -> None:
        self._handler, self._settings, self._stop = handler, settings, stop
        self._cluster, self._backoff = Cluster(settings), Backoff()
        self._queued: deque[Record] = deque()
        self._waiting: list[Record] = []
        self._running: tuple[list[Record], Future[list[Record]]] | None = None
        self._worker = ThreadPoolExecutor(1, handler.topic)
        self._paused = self._commit_failed = self._hurried = False
        self._polled_at = self._committed_at = self._batch_at = time.monotonic()
        self._checked_at = self._started_at = time.monotonic()
        self.assigned = threading.Event()
        metrics.paused.labels(handler.name).set_function(lambda: self._paused)
        metrics.dependency_down.labels(handler.name).set_function(lambda: self.failing)

    @property
    def failing(self) -> bool:
        return bool(self._backoff.delay) or self._commit_failed

    @property
    def stuck(self) -> bool:
        since = self._started_at if self._running else self._polled_at
        return time.monotonic() - since > _STUCK_SECONDS

    def hurry(self) -> None:
        """Has it commit as soon as it runs out of records."""
        self._hurried = True

    def run(self) -> None:
        """Until `stop` is set; then it finishes what it has taken, and commits."""
        with self._worker:
            self._consume()
            while self._commits.outdated and not self._stop.is_set():
                log.warning("topic was made again; reading it anew", topic=self._handler.topic)
                self._consume()

    def _consume(self) -> None:
        settings, handler = self._settings, self._handler
        self._consumer = make_consumer(settings, handler.group, instance_id(settings), eof=True)
        self._commits = Commits(self._consumer, handler, self._cluster)
        self._subscription = Subscription(self._consumer)
        self._paused, self._waiting = False, []
        try:
            self._subscription.open(handler.topic, self._on_assign, self._on_revoke, self._forget)
            # What was taken from a deleted topic is nowhere else, so it is seen through.
            while not self._stop.is_set() and not (self._commits.outdated and self._idle):
                self._poll()
                self._collect(0)
                if self._due():
                    self._start()
                overdue = time.monotonic() - self._committed_at >= settings.commit_seconds
                if overdue or (self._hurried and self._idle and self._ledger.uncommitted()):
                    self._commit()
            while self._collect(None) and self._queued:
                self._start()
            self._commit()
        finally:
            self._subscription.close()

    @property
    def _ledger(self) -> Ledger:
        return self._commits.ledger

    @property
    def _idle(self) -> bool:
        return not self._running and not self._queued

    def _poll(self) -> None:
        room = self._handler.batch_size - len(self._queued)
        full = (
            room <= 0
            or sum(len(record.value) for record in self._queued) >= _BATCH_BYTES
            or len(self._waiting) >= _MAX_WAITING
            or self._commits.outdated
        )
        if self._running:
            wait([self._running[1]], _TICK)
        elif full and not self._due():
            time.sleep(_TICK)
        if full and not self._paused and time.monotonic() - self._polled_at < _PAUSE_AFTER_SECONDS:
            return
        if full != self._paused:
            (self._consumer.pause if full else self._consumer.resume)(self._consumer.assignment())
            self._paused = full
        self._polled_at = time.monotonic()

        # consume() would wait out its whole timeout, where poll() returns with the first record.
        first = self._consumer.poll(0 if self._running or self._due() else _TICK / 2)
        if first is not None:
            self._take(first)
            # In one call, since each must win the interpreter back from the working thread.
            for message in self._consumer.consume(max(room - 1, 1), 0):
                self._take(message)
        self._subscription.check()

    def _take(self, message: Message) -> None:
        error = message.error()
        if error is None:
            if self._ledger.open(record := Record.of(message)):
                if not self._queued:
                    self._batch_at = time.monotonic()
                self._queued.append(record)
        elif error.code() == KafkaError._PARTITION_EOF:
            # Steps over transaction markers, which are never delivered.
            self._ledger.reach(message.partition() or 0, message.offset() or 0)
        elif error.fatal() or error.code() in _DENIED:
            raise SetupError(f"Kafka refuses this consumer: {error.str()}")
        else:
            log.warning("consumer error", code=error.name(), detail=error.str())

    def _due(self) -> bool:
        now = time.monotonic()
        if self._running or now < self._backoff.until or self._handler.outbox.congested():
            return False
        lingered = now - self._batch_at >= self._handler.linger_ms / 1000
        return bool(
            len(self._queued) >= self._handler.batch_size
            or (self._queued and lingered)
            or (self._waiting and now - self._checked_at >= _RECHECK_SECONDS)
        )

    def _start(self) -> None:
        offered = islice(self._queued, self._handler.batch_size)
        taken = next(batched(offered, _BATCH_BYTES, lambda record: len(record.value)), [])
        batch = [*self._waiting, *(self._queued.popleft() for _ in taken)]
        if taken:
            metrics.batch_records.labels(self._handler.name).observe(len(taken))
        self._waiting, self._started_at = [], time.monotonic()
        self._running = batch, self._worker.submit(self._handler.handle, batch)

    def _collect(self, timeout: float | None) -> bool:
        """Takes in the running batch if it ends in time. False if it met an outage."""
        if not self._running or not wait([self._running[1]], timeout).done:
            return True
        (batch, future), self._running = self._running, None
        self._checked_at = time.monotonic()
        try:
            waiting = future.result()
        except Unavailable as error:
            self._queued.extendleft(reversed([r for r in batch if self._ledger.is_open(r)]))
            self._backoff.failed(error)
            return False
        self._backoff.delay = 0
        self._waiting = [record for record in waiting if self._ledger.is_open(record)]
        for record in set(batch) - set(waiting):
            self._ledger.close(record)
        return True

    def _commit(self) -> None:
        self._hurried = False
        try:
            self._commits.commit()
            self._commit_failed = False
        except (Unavailable, KafkaException) as error:
            self._commit_failed = True
            log.warning("not committed; will try again", cause=str(error))
        self._committed_at = time.monotonic()

    def _on_assign(self, partitions: list[TopicPartition]) -> None:
        while partitions and not self._commits.outdated:
            try:
                self._commits.place(partitions)
                self._backoff.delay = 0
                break
            except (Unavailable, KafkaException) as error:
                self._polled_at = time.monotonic()
                if self._stop.wait(self._backoff.failed(error)):
                    # The ledger lacks these partitions, so none of their records is taken.
                    break
        self._consumer.incremental_assign(partitions)
        # A pause can outlive the assignment that it was made in.
        (self._consumer.pause if self._paused else self._consumer.resume)(partitions)
        log.info("assigned", topic=self._handler.name, partitions=[p.partition for p in partitions])
        self.assigned.set()

    def _on_revoke(self, partitions: list[TopicPartition]) -> None:
        if self._ledger.finished():
            self._collect(TIMEOUT)
            self._commit()
        self._forget(partitions)

    def _forget(self, partitions: list[TopicPartition]) -> None:
        self._ledger.drop(each.partition for each in partitions)
        self._queued = deque(filter(self._ledger.is_open, self._queued))
        self._waiting = list(filter(self._ledger.is_open, self._waiting))
        if not self._queued:
            # There is nothing left to retry.
            self._backoff.delay = 0
