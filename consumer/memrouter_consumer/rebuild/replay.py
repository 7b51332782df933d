"""Replays the log into a generation that is not in use. It announces nothing."""

from collections.abc import Callable, Sequence

from memrouter.generation import Generation
from memrouter_consumer.ingest_worker import IngestWorker, Outcome, Refusal
from memrouter_consumer.kafka.cluster import Cluster
from memrouter_consumer.kafka.crew import Crew
from memrouter_consumer.kafka.lag import left
from memrouter_consumer.kafka.records import Record
from memrouter_consumer.positions import read_so_far
from memrouter_consumer.settings import Settings
from memrouter_consumer.sources.source import Source


class ReplayWorker(IngestWorker):
    def __init__(self, generation: Generation, source: Source, settings: Settings) -> None:
        super().__init__(generation, source, settings)
        self.name, self.group = f"{self.topic} (rebuild)", f"{self.group}.rebuild"
        # Nobody waits for any one record.
        self.batch_size = max(self.batch_size, 1_024)
        self.replayed = 0

    def announce(
        self, records: Sequence[Record], outcomes: Sequence[Outcome], refusals: Sequence[Refusal]
    ) -> None:
        self.replayed += len(records)


class Replay:
    """Runs from the moment it is made. Other processes can join its groups."""

    def __init__(self, target: Generation, sources: Sequence[Source], settings: Settings) -> None:
        self._store, self._cluster = target.store, Cluster(settings)
        self._workers = [ReplayWorker(target, source, settings) for source in sources]
        self.crew = Crew(self._workers, settings)

    @property
    def replayed(self) -> int:
        """By this process."""
        return sum(worker.replayed for worker in self._workers)

    def until_now(self) -> Callable[[], int]:
        """A count of what is still to be replayed of the log as it is now."""
        topics = [self._cluster.topic(worker.topic) for worker in self._workers]

        def remaining() -> int:
            self.crew.check()
            for loop in self.crew.loops:
                loop.hurry()
            return sum(left(t, t.oldest | read_so_far(self._store, t, {})) for t in topics)

        return remaining

    def close(self) -> None:
        self.crew.close()
