"""Questions from their topic; one answer record for each."""

from collections.abc import Mapping, Sequence

from memrouter.errors import BadRecord
from memrouter.memory import Memory
from memrouter.messages import MAX_RECORD_BYTES, Answer, JsonObject, Problem, Question
from memrouter.progress import in_batches
from memrouter.wire import load_object, refusal
from memrouter_consumer import metrics
from memrouter_consumer.kafka.cluster import Topic
from memrouter_consumer.kafka.outbox import Outbox, Outgoing
from memrouter_consumer.kafka.records import Record
from memrouter_consumer.settings import Settings

_MAX_CORRELATION_BYTES = 1_024


def _fitted(answer: Answer) -> str:
    """The answer within one record. The least relevant uncited memories make room."""
    cited = {(each.conversation_id, each.turn_id) for each in answer.citations}
    whole = answer.to_json()
    excess = len(whole.encode()) - MAX_RECORD_BYTES
    if excess <= 0:
        return whole
    memories = list(answer.memories)
    by_worth = sorted(memories, key=lambda m: (m.conversation_id, m.turn_id) not in cited)
    while excess > 0 and by_worth:
        memories.remove(dropped := by_worth.pop())
        excess -= len(dropped.to_json().encode())
    return answer.model_copy(update={"memories": memories, "truncated": True}).to_json()


class QueryWorker:
    def __init__(self, memory: Memory, settings: Settings) -> None:
        self._memory, self._wire, self._topics = memory, settings.wire, settings.topics
        self._reply_topics = {t.encode(): t for t in (self._topics.answers, *settings.reply_topics)}
        self.name = self.topic = settings.topics.questions
        self.group, self.batch_size, self.linger_ms = settings.query_group, 16, 0
        self.outbox = Outbox(settings, linger_ms=0)

    def handle(self, records: Sequence[Record]) -> list[Record]:
        asked = [(r, question) for r in records if (question := self._read(r)) is not None]
        waits = self._memory.must_wait([q for _, q in asked], [r.consumed_at for r, _ in asked])
        ready = [pair for pair, wait in zip(asked, waits, strict=True) if not wait]
        # Each answer leaves as soon as it exists, and a quick recall never queues behind a reader.
        ready.sort(key=lambda pair: pair[1].mode != "recall")
        for group in in_batches(ready, self._memory.concurrency):
            answers = self._memory.answer([question for _, question in group], wait=False)
            for (record, _), answer in zip(group, answers, strict=True):
                self._reply(record, answer)
        return [record for (record, _), wait in zip(asked, waits, strict=True) if wait]

    def _read(self, record: Record) -> Question | None:
        """The question; or None, having refused it."""
        fields: JsonObject = {}
        try:
            fields = load_object(record.value)
            if self._reply_topic(record) is None:
                raise BadRecord("reply_topic: not listed in the reply_topics setting")
            if len(record.headers.get("correlation_id") or b"") > _MAX_CORRELATION_BYTES:
                raise BadRecord(f"correlation_id: exceeds {_MAX_CORRELATION_BYTES} bytes")
            return self._wire.question(fields)
        except BadRecord as error:
            if answer := refusal(fields, error):
                self._reply(record, answer)
            else:
                self.outbox.send(record.dead_letter(self._topics.dead_letters, str(error)))
                metrics.dead_letters.labels(self.name).inc()
            return None

    def _reply_topic(self, record: Record) -> str | None:
        wanted = record.headers.get("reply_topic")
        return self._reply_topics.get(wanted) if isinstance(wanted, bytes) else self._topics.answers

    def _reply(self, record: Record, answer: Answer) -> None:
        metrics.answers.labels(answer.status).inc()
        topic = self._reply_topic(record) or self._topics.answers
        headers = {
            key: value
            for key, value in record.headers.items()
            if key == "correlation_id" and len(value or b"") <= _MAX_CORRELATION_BYTES
        }
        problem = Problem(code="too_large", message="the topic refuses the answer; lower limit")
        shorter = Answer(
            request_id=answer.request_id, tenant=answer.tenant, status="error", error=problem
        )
        self.outbox.send(
            Outgoing(topic, answer.request_id, _fitted(answer), headers, shorter.to_json())
        )

    def starts(self, topic: Topic, committed: Mapping[int, int]) -> dict[int, int]:
        return topic.oldest | dict(committed)

    def make_durable(self, topic: Topic, offsets: Mapping[int, int]) -> None:
        """Answering writes nothing to the store."""
