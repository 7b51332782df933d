"""Reads a stretch of a partition without joining a group."""

from collections.abc import Iterator

from confluent_kafka import KafkaError, TopicPartition

from memrouter.errors import Unavailable
from memrouter_consumer.kafka.clients import TIMEOUT, make_consumer
from memrouter_consumer.kafka.records import Record
from memrouter_consumer.settings import Settings


class Reader:
    def __init__(self, settings: Settings) -> None:
        self._consumer = make_consumer(settings, f"{settings.topic_prefix}.reader", eof=True)

    def between(self, topic: str, partition: int, start: int, end: int) -> Iterator[Record]:
        """Those that the partition still has."""
        self._consumer.assign([TopicPartition(topic, partition, start)])
        while start < end:
            message = self._consumer.poll(3 * TIMEOUT)
            if message is None:
                raise Unavailable(f"Kafka sends nothing of {topic}")
            if error := message.error():
                if error.code() in (KafkaError._PARTITION_EOF, KafkaError._UNKNOWN_PARTITION):
                    return
                raise Unavailable(f"cannot read {topic}: {error.str()}")
            record = Record.of(message)
            if not start <= record.offset < end:
                return
            yield record
            start = record.offset + 1

    def close(self) -> None:
        self._consumer.close()
