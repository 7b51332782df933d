"""A consumed record, and the dead letter that an unusable one becomes."""

import base64
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import structlog
from confluent_kafka import Message

from memrouter.messages import DeadLetter
from memrouter_consumer.kafka.outbox import Outgoing

log = structlog.get_logger()

# In base64 this still fits a topic's default limit.
_KEPT_BYTES = 600_000
# A producer that gives microseconds, or no time at all, must not break the reading of it.
_PLAUSIBLE_MS = range(1, 7_000_000_000_000)


@dataclass(eq=False)
class Record:
    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes
    headers: dict[str, str | bytes | None]
    time: datetime
    consumed_at: datetime = field(default_factory=lambda: datetime.now(UTC))

    @classmethod
    def of(cls, message: Message) -> "Record":
        _, ms = message.timestamp()
        time = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=min(ms, _PLAUSIBLE_MS.stop))
        return cls(
            message.topic() or "",
            message.partition() or 0,
            message.offset() or 0,
            message.key(),
            message.value() or b"",
            _headers(message),
            time if ms in _PLAUSIBLE_MS else datetime.now(UTC),
        )

    def dead_letter(self, topic: str, reason: str) -> Outgoing:
        log.warning(
            "dead letter",
            topic=self.topic,
            partition=self.partition,
            offset=self.offset,
            reason=reason,
        )

        def letter(kept: int) -> str:
            return DeadLetter(
                topic=self.topic,
                partition=self.partition,
                offset=self.offset,
                reason=reason,
                value_base64=base64.b64encode(self.value[:kept]).decode(),
                truncated=len(self.value) > kept,
            ).to_json()

        key = f"{self.topic}:{self.partition}:{self.offset}"
        return Outgoing(topic, key, letter(_KEPT_BYTES), shorter=letter(0))


def _headers(message: Message) -> dict[str, str | bytes | None]:
    try:
        return dict(message.headers() or {})
    except (UnicodeDecodeError, SystemError):  # A header whose name is not UTF-8.
        return {}
