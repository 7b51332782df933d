"""Reads a topic without joining a group, so that any number of readers can share it."""

import time
from collections.abc import Iterator

from confluent_kafka import KafkaException, TopicPartition

from memrouter.errors import Unavailable
from memrouter_consumer.kafka.clients import TIMEOUT, make_consumer
from memrouter_consumer.kafka.records import Record
from memrouter_consumer.settings import Settings


class Tail:
    """Sees every record that is produced after it was made."""

    def __init__(self, settings: Settings, topic: str, from_start: bool = False) -> None:
        # The client insists on a group id, though nothing is ever committed to it.
        self._consumer = make_consumer(settings, f"{settings.topic_prefix}.reader")
        for attempt in range(20, -1, -1):
            try:
                self._consumer.assign(self._starts(topic, from_start))
                return
            except KafkaException as error:
                # A topic that was made a moment ago may have no leaders yet.
                if not attempt or error.args[0].name() in ("_TRANSPORT", "_TIMED_OUT"):
                    self.close()
                    raise Unavailable(f"cannot read {topic}: {error.args[0].str()}") from None
                time.sleep(0.25)

    def _starts(self, topic: str, from_start: bool) -> list[TopicPartition]:
        metadata = self._consumer.list_topics(topic, TIMEOUT).topics[topic]
        if metadata.error:
            raise KafkaException(metadata.error)
        partitions = [TopicPartition(topic, number) for number in metadata.partitions]
        for each in partitions:
            oldest, end = self._consumer.get_watermark_offsets(each, TIMEOUT)
            each.offset = oldest if from_start else end
        return partitions

    def read(self, timeout: float) -> Iterator[Record]:
        """What has arrived, waiting up to `timeout` for the first record."""
        message = self._consumer.poll(timeout)
        while message is not None:
            if not message.error():
                yield Record.of(message)
            message = self._consumer.poll(0)

    def close(self) -> None:
        self._consumer.close()
