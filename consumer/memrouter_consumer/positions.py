"""How far a generation has read the log."""

from collections.abc import Mapping

from memrouter.store.store import Store
from memrouter_consumer.kafka.cluster import Cluster, Topic
from memrouter_consumer.settings import Settings
from memrouter_consumer.sources.source import Source, sources


def read_so_far(store: Store, topic: Topic, committed: Mapping[int, int]) -> dict[int, int]:
    """The store's offsets, less those of an earlier topic of this name."""
    return {
        number: offset
        for number, (offset, topic_id) in store.offsets(topic.name, topic.end).items()
        # Where the store has no id, the group's offsets tell: they go with their topic.
        if (topic_id == topic.id if topic_id else number in committed)
    }


def resume_at(
    store: Store, source: Source, topic: Topic, committed: Mapping[int, int], settings: Settings
) -> dict[int, int]:
    """The earlier of the group's offset and the store's, so a restored backup catches up."""
    stored = read_so_far(store, topic, committed)
    starts = dict.fromkeys(topic.end, 0)
    if source.since and stored.keys() < starts.keys():
        starts = Cluster(settings).offsets_at(topic, source.since)
    return starts | {number: min(at, committed.get(number, at)) for number, at in stored.items()}


class Backlog:
    """What earlier workers had applied of the log when this was made.

    A restored backup, or a new store in place of a lost one, shows text that was erased since
    until it has come as far.
    """

    def __init__(self, settings: Settings, generation: str | None) -> None:
        """It counts the workers of one `generation`, or else of all."""
        self._cluster = cluster = Cluster(settings)
        self._applied: list[tuple[Topic, dict[int, int]]] = []
        prefix = settings.ingest_group("")
        found = {g.removeprefix(prefix).partition(".")[0] for g in cluster.groups(prefix)}
        for source in sources(settings):
            topic = cluster.topic(source.topic)
            for name in [generation] if generation else found:
                committed = cluster.committed(settings.ingest_group(name, topic.name), topic)
                self._applied.append((topic, committed))

    def is_ahead_of(self, store: Store) -> bool:
        for then, committed in self._applied:
            topic = self._cluster.topic(then.name)
            stored = read_so_far(store, topic, committed)
            owed = committed.items() if topic.id == then.id else ()
            if any(stored.get(number, 0) < at <= topic.end[number] for number, at in owed):
                return True
        return False
