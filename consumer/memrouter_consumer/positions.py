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


def is_behind_its_group(store: Store, settings: Settings, cluster: Cluster) -> bool:
    """True of a restored backup until it has caught up. It may hold text erased since."""
    for source in sources(settings):
        topic = cluster.topic(source.topic)
        group = settings.ingest_group(store.manifest.generation, source.topic)
        # Read first, since a worker writes the store's offsets before the group's.
        committed = cluster.committed(group, topic)
        stored = read_so_far(store, topic, committed)
        if any(stored.get(number, 0) < at <= topic.end[number] for number, at in committed.items()):
            return True
    return False
