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
        names = {generation} if generation else _generations(cluster, settings)
        # For each topic, the offsets of each generation's group.
        self._applied: list[tuple[Topic, list[dict[int, int]]]] = []
        for source in sources(settings):
            topic = cluster.topic(source.topic)
            groups = [settings.ingest_group(name, topic.name) for name in names]
            self._applied.append((topic, [cluster.committed(group, topic) for group in groups]))

    def is_ahead_of(self, store: Store) -> bool:
        for then, groups in self._applied:
            topic = self._cluster.topic(then.name)
            if topic.id == then.id and any(_is_behind(store, topic, each) for each in groups):
                return True
        return False


def _generations(cluster: Cluster, settings: Settings) -> set[str]:
    """Those that have an ingest group."""
    prefix = settings.ingest_group("")
    return {group.removeprefix(prefix).partition(".")[0] for group in cluster.groups(prefix)}


def _is_behind(store: Store, topic: Topic, committed: Mapping[int, int]) -> bool:
    stored = read_so_far(store, topic, committed)
    return any(stored.get(number, 0) < at <= topic.end[number] for number, at in committed.items())
