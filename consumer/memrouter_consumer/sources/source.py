"""The topics that make up the log, and how each one's records are read."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from memrouter.errors import SetupError
from memrouter.formats.mapping import Mapper
from memrouter.messages import Event
from memrouter.wire import load_object
from memrouter_consumer.kafka.records import Record
from memrouter_consumer.settings import Settings
from memrouter_consumer.sources.decoding import Decoder
from memrouter_consumer.sources.settings import MappedTopic


@dataclass(frozen=True)
class Source:
    topic: str
    # No events for a record that is skipped. Raises BadRecord, or Unavailable.
    read: Callable[[Record], list[Event]]
    # Where a store that has never read this topic begins.
    since: datetime | None = None


def sources(settings: Settings) -> list[Source]:
    """The turns topic comes first. No trial limits it, since it carries the forgets."""
    wire = settings.wire
    turns = Source(settings.topics.turns, lambda r: [wire.event(load_object(r.value), r.time)])
    return [turns, *(_mapped(settings, mapped) for mapped in settings.sources)]


def _mapped(settings: Settings, mapped: MappedTopic) -> Source:
    if mapped.topic in dict(settings.topics).values():
        raise SetupError(f"bad setting sources: {mapped.topic} is one of MemRouter's own topics")
    mapper = Mapper(mapped, settings.wire)
    decoder = Decoder(settings, mapped, mapper.reads)
    return Source(mapped.topic, lambda r: mapper.events(decoder.decode(r), r.time), mapper.since)
