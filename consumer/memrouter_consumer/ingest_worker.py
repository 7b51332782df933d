"""Events from the log into memory; decisions and dead letters out."""

from collections.abc import Sequence

import structlog
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from memrouter.errors import BadRecord, MemRouterError, locate_crash
from memrouter.memory import Memory
from memrouter.messages import Event
from memrouter.wire import load_object
from memrouter_consumer.kafka.clients import TIMEOUT
from memrouter_consumer.kafka.outbox import Outbox, Outgoing
from memrouter_consumer.kafka.records import Record
from memrouter_consumer.settings import Settings

log = structlog.get_logger()


class IngestWorker:
    def __init__(self, memory: Memory, settings: Settings) -> None:
        self._memory, self._wire, self._topics = memory, settings.wire, settings.topics
        self.topic, self.batch_size = settings.topics.turns, settings.batch_size
        self.outbox = Outbox(settings)

    def handle(self, records: Sequence[Record]) -> list[Record]:
        good, outputs = [], []
        for record in records:
            try:
                good.append((record, self._wire.event(load_object(record.value), record.time)))
            except BadRecord as error:
                outputs.append(record.dead_letter(self._topics.dead_letters, str(error)))
        # Sent only once the whole batch is stored, so that retries repeat nothing.
        for output in outputs + self._apply(good):
            self.outbox.send(output)
        return []

    def _apply(self, batch: Sequence[tuple[Record, Event]]) -> list[Outgoing]:
        try:
            outcomes = self._memory.apply([event for _, event in batch])
        except MemRouterError:
            raise
        except Exception as error:
            crash = locate_crash(error)
        else:
            topic = self._topics.decisions
            return [Outgoing(topic, o.conversation_id or o.tenant, o.to_json()) for o in outcomes]

        # Halving finds a record that breaks a model, and relieves a GPU that ran out of memory.
        if len(batch) > 1:
            return self._apply(batch[: len(batch) // 2]) + self._apply(batch[len(batch) // 2 :])
        # If harmless input fails too, the record is not to blame, and the worker stops instead.
        self._memory.prepare_to_write()
        return [batch[0][0].dead_letter(self._topics.dead_letters, f"processing failed: {crash}")]

    def position(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        """The earlier of the group's offset and the store's, so a restored backup catches up."""
        stored = self._memory.store.offsets(self.topic, [each.partition for each in partitions])
        committed = {c.partition: c.offset for c in consumer.committed(partitions, TIMEOUT)}
        for each in partitions:
            start = min(stored.get(each.partition, -1), committed[each.partition])
            each.offset = start if start >= 0 else OFFSET_BEGINNING
            oldest, _ = consumer.get_watermark_offsets(each, TIMEOUT)
            if (missed := oldest - max(start, 0)) > 0:
                log.warning("records expired unread", partition=each.partition, count=missed)

    def make_durable(self, offsets: dict[int, int]) -> None:
        self._memory.flush()
        self._memory.store.put_offsets(self.topic, offsets)
