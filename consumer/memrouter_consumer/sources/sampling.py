"""Sample records for a dry run, from a file or from a topic."""

import json
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from heapq import merge
from pathlib import Path

from memrouter.errors import BadRecord
from memrouter.formats.jsonl import read_rows
from memrouter.messages import Event, JsonObject, Turn
from memrouter_consumer.kafka.cluster import Cluster
from memrouter_consumer.kafka.reading import Reader
from memrouter_consumer.kafka.topics import require_topics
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


def from_topic(settings: Settings, name: str, decoder: Decoder, limit: int) -> Iterator[Sample]:
    """Its newest records. No group is joined and nothing is committed."""
    require_topics(settings, [name])
    topic = Cluster(settings).topic(name)
    with closing(Reader(settings)) as reader:
        partitions = [
            list(reader.between(name, number, max(topic.oldest[number], end - 2 * limit), end))
            for number, end in topic.end.items()  # Twice, as transaction markers take offsets.
        ]
    for record in deque(merge(*partitions, key=lambda record: record.time), limit):
        decoded: JsonObject | BadRecord
        try:
            decoded = decoder.decode(record)
        except BadRecord as error:
            decoded = error
        place = f"{name}:{record.partition}:{record.offset}"
        yield Sample(place, decoded, record.time, True, record.key, record.partition)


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
