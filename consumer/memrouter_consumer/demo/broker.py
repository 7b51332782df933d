"""librdkafka's in-process broker."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka import Producer

from memrouter_consumer.kafka.clients import TIMEOUT
from memrouter_consumer.settings import Settings


@contextmanager
def in_process_broker(settings: Settings) -> Iterator[Settings]:
    """Settings that point at it. It keeps only the last 5 MiB or so of each partition."""
    host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    [broker] = host.list_topics(timeout=TIMEOUT).brokers.values()
    overrides: dict[str, Any] = {
        "bootstrap_servers": f"{broker.host}:{broker.port}",
        # None of the user's SASL or TLS settings apply. This protocol joins without a delay,
        # and this broker sits out the whole fetch wait even when a record arrives.
        "kafka": {"group.protocol": "consumer", "fetch.wait.max.ms": 20},
        "topic_prefix": "demo",
        "reply_topics": [],
        "sources": [],
        "create_topics": False,
    }
    pointed = Settings.model_validate(dict(settings) | overrides)
    # It has no admin API, but makes a topic when a producer asks about one.
    for topic in dict(pointed.topics).values():
        host.list_topics(topic, TIMEOUT)
    yield pointed
