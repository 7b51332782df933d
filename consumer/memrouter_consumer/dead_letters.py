"""Reads dead letters, and turns them back into events."""

import base64
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from memrouter.errors import BadRecord
from memrouter.messages import DeadLetter, Event
from memrouter_consumer.kafka.cluster import Cluster
from memrouter_consumer.kafka.reading import Reader
from memrouter_consumer.kafka.records import Record
from memrouter_consumer.settings import Settings
from memrouter_consumer.sources.source import sources


def dead_letters(settings: Settings) -> Iterator[tuple[DeadLetter, Record]]:
    """Each with the record that carries it. A letter that was delivered twice comes once."""
    topic, seen = Cluster(settings).topic(settings.topics.dead_letters), set()
    with closing(Reader(settings)) as reader:
        for number, end in topic.end.items():
            for record in reader.between(topic.name, number, topic.oldest[number], end):
                if (digest := hash(record.value)) not in seen:
                    seen.add(digest)
                    yield DeadLetter.model_validate_json(record.value), record


def read_again(settings: Settings) -> Iterator[tuple[DeadLetter, list[Event] | BadRecord]]:
    """What today's settings make of each dead event. Questions have nobody to answer to."""
    readers = {source.topic: source.read for source in sources(settings)}
    with closing(Reader(settings)) as reader:
        for letter, carrier in dead_letters(settings):
            if read := readers.get(letter.topic):
                try:
                    yield letter, read(_original(reader, letter, carrier))
                except BadRecord as error:
                    yield letter, error


def _original(reader: Reader, letter: DeadLetter, carrier: Record) -> Record:
    """From the log if it is still there, since that has the key, headers and time too."""
    value = base64.b64decode(letter.value_base64)
    for record in reader.between(letter.topic, letter.partition, letter.offset, letter.offset + 1):
        if record.value.startswith(value) if letter.truncated else record.value == value:
            return record
    if letter.truncated:
        raise BadRecord("the letter is truncated, and the log no longer has the original")
    return replace(carrier, topic=letter.topic, key=None, value=value, headers={})
