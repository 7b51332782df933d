"""Sends events and asks questions over Kafka. It imports no model library."""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import islice
from uuid import uuid4

from memrouter.errors import Unavailable
from memrouter.messages import Answer, Delete, Edit, Event, Forget, Question, Receipt
from memrouter_consumer.kafka.outbox import Outbox, Outgoing
from memrouter_consumer.kafka.tail import Tail
from memrouter_consumer.kafka.topics import ensure_topics
from memrouter_consumer.settings import Settings

_IN_FLIGHT = 32


class Client:
    def __init__(self, settings: Settings) -> None:
        ensure_topics(settings)
        self._settings, self._topics = settings, settings.topics
        self._outbox = Outbox(settings)

    def send(self, events: Iterable[Event]) -> int:
        """Returns their number, once the broker has confirmed them all."""
        count = 0
        for event in events:
            key = event.conversation_id or event.tenant
            self._outbox.send(Outgoing(self._topics.turns, key, event.to_json()))
            count += 1
            if self._outbox.congested():
                self._outbox.confirm(90)
        self._outbox.confirm(90)
        return count

    def change(self, event: Edit | Delete | Forget, timeout: float = 60) -> Receipt:
        """Sends the event, and waits for its receipt."""
        event = event.model_copy(update={"event_id": event.event_id or uuid4().hex})
        with closing(Tail(self._settings, self._topics.decisions)) as tail:
            self.send([event])
            limit = time.monotonic() + timeout
            while time.monotonic() < limit:
                for record in tail.read(0.1):
                    if json.loads(record.value).get("event_id") == event.event_id:
                        return Receipt.model_validate_json(record.value)
        raise Unavailable(
            f"no receipt within {timeout:g} s; the {event.type} is in the log, "
            "and will be applied once memrouter serve reaches it"
        )

    def ask(
        self,
        questions: Iterable[Question],
        timeout: float = 60,
        give_up: Callable[[], bool] = lambda: False,
    ) -> Iterator[Answer]:
        """Answers in the order asked. Fails after `timeout` seconds with no new answer."""
        remaining = iter(questions)
        # By correlation id, since other clients share the topic and may reuse request ids.
        pending: dict[str | bytes | None, Answer | None] = {}
        with closing(Tail(self._settings, self._topics.answers)) as tail:
            heard_at = time.monotonic()
            while True:
                for question in islice(remaining, _IN_FLIGHT - len(pending)):
                    pending[self._request(question)] = None
                if not pending:
                    return
                for record in tail.read(0.1):
                    if (correlation := record.headers.get("correlation_id")) in pending:
                        pending[correlation] = Answer.model_validate_json(record.value)
                        heard_at = time.monotonic()
                while pending and (answer := pending[oldest := next(iter(pending))]):
                    del pending[oldest]
                    yield answer
                    heard_at = time.monotonic()
                if give_up() or time.monotonic() - heard_at > timeout:
                    raise Unavailable(
                        f"no answer within {timeout:g} s; is memrouter serve running?"
                    )

    def _request(self, question: Question) -> bytes:
        correlation = uuid4().hex.encode()
        headers: dict[str, str | bytes | None] = {"correlation_id": correlation}
        topic = self._topics.questions
        self._outbox.send(Outgoing(topic, question.request_id, question.to_json(), headers))
        return correlation
