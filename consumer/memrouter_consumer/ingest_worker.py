"""Events from the log into one generation; decisions and dead letters out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from memrouter.errors import BadRecord, MemRouterError, locate_crash
from memrouter.generation import Generation
from memrouter.messages import Decision, Event, Receipt
from memrouter_consumer import metrics
from memrouter_consumer.kafka.cluster import Topic
from memrouter_consumer.kafka.outbox import Outbox, Outgoing
from memrouter_consumer.kafka.records import Record
from memrouter_consumer.positions import resume_at
from memrouter_consumer.settings import Settings
from memrouter_consumer.sources.source import Source

Outcome = Decision | Receipt
# A record that could not be used, and why.
Refusal = tuple[Record, str]


class IngestWorker:
    def __init__(self, generation: Generation, source: Source, settings: Settings) -> None:
        self._generation, self._source, self._settings = generation, source, settings
        self._store = generation.store
        self.name = self.topic = source.topic
        self.group = settings.ingest_group(self._store.manifest.generation, source.topic)
        self.batch_size, self.linger_ms = settings.batch_size, settings.linger_ms
        self.outbox = Outbox(settings)

    def handle(self, records: Sequence[Record]) -> list[Record]:
        good: list[tuple[Record, list[Event]]] = []
        refusals: list[Refusal] = []
        for record in records:
            try:
                good.append((record, self._source.read(record)))
            except BadRecord as error:
                refusals.append((record, str(error)))
            except MemRouterError:
                raise
            except Exception as error:
                refusals.append((record, f"reading failed: {locate_crash(error)}"))
        outcomes = self._apply(good, refusals)
        # Only once the whole batch is stored, so that retries repeat nothing.
        self.announce(records, outcomes, refusals)
        return []

    def _apply(
        self, batch: Sequence[tuple[Record, list[Event]]], refusals: list[Refusal]
    ) -> list[Outcome]:
        try:
            return self._generation.apply([event for _, events in batch for event in events])
        except BadRecord as error:
            cause = str(error)
        except MemRouterError:
            raise
        except Exception as error:
            cause = locate_crash(error)

        # Halving finds a record that breaks a model or that the store refuses, and relieves a GPU
        # that ran out of memory.
        if half := len(batch) // 2:
            return self._apply(batch[:half], refusals) + self._apply(batch[half:], refusals)
        # If harmless input fails too, the record is not to blame, and the worker stops instead.
        self._generation.models.prepare_to_write()
        refusals.append((batch[0][0], f"processing failed: {cause}"))
        return []

    def announce(
        self, records: Sequence[Record], outcomes: Sequence[Outcome], refusals: Sequence[Refusal]
    ) -> None:
        topics = self._settings.topics
        for record, reason in refusals:
            self.outbox.send(record.dead_letter(topics.dead_letters, reason))
            metrics.dead_letters.labels(self.name).inc()
        for each in outcomes:
            key = each.conversation_id or each.tenant
            self.outbox.send(Outgoing(topics.decisions, key, each.to_json()))

        ops = Counter(each.op for each in outcomes if isinstance(each, Decision))
        for op in ("ADD", "NOOP"):
            metrics.turns.labels(op).inc(ops[op])
        for receipt in (each for each in outcomes if isinstance(each, Receipt)):
            metrics.changes.labels(receipt.event).inc()
        now = datetime.now(UTC)
        for record in records:
            metrics.searchable_seconds.observe(max((now - record.time).total_seconds(), 0))

    def starts(self, topic: Topic, committed: Mapping[int, int]) -> dict[int, int]:
        return resume_at(self._store, self._source, topic, committed, self._settings)

    def make_durable(self, topic: Topic, offsets: Mapping[int, int]) -> None:
        self._generation.flush()
        self._store.put_offsets(topic.name, topic.id, offsets)
