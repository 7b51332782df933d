"""Reads a topic without joining a group, so that any number of readers can share it."""

import time
from collections.abc import Iterator
from contextlib import suppress

from confluent_kafka import OFFSET_BEGINNING, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from memrouter.errors import Unavailable
from memrouter_consumer.kafka.clients import TIMEOUT, make_admin, make_consumer
from memrouter_consumer.kafka.records import Record
from memrouter_consumer.settings import Settings

# How often to look for partitions that were added.
_LOOK_SECONDS = 3


class Tail:
    """Sees every record that is produced after it was made, on later partitions too."""

    def __init__(self, settings: Settings, topic: str, from_start: bool = False) -> None:
        self._settings, self._topic, self._looked_at = settings, topic, time.monotonic()
        self._admin: AdminClient | None = None
        # The client insists on a group id, though nothing is ever committed to it.
        self._consumer = make_consumer(settings, f"{settings.topic_prefix}.reader")
        for attempt in range(20, -1, -1):
            try:
                self._consumer.assign(starts := self._starts(topic, from_start))
                self._partitions = {each.partition for each in starts}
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
        self._follow()
        message = self._consumer.poll(timeout)
        while message is not None:
            if not message.error():
                yield Record.of(message)
            self._follow()
            message = self._consumer.poll(0)

    def _follow(self) -> None:
        if time.monotonic() - self._looked_at < _LOOK_SECONDS:
            return
        # On the consumer's own connection, the request would queue behind a waiting fetch.
        options = {"log_level": 0, "allow.auto.create.topics": False}
        if self._admin is None:
            self._admin = make_admin(self._settings, **options)
        self._admin.poll(0)
        with suppress(KafkaException):  # The broker is away; the next look will do.
            found = self._admin.list_topics(self._topic, 1).topics[self._topic].partitions
            if added := found.keys() - self._partitions:
                # The consumer fetches only from partitions that its own metadata shows.
                self._consumer.list_topics(self._topic, TIMEOUT)
                self._consumer.incremental_assign(
                    [TopicPartition(self._topic, number, OFFSET_BEGINNING) for number in added]
                )
                self._partitions |= added
        self._looked_at = time.monotonic()

    def close(self) -> None:
        self._admin = None
        self._consumer.close()
