"""How far a consumer group is behind."""

from collections.abc import Mapping

from memrouter_consumer.kafka.cluster import Cluster, Topic
from memrouter_consumer.kafka.topics import connect
from memrouter_consumer.settings import Settings


def left(topic: Topic, offsets: Mapping[int, int]) -> int:
    """Records at or after these offsets."""
    return sum(max(0, topic.end[p] - max(at, topic.oldest[p])) for p, at in offsets.items())


def lag(settings: Settings, group: str, name: str) -> int:
    """Records past the group's committed offsets."""
    if name not in connect(settings)[1]:
        return 0
    cluster = Cluster(settings)
    topic = cluster.topic(name)
    return left(topic, topic.oldest | cluster.committed(group, topic))
