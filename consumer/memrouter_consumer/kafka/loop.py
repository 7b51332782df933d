"""The consumer loop of both workers. It polls on one thread while another works."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Protocol

import structlog
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from memrouter.errors import SetupError, Unavailable
from memrouter_consumer.kafka.clients import TIMEOUT
from memrouter_consumer.kafka.ledger import Ledger
from memrouter_consumer.kafka.outbox import Outbox
from memrouter_consumer.kafka.records import Record
from memrouter_consumer.settings import Settings

log = structlog.get_logger()

_TICK = 0.02
_RECHECK_SECONDS = 0.05
# Resuming refetches, so a batch that is merely under way is not worth a pause.
_PAUSE_AFTER_SECONDS = 4
_BATCH_BYTES = 1_000_000
_MAX_WAITING = 2_000
_DENIED = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.GROUP_AUTHORIZATION_FAILED)


class Handler(Protocol):
    topic: str
    batch_size: int
    outbox: Outbox

    def handle(self, records: Sequence[Record]) -> list[Record]:
        """Returns the records that must wait. After Unavailable, all are offered again."""

    def position(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        """Sets where to start on newly assigned partitions, if not at the committed offsets."""

    def make_durable(self, offsets: dict[int, int]) -> None:
        """The last step before these offsets are committed."""


class Backoff:
    def __init__(self) -> None:
        self._delay = self.until = 0.0

    def failed(self, error: Exception) -> float:
        self._delay = min(max(2 * self._delay, 0.25), 10)
        self.until = time.monotonic() + self._delay
        log.warning("dependency down; retrying", cause=str(error), seconds=self._delay)
        return self._delay

    def reset(self) -> None:
        self._delay = 0.0


class Loop:
    def __init__(
        self, consumer: Consumer, handler: Handler, settings: Settings, stop: threading.Event
    ) -> None:
        self._consumer, self._handler, self._settings, self._stop = (
            consumer,
            handler,
            settings,
            stop,
        )
        self._ledger, self._backoff = Ledger(), Backoff()
        self._queued: deque[Record] = deque()
        self._waiting: list[Record] = []
        self._running: tuple[list[Record], Future[list[Record]]] | None = None
        self._worker = ThreadPoolExecutor(1, handler.topic)
        self._paused = False
        self._callback_error: BaseException | None = None
        self._polled_at = self._committed_at = self._batch_at = self._checked_at = time.monotonic()
        self.assigned = threading.Event()

    def run(self) -> None:
        """Until `stop` is set; then it finishes what it has taken, and commits."""
        try:
            self._consumer.subscribe(
                [self._handler.topic],
                on_assign=self._guarded(self._on_assign),
                on_revoke=self._guarded(self._on_revoke),
                on_lost=self._guarded(self._forget),
            )
            while not self._stop.is_set():
                self._poll()
                self._collect(0)
                if self._due():
                    self._start()
                if time.monotonic() - self._committed_at >= self._settings.commit_seconds:
                    self._commit()
            while self._collect(None) and self._queued:
                self._start()
            self._commit()
        finally:
            # Nothing more may be committed, not even by the revoke that closing brings.
            self._ledger = Ledger()
            self._worker.shutdown()
            self._consumer.close()

    def _poll(self) -> None:
        room = self._handler.batch_size - len(self._queued)
        queued_bytes = sum(len(record.value) for record in self._queued)
        full = room <= 0 or queued_bytes >= _BATCH_BYTES or len(self._waiting) >= _MAX_WAITING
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
        message = self._consumer.poll(0 if self._running or self._due() else _TICK / 2)
        while message is not None:
            if error := message.error():
                if error.fatal() or error.code() in _DENIED:
                    raise SetupError(f"Kafka refuses this consumer: {error.str()}")
                log.warning("consumer error", code=error.name(), detail=error.str())
            else:
                if not self._queued:
                    self._batch_at = time.monotonic()
                self._queued.append(record := Record.of(message))
                self._ledger.open(record)
                room, queued_bytes = room - 1, queued_bytes + len(record.value)
            more = room > 0 and queued_bytes < _BATCH_BYTES
            message = self._consumer.poll(0) if more else None
        if self._callback_error:
            raise self._callback_error

    def _due(self) -> bool:
        now = time.monotonic()
        if self._running or now < self._backoff.until or self._handler.outbox.congested():
            return False
        lingered = now - self._batch_at >= self._settings.linger_ms / 1000
        return bool(
            len(self._queued) >= self._handler.batch_size
            or (self._queued and lingered)
            or (self._waiting and now - self._checked_at >= _RECHECK_SECONDS)
        )

    def _start(self) -> None:
        count = min(len(self._queued), self._handler.batch_size)
        batch = [*self._waiting, *(self._queued.popleft() for _ in range(count))]
        self._waiting = []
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
        self._backoff.reset()
        self._waiting = [record for record in waiting if self._ledger.is_open(record)]
        for record in set(batch) - set(waiting):
            self._ledger.close(record)
        return True

    def _commit(self) -> None:
        """The one place that commits: outputs first, then the store, then the offsets."""
        self._committed_at = time.monotonic()
        offsets = self._ledger.uncommitted()
        try:
            # Even with nothing to commit, since this is also what sends a failed output again.
            self._handler.outbox.confirm(TIMEOUT)
            if not offsets:
                return
            self._handler.make_durable(offsets)
            wanted = [TopicPartition(self._handler.topic, *each) for each in offsets.items()]
            results = self._consumer.commit(offsets=wanted, asynchronous=False)
        except (Unavailable, KafkaException) as error:
            log.warning("not committed; will try again", cause=str(error))
            return
        # A commit can fail for one partition without raising.
        self._ledger.committed({r.partition: r.offset for r in results if not r.error})

    def _guarded(
        self, callback: Callable[[list[TopicPartition]], None]
    ) -> Callable[[Consumer, list[TopicPartition]], None]:
        """The client garbles an exception from a callback, so the loop raises it instead."""

        def call(_: Consumer, partitions: list[TopicPartition]) -> None:
            try:
                callback(partitions)
            except BaseException as error:
                self._callback_error = error

        return call

    def _on_assign(self, partitions: list[TopicPartition]) -> None:
        backoff = Backoff()
        while partitions:
            try:
                self._handler.position(self._consumer, partitions)
                break
            except (Unavailable, KafkaException) as error:
                if self._stop.wait(backoff.failed(error)):
                    # Reading on from an unchecked offset could skip turns.
                    raise Unavailable("stopped before the store could be reached") from error
        self._consumer.incremental_assign(partitions)
        # A pause can outlive the assignment that it was made in.
        (self._consumer.pause if self._paused else self._consumer.resume)(partitions)
        log.info(
            "assigned", topic=self._handler.topic, partitions=[p.partition for p in partitions]
        )
        self.assigned.set()

    def _on_revoke(self, partitions: list[TopicPartition]) -> None:
        self._collect(TIMEOUT)
        self._commit()
        self._forget(partitions)

    def _forget(self, partitions: list[TopicPartition]) -> None:
        self._ledger.drop(each.partition for each in partitions)
        self._queued = deque(filter(self._ledger.is_open, self._queued))
        self._waiting = list(filter(self._ledger.is_open, self._waiting))
