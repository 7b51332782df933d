"""What the brokers say of a topic and of a consumer group."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, TypeVar

from confluent_kafka import (
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from memrouter.errors import Unavailable
from memrouter_consumer.kafka.clients import TIMEOUT, make_admin
from memrouter_consumer.settings import Settings

T = TypeVar("T")


@dataclass(frozen=True)
class Topic:
    """A topic at one moment. Both tables are by partition."""

    name: str
    # Changes when the topic is deleted and made again.
    id: str
    oldest: dict[int, int]
    # An open transaction holds this back.
    end: dict[int, int]


class Cluster:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @cached_property
    def _admin(self) -> AdminClient:
        """On first use, so that a rebuild with no log connects to nothing."""
        # A topic made by a mere question about it would lack our retention settings.
        return make_admin(self._settings, log_level=0, **{"allow.auto.create.topics": False})

    def _ask(self, about: str, request: Callable[[], T]) -> T:
        """Tries for a while: a new topic has no leaders yet, and a new group no coordinator."""
        limit = time.monotonic() + TIMEOUT
        while True:
            try:
                return request()
            except KafkaException as error:
                if time.monotonic() >= limit:
                    # After a broker's restart, an admin client can miss its coordinator for good.
                    vars(self).pop("_admin", None)
                    cause = error.args[0].name()
                    raise Unavailable(f"Kafka cannot tell of {about}: {cause}") from None
                time.sleep(0.1)

    def topic(self, name: str) -> Topic:
        return self._ask(name, lambda: self._topic(name))

    def _topic(self, name: str) -> Topic:
        metadata = self._admin.list_topics(name, TIMEOUT)
        if error := metadata.topics[name].error:
            raise KafkaException(error)
        id = "unknown"
        # Only a controller tells the id, and the demo's broker has none.
        if metadata.controller_id in metadata.brokers:
            asked = self._admin.describe_topics(TopicCollection([name]), request_timeout=TIMEOUT)
            id = str(asked[name].result().topic_id)
        numbers = metadata.topics[name].partitions
        specs = OffsetSpec.earliest(), OffsetSpec.latest()  # type: ignore[no-untyped-call]
        return Topic(name, id, *(self._offsets(name, numbers, spec) for spec in specs))

    def offsets_at(self, topic: Topic, moment: datetime) -> dict[int, int]:
        spec = OffsetSpec.for_timestamp(max(0, int(1000 * moment.timestamp())))
        found = self._ask(topic.name, lambda: self._offsets(topic.name, topic.end, spec))
        return {number: at if at >= 0 else topic.end[number] for number, at in found.items()}

    def _offsets(self, name: str, partitions: Iterable[int], spec: Any) -> dict[int, int]:
        futures = self._admin.list_offsets(
            {TopicPartition(name, number): spec for number in partitions},
            isolation_level=IsolationLevel.READ_COMMITTED,
            request_timeout=TIMEOUT,
        )
        return {each.partition: future.result().offset for each, future in futures.items()}

    def committed(self, group: str, topic: Topic) -> dict[int, int]:
        """By partition, for those that have one."""
        partitions = [TopicPartition(topic.name, number) for number in topic.end]
        found = self._group_offsets(self._admin.list_consumer_group_offsets, group, partitions)
        return {each.partition: each.offset for each in found if each.offset >= 0}

    def commit(self, group: str, topic: str, offsets: Mapping[int, int]) -> None:
        """Kafka ignores it while the group has members."""
        partitions = [TopicPartition(topic, *each) for each in offsets.items()]
        self._group_offsets(self._admin.alter_consumer_group_offsets, group, partitions)

    def _group_offsets(self, call: Any, group: str, partitions: list[TopicPartition]) -> Any:
        request = [ConsumerGroupTopicPartitions(group, partitions)]
        reply = self._ask(group, lambda: call(request, request_timeout=TIMEOUT)[group].result())
        return reply.topic_partitions

    def groups(self, prefix: str) -> list[str]:
        """Those whose names begin so, with members or without."""

        def ask() -> list[str]:
            found = self._admin.list_consumer_groups(request_timeout=TIMEOUT).result()
            for error in found.errors:
                if error.code() != KafkaError._UNSUPPORTED_FEATURE:  # As in the demo's broker.
                    raise KafkaException(error)
            return [each.group_id for each in found.valid if each.group_id.startswith(prefix)]

        return self._ask("its groups", ask)

    def members(self, group: str) -> list[Any]:
        def describe() -> list[Any]:
            future = self._admin.describe_consumer_groups([group], request_timeout=TIMEOUT)[group]
            error = future.exception()
            # The second is the demo's broker, which has no other process to tell of.
            unknown = KafkaError.GROUP_ID_NOT_FOUND, KafkaError._UNSUPPORTED_FEATURE
            return [] if error and error.args[0].code() in unknown else future.result().members

        return self._ask(group, describe)
