"""Produces for many callers at once, and tells each the fate of its own records."""

import threading
from collections.abc import Iterable

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from memrouter.errors import MemRouterError, SetupError, Unavailable
from memrouter_consumer.client.pending import Pending
from memrouter_consumer.kafka.clients import make_producer
from memrouter_consumer.kafka.outbox import Outgoing
from memrouter_consumer.settings import Settings

_FLUSH_SECONDS = 5
_LASTING = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.MSG_SIZE_TOO_LARGE)


def unconfirmed(when: str) -> Unavailable:
    return Unavailable(
        f"Kafka has not confirmed delivery {when}; it may still happen, and sending again is safe"
    )


def _failure(topic: str | None, error: KafkaError) -> MemRouterError:
    kind = SetupError if error.fatal() or error.code() in _LASTING else Unavailable
    return kind(f"cannot deliver to {topic}: {error.str()}")


class _Tally:
    """Settles `delivery` with the first failure, or else with the number of records."""

    def __init__(self, delivery: Pending[int]) -> None:
        self._delivery, self._lock = delivery, threading.Lock()
        self._arrived = 0
        self._expected: int | None = None

    def report(self, error: KafkaError | None, message: Message) -> None:
        if error:
            self._delivery.settle(_failure(message.topic(), error))
        with self._lock:
            self._arrived += 1
            self._check()

    def expect(self, count: int) -> None:
        with self._lock:
            self._expected = count
            self._check()

    def _check(self) -> None:
        if self._arrived == self._expected:
            self._delivery.settle(self._arrived)


class Sender:
    """Unlike a worker's outbox it never sends again: that is for the caller to decide."""

    def __init__(self, settings: Settings) -> None:
        self._producer: Producer | None = make_producer(settings)
        self.closing = False
        self.thread = threading.Thread(
            target=self._report, args=[self._producer], name="memrouter-sender", daemon=True
        )
        self.thread.start()

    def send(self, records: Iterable[Outgoing]) -> Pending[int]:
        delivery: Pending[int] = Pending(unconfirmed)
        tally, count = _Tally(delivery), 0
        for record in records:
            if (producer := self._producer) is None or self.closing:
                raise Unavailable("the client is closed")
            try:
                producer.produce(
                    record.topic,
                    record.value,
                    record.key,
                    headers=record.headers,
                    on_delivery=tally.report,
                )
            except BufferError:
                raise Unavailable("too many records are waiting for Kafka") from None
            except KafkaException as error:
                raise _failure(record.topic, error.args[0]) from None
            count += 1
            if delivery.future.done():
                break
        tally.expect(count)
        return delivery

    def _report(self, producer: Producer) -> None:
        while not self.closing:
            producer.poll(0.1)
        if producer.flush(_FLUSH_SECONDS):
            # Purged records are reported as failed, which frees whoever waits for them.
            producer.purge()
            producer.flush(1)
        # Dropping the last reference closes its connections.
        self._producer = None
