"""Where a consumer starts on its partitions, and what it commits."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import structlog
from confluent_kafka import Consumer, TopicPartition

from memrouter.errors import Unavailable
from memrouter.stages import timed
from memrouter_consumer import metrics
from memrouter_consumer.kafka.clients import TIMEOUT
from memrouter_consumer.kafka.cluster import Cluster, Topic
from memrouter_consumer.kafka.lag import left
from memrouter_consumer.kafka.ledger import Ledger
from memrouter_consumer.kafka.outbox import Outbox
from memrouter_consumer.kafka.records import Record

log = structlog.get_logger()


class Handler(Protocol):
    topic: str
    group: str
    # What logs and metrics call it.
    name: str
    batch_size: int
    # How long a batch that is not full waits for more.
    linger_ms: int
    outbox: Outbox

    def handle(self, records: Sequence[Record]) -> list[Record]:
        """Returns the records that must wait. After Unavailable, all are offered again."""

    def starts(self, topic: Topic, committed: Mapping[int, int]) -> dict[int, int]:
        """Where to start on each partition, given the group's offsets."""

    def make_durable(self, topic: Topic, offsets: Mapping[int, int]) -> None:
        """The last step before these offsets are committed."""


class Commits:
    """For one consumer, and one life of its topic."""

    def __init__(self, consumer: Consumer, handler: Handler, cluster: Cluster) -> None:
        self._consumer, self._handler, self._cluster = consumer, handler, cluster
        self.ledger = Ledger()
        # Set once the topic was deleted and made again: the consumer's offsets mean nothing.
        self.outdated = False
        self._topic_id: str | None = None
        self._highest: dict[int, int] = {}
        for counter in (metrics.expired_records, metrics.dead_letters):
            counter.labels(handler.name)

    def _topic(self) -> Topic:
        topic = self._cluster.topic(self._handler.topic)
        self._topic_id = self._topic_id or topic.id
        self.outdated |= topic.id != self._topic_id
        return topic

    def place(self, partitions: list[TopicPartition]) -> None:
        """Sets the offsets of newly assigned partitions."""
        topic = self._topic()
        if any(each.partition not in topic.end for each in partitions):
            raise Unavailable(f"the partitions of {topic.name} are changing")
        found = self._consumer.committed(partitions, TIMEOUT)
        committed = {each.partition: each.offset for each in found if each.offset >= 0}
        starts = self._handler.starts(topic, committed)
        for each in partitions:
            number = each.partition
            self.ledger.assign({number: starts[number]})
            each.offset = max(starts[number], topic.oldest[number])
            self.ledger.reach(number, each.offset)
            highest = committed.get(number, 0)
            self._highest[number] = highest if highest <= topic.end[number] else 0
        self._report(topic)

    def commit(self) -> None:
        """The one place that commits: outputs first, then the store, then the offsets."""
        topic = self._topic()
        if not self.outdated:
            self._report(topic)
        offsets = self.ledger.uncommitted()
        # Even with nothing to commit, since this is also what sends a failed output again.
        self._handler.outbox.confirm(TIMEOUT)
        if self.outdated or not offsets:
            return
        with timed("commit"):
            self._handler.make_durable(topic, offsets)
            # Never backwards: how far the group had come is what tells a restored store.
            wanted = [
                TopicPartition(topic.name, number, max(at, self._highest[number]))
                for number, at in offsets.items()
            ]
            results = self._consumer.commit(offsets=wanted, asynchronous=False)
        # A commit can fail for one partition without raising.
        self.ledger.committed({r.partition: offsets[r.partition] for r in results if not r.error})

    def _report(self, topic: Topic) -> None:
        name = self._handler.name
        metrics.lag.labels(name).set(left(topic, self.ledger.finished()))
        while self.ledger.skipped:
            number, gap = self.ledger.skipped.popitem()
            if (count := min(gap.stop, topic.oldest[number]) - gap.start) > 0:
                metrics.expired_records.labels(name).inc(count)
                log.warning("records expired unread", topic=name, partition=number, count=count)
