"""Kafka clients with the settings that the guarantees depend on."""

from collections.abc import Callable
from typing import Any, TypeVar

import structlog
from confluent_kafka import Consumer, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from memrouter.errors import SetupError
from memrouter.messages import MAX_RECORD_BYTES
from memrouter_consumer.settings import Settings

C = TypeVar("C")

log = structlog.get_logger()

# Seconds to wait for one reply from a broker.
TIMEOUT = 10
# How long a producer waits to fill a request.
LINGER_MS = 5


class _Logger:
    """Takes librdkafka's lines into our own log, in place of its raw ones on standard error."""

    def log(self, level: int, template: str, *arguments: object) -> None:
        line = template % arguments
        # Every client gets the whole pass-through, so each is bound to ignore some of it.
        quiet = level < 30 or line.startswith("CONFWARN")
        (log.debug if quiet else log.warning)("librdkafka", detail=line)


def _make(client: Callable[[dict[str, Any]], C], settings: Settings, defaults: dict[str, Any]) -> C:
    given = {key: value.get_secret_value() for key, value in settings.kafka.items()}
    common = {"bootstrap.servers": settings.brokers, "client.id": "memrouter", "logger": _Logger()}
    try:
        return client(common | defaults | given)
    except KafkaException as error:
        raise SetupError(f"bad kafka setting: {error.args[0].str()}") from None


def make_admin(settings: Settings, **options: Any) -> AdminClient:
    return _make(AdminClient, settings, options)


def make_producer(settings: Settings, linger_ms: int = LINGER_MS) -> Producer:
    defaults = {
        "enable.idempotence": True,
        # Java's partitioner, so that mixed producers agree on a conversation's partition.
        "partitioner": "murmur2_random",
        "compression.type": "lz4",
        "linger.ms": linger_ms,
        "delivery.timeout.ms": 60_000,
        "message.max.bytes": MAX_RECORD_BYTES + 10_000,
    }
    return _make(Producer, settings, defaults)


def _is_classic(settings: Settings) -> bool:
    protocol = settings.kafka.get("group.protocol")
    return protocol is None or protocol.get_secret_value() == "classic"


def session_seconds(settings: Settings) -> float:
    """How long a group keeps a silent member. Under the newer protocol, the broker's default."""
    if given := settings.kafka.get("session.timeout.ms"):
        return float(given.get_secret_value()) / 1000
    return 10 if _is_classic(settings) else 45


def make_consumer(
    settings: Settings, group: str, instance: str | None = None, eof: bool = False
) -> Consumer:
    """With an `instance`, a restart takes its partitions back without waiting for a timeout.

    With `eof`, reaching the end of a partition is an event.
    """
    defaults: dict[str, Any] = {
        "group.id": group,
        "group.protocol": "classic",
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "auto.offset.reset": "earliest",
        "isolation.level": "read_committed",
        "enable.partition.eof": eof,
        "fetch.queue.backoff.ms": 50,
        "topic.metadata.refresh.interval.ms": 30_000,
    }
    if _is_classic(settings):
        defaults |= {"partition.assignment.strategy": "cooperative-sticky"}
        defaults |= {"session.timeout.ms": 10_000}
        defaults |= {"group.instance.id": instance} if instance else {}
    return _make(Consumer, settings, defaults)
