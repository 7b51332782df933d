"""What the brokers say of a topic and of a consumer group."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from confluent_kafka import (
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]

from memrouter.errors import Unavailable
from memrouter_consumer.kafka.clients import TIMEOUT, make_admin
from memrouter_consumer.settings import Settings


@dataclass(frozen=True)
class Topic:
    """A topic at one moment. Both tables are by partition."""

    name: str
    # Changes when the topic is deleted and made again.
    id: str
    oldest: dict[int, int]
    # An open transaction holds this back.
    end: dict[int, int]


@contextmanager
def _asking_about(name: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise Unavailable(f"Kafka cannot tell of {name}: {error.args[0].str()}") from None


class Cluster:
    def __init__(self, settings: Settings) -> None:
        # A topic made by a mere question about it would lack our retention settings.
        self._admin = make_admin(settings, log_level=0, **{"allow.auto.create.topics": False})

    def topic(self, name: str) -> Topic:
        with _asking_about(name):
            metadata = self._admin.list_topics(name, TIMEOUT)
            if error := metadata.topics[name].error:
                raise KafkaException(error)
            # Only a controller tells the id, and the demo's broker has none.
            id = self._id(name) if metadata.controller_id in metadata.brokers else "unknown"
        numbers = list(metadata.topics[name].partitions)
        oldest = self._offsets(name, numbers, OffsetSpec.earliest())  # type: ignore[no-untyped-call]
        end = self._offsets(name, numbers, OffsetSpec.latest())  # type: ignore[no-untyped-call]
        return Topic(name, id, oldest, end)

    def _id(self, name: str) -> str:
        asked = self._admin.describe_topics(TopicCollection([name]), request_timeout=TIMEOUT)
        return str(asked[name].result().topic_id)

    def offsets_at(self, topic: Topic, moment: datetime) -> dict[int, int]:
        spec = OffsetSpec.for_timestamp(max(0, int(1000 * moment.timestamp())))
        found = self._offsets(topic.name, topic.end, spec)
        return {number: at if at >= 0 else topic.end[number] for number, at in found.items()}

    def _offsets(self, name: str, partitions: Iterable[int], spec: Any) -> dict[int, int]:
        with _asking_about(name):
            futures = self._admin.list_offsets(
                {TopicPartition(name, number): spec for number in partitions},
                isolation_level=IsolationLevel.READ_COMMITTED,
                request_timeout=TIMEOUT,
            )
            return {each.partition: future.result().offset for each, future in futures.items()}

    def committed(self, group: str, topic: Topic) -> dict[int, int]:
        """By partition, for those that have one."""
        partitions = [TopicPartition(topic.name, number) for number in topic.end]
        request = [ConsumerGroupTopicPartitions(group, partitions)]
        with _asking_about(group):
            futures = self._admin.list_consumer_group_offsets(request, request_timeout=TIMEOUT)
            found = futures[group].result().topic_partitions
        return {p.partition: p.offset for p in found if p.offset >= 0}

    def commit(self, group: str, topic: str, offsets: Mapping[int, int]) -> None:
        """Kafka ignores it while the group has members."""
        partitions = [TopicPartition(topic, *each) for each in offsets.items()]
        request = [ConsumerGroupTopicPartitions(group, partitions)]
        with _asking_about(group):
            futures = self._admin.alter_consumer_group_offsets(request, request_timeout=TIMEOUT)
            futures[group].result()

    def members(self, group: str) -> list[Any]:
        with _asking_about(group):
            future = self._admin.describe_consumer_groups([group], request_timeout=TIMEOUT)[group]
            error = future.exception()
            # The second is the demo's broker, which has no other process to tell of.
            unknown = KafkaError.GROUP_ID_NOT_FOUND, KafkaError._UNSUPPORTED_FEATURE
            return [] if error and error.args[0].code() in unknown else future.result().members
