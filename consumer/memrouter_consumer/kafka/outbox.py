"""Produces records, and knows whether every one of them arrived."""

from collections import deque
from dataclasses import dataclass, field, replace
from functools import partial

from confluent_kafka import KafkaError, KafkaException

from memrouter.errors import SetupError, Unavailable
from memrouter_consumer.kafka.clients import LINGER_MS, make_producer
from memrouter_consumer.settings import Settings

_BACKLOG = 20_000


@dataclass(frozen=True)
class Outgoing:
    topic: str
    key: str | bytes | None
    value: str
    headers: dict[str, str | bytes | None] = field(default_factory=dict)
    # Sent instead if the topic refuses the value as too large.
    shorter: str | None = None


class Outbox:
    def __init__(self, settings: Settings, linger_ms: int = LINGER_MS) -> None:
        self._producer = make_producer(settings, linger_ms)
        self._failed: deque[tuple[Outgoing, KafkaError]] = deque()

    def send(self, record: Outgoing) -> None:
        while True:
            try:
                self._producer.produce(
                    record.topic,
                    record.value,
                    record.key,
                    headers=record.headers,
                    on_delivery=partial(self._delivered, record),
                )
                return
            except BufferError:
                self._producer.poll(0.1)
            except KafkaException as error:
                if error.args[0].fatal():
                    raise SetupError(
                        f"Kafka refuses this producer: {error.args[0].str()}"
                    ) from None
                self._failed.append((record, error.args[0]))
                return

    def _delivered(self, record: Outgoing, error: KafkaError | None, _: object) -> None:
        if error:
            self._failed.append((record, error))

    def congested(self) -> bool:
        self._producer.poll(0)
        return bool(self._failed) or len(self._producer) > _BACKLOG

    def confirm(self, timeout: float) -> None:
        """Returns only if all that was sent has arrived. What failed is sent again."""
        # An empty queue proves nothing: a failure is reported only to the callback.
        pending = self._producer.flush(timeout)
        failures = [self._failed.popleft() for _ in range(len(self._failed))]
        for record, error in failures:
            if error.code() != KafkaError.MSG_SIZE_TOO_LARGE:
                self.send(record)
            elif record.shorter:
                self.send(replace(record, value=record.shorter, shorter=None))
            else:
                raise SetupError(f"{record.topic} refuses a record; raise its max.message.bytes")
        if failures:
            record, error = failures[0]
            raise Unavailable(f"cannot deliver to {record.topic}: {error.str()}")
        if pending:
            raise Unavailable(f"Kafka has not confirmed {pending} records")
