"""The topics that make up the log, and how each one's records are read."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from memrouter.messages import Event
from memrouter.wire import load_object
from memrouter_consumer.kafka.records import Record
from memrouter_consumer.settings import Settings


@dataclass(frozen=True)
class Source:
    topic: str
    # No events for a record that is skipped. Raises BadRecord, or Unavailable.
    read: Callable[[Record], list[Event]]
    # Where a store that has never read this topic begins.
    since: datetime | None = None


def sources(settings: Settings) -> list[Source]:
    """The turns topic comes first."""
    wire = settings.wire
    return [Source(settings.topics.turns, lambda r: [wire.event(load_object(r.value), r.time)])]
