"""Sample records for a dry run, from a file or from a topic."""

import json
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from confluent_kafka import KafkaException, TopicPartition

from memrouter.errors import BadRecord, SetupError, Unavailable
from memrouter.formats.jsonl import read_rows
from memrouter.messages import Event, JsonObject, Turn
from memrouter_consumer.kafka.clients import TIMEOUT, make_consumer
from memrouter_consumer.kafka.records import Record
from memrouter_consumer.kafka.topics import connect
from memrouter_consumer.settings import Settings
from memrouter_consumer.sources.decoding import Decoder


@dataclass(frozen=True)
class Sample:
    place: str
    record: JsonObject | BadRecord
    time: datetime
    # Whether the sample says what its key is, which may be none.
    keyed: bool = False
    key: bytes | None = None
    partition: int | None = None


def from_file(path: Path) -> Iterator[Sample]:
    """A row is a record's decoded value, or an object of `value`, `key` and `headers`."""
    now = datetime.now(UTC)
    for row in read_rows(path, lambda fields: fields):
        fields = row.value
        if isinstance(fields, BadRecord):
            yield Sample(row.place, fields, now)
            continue
        if "value" not in fields or fields.keys() - {"value", "key", "headers"}:
            fields = {"value": fields}
        key = None if fields.get("key") is None else json.dumps(fields["key"]).encode()
        yield Sample(row.place, {"key": None, "headers": {}} | fields, now, "key" in fields, key)


def from_topic(settings: Settings, topic: str, decoder: Decoder, limit: int) -> Iterator[Sample]:
    newest = sorted(_newest(settings, topic, limit), key=lambda record: record.time)[-limit:]
    # A producer's clock may go back, but a partition is read in order.
    in_order = defaultdict(list)
    for record in sorted(newest, key=lambda record: -record.offset):
        in_order[record.partition].append(record)
    for record in (in_order[each.partition].pop() for each in newest):
        decoded: JsonObject | BadRecord
        try:
            decoded = decoder.decode(record)
        except BadRecord as error:
            decoded = error
        place = f"{topic}:{record.partition}:{record.offset}"
        yield Sample(place, decoded, record.time, True, record.key, record.partition)


def _newest(settings: Settings, topic: str, limit: int) -> Iterator[Record]:
    """The last `limit` offsets of each partition. No group is joined and nothing is committed."""
    _, topics = connect(settings)
    if topic not in topics:
        raise SetupError(f"Kafka has no topic {topic}, or does not let this client see it")
    with closing(make_consumer(settings, f"{settings.topic_prefix}.reader")) as consumer:
        ends, unread = {}, []
        try:
            for number in topics[topic]:
                oldest, end = consumer.get_watermark_offsets(TopicPartition(topic, number), TIMEOUT)
                if end > oldest:
                    ends[number] = end
                    unread.append(TopicPartition(topic, number, max(oldest, end - limit)))
            consumer.assign(unread)
            heard_at = time.monotonic()
            while unread:
                for message in consumer.consume(limit, 0.1):
                    if error := message.error():
                        raise KafkaException(error)
                    record, heard_at = Record.of(message), time.monotonic()
                    if record.offset < ends[record.partition]:
                        yield record
                # By position, since a transaction's marker takes an offset but is no record.
                unread = [p for p in consumer.position(unread) if p.offset < ends[p.partition]]
                if unread and time.monotonic() - heard_at > TIMEOUT:
                    raise Unavailable(f"cannot read {topic}: no reply in {TIMEOUT} s")
        except KafkaException as error:
            raise Unavailable(f"cannot read {topic}: {error.args[0].str()}") from None


def spread_conversations(read: Iterable[tuple[Sample, Event]]) -> list[str]:
    """For each conversation whose turns may not share a partition, the reason."""
    samples: dict[tuple[str, str], list[Sample]] = defaultdict(list)
    for sample, event in read:
        if sample.keyed and isinstance(event, Turn):
            samples[event.tenant, event.conversation_id].append(sample)
    reasons = []
    for (_, conversation), group in samples.items():
        partitions, keys = {s.partition for s in group}, {s.key for s in group}
        if len(partitions) > 1:
            reasons.append(f"conversation {conversation} lies on {len(partitions)} partitions")
        elif None in keys:
            reasons.append(f"conversation {conversation} has records with no key")
        elif len(keys) > 1:
            reasons.append(f"conversation {conversation} has {len(keys)} different keys")
    return reasons
