"""Creates missing topics, and checks that the log can be replayed."""

import structlog
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, ConfigResource  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from memrouter.errors import SetupError, Unavailable
from memrouter_consumer.kafka.clients import TIMEOUT, make_admin
from memrouter_consumer.settings import Settings

log = structlog.get_logger()

_HOUR_MS = 3_600_000


def _retention(hours: int) -> dict[str, str]:
    # Kafka deletes whole segments, so short ones keep the promise close to its figure.
    return {"retention.ms": str(hours * _HOUR_MS), "segment.ms": str(hours * _HOUR_MS // 24)}


def _wanted(settings: Settings) -> dict[str, dict[str, str]]:
    topics = settings.topics
    # These hold chat text that no forget can reach.
    short_lived = [topics.questions, topics.answers, *settings.reply_topics]
    return dict.fromkeys(short_lived, _retention(24)) | {
        topics.turns: {"retention.ms": "-1", "retention.bytes": "-1"},
        topics.decisions: _retention(7 * 24),
        topics.dead_letters: _retention(3 * 24),
    }


def connect(settings: Settings) -> tuple[AdminClient, dict[str, list[int]]]:
    """An admin client, and the partitions of each topic."""
    causes: list[KafkaError] = []
    admin = make_admin(settings, error_cb=causes.append, log_level=0)
    try:
        topics = admin.list_topics(timeout=TIMEOUT).topics
    except KafkaException as error:
        admin.poll(0)
        refused = [c for c in causes if c.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL)]
        if refused:
            raise SetupError(f"{refused[0].str()}; check the kafka settings") from None
        raise Unavailable(
            f"cannot reach Kafka at {settings.brokers} ({error.args[0].str()}); "
            "start it, or check --bootstrap-servers"
        ) from None
    return admin, {name: sorted(topic.partitions) for name, topic in topics.items()}


def ensure_topics(settings: Settings) -> None:
    admin, existing = connect(settings)
    wanted = _wanted(settings)
    missing = [name for name in wanted if name not in existing]
    if not settings.create_topics:
        if missing:
            raise SetupError(f"create the topics {', '.join(missing)}, or turn create_topics on")
        return
    if settings.topics.turns in existing:
        _check_log(admin, settings.topics.turns)
    replicas = settings.replication_factor or -1
    requests = [
        NewTopic(name, settings.partitions, replicas, config={"cleanup.policy": "delete"} | config)
        for name, config in wanted.items()
        if name in missing
    ]
    for name, future in (admin.create_topics(requests) if requests else {}).items():
        try:
            future.result()
            log.info("created topic", topic=name)
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise SetupError(
                    f"cannot create {name} ({error.args[0].str()}); create it yourself"
                ) from None


def require_topics(settings: Settings, names: list[str]) -> None:
    """A platform's own topics, which are not ours to create."""
    existing = connect(settings)[1] if names else {}
    if missing := [name for name in names if name not in existing]:
        raise SetupError(f"Kafka has no topic {', '.join(missing)}; check the sources setting")


def _check_log(admin: AdminClient, topic: str) -> None:
    [future] = admin.describe_configs([ConfigResource("topic", topic)]).values()
    try:
        config = {name: entry.value for name, entry in future.result().items()}
    except KafkaException as error:
        log.warning("cannot check the log's retention", topic=topic, cause=error.args[0].name())
        return
    if "compact" in config["cleanup.policy"]:
        raise SetupError(
            f"{topic} is compacted, which keeps one turn of each conversation; "
            "set its cleanup.policy to delete"
        )
    if (config["retention.ms"], config["retention.bytes"]) != ("-1", "-1"):
        log.warning("the log expires, so a replay will miss old turns", topic=topic)
