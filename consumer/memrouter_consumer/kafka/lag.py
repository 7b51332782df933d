"""How far a consumer group is behind."""

from contextlib import closing

from confluent_kafka import KafkaException, TopicPartition

from memrouter.errors import Unavailable
from memrouter_consumer.kafka.clients import TIMEOUT, make_consumer
from memrouter_consumer.kafka.topics import connect
from memrouter_consumer.settings import Settings


def lag(settings: Settings, group: str, topic: str) -> int:
    """Records past the group's committed offsets."""
    _, topics = connect(settings)
    partitions = [TopicPartition(topic, number) for number in topics.get(topic, [])]
    behind = 0
    with closing(make_consumer(settings, group)) as consumer:
        try:
            for each in consumer.committed(partitions, TIMEOUT) if partitions else []:
                oldest, end = consumer.get_watermark_offsets(each, TIMEOUT)
                behind += max(0, end - max(each.offset, oldest))
        except KafkaException as error:
            raise Unavailable(
                f"cannot read the offsets of {topic}: {error.args[0].str()}"
            ) from None
    return behind
