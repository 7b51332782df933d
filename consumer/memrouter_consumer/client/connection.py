"""What each call puts on Kafka, and which record answers it. Nothing here blocks but `close`."""

import threading
from collections.abc import Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from itertools import chain
from uuid import uuid4

from memrouter.errors import BadRecord, Unavailable
from memrouter.messages import (
    MAX_RECORD_BYTES,
    Answer,
    Delete,
    Edit,
    Event,
    Forget,
    Question,
    Receipt,
)
from memrouter.wire import load_object
from memrouter_consumer.client.pending import Pending
from memrouter_consumer.client.replies import Replies
from memrouter_consumer.client.sender import Sender, unconfirmed
from memrouter_consumer.kafka.clients import TIMEOUT
from memrouter_consumer.kafka.outbox import Outgoing
from memrouter_consumer.kafka.records import Record
from memrouter_consumer.settings import Settings

# How much one call sends before it waits for the broker, so that any stream fits in memory.
_ROUND_BYTES = 1_000_000
# Their topic has a record for every turn, so it is read only around a change.
_RECEIPTS_IDLE_SECONDS = 5


class NoReceipt(Unavailable):
    """The change is in the log, and no worker has confirmed it yet."""


def _no_answer(when: str) -> Unavailable:
    return Unavailable(f"no answer {when}; is memrouter serve running?")


def _correlation(record: Record) -> Hashable:
    # Not the request id, which another client on the topic may use too.
    return record.headers.get("correlation_id")


def _receipt_key(record: Record) -> Hashable:
    try:
        fields = load_object(record.value) if b'"event_id"' in record.value else {}
    except BadRecord:
        return None
    return str(fields.get("tenant")), str(fields.get("event_id"))


class Connection:
    def __init__(self, settings: Settings) -> None:
        self._topics, self._wire = settings.topics, settings.wire
        self._sender = Sender(settings)
        self._answers = Replies(settings, self._topics.answers, Answer, _correlation)
        self._receipts = Replies(
            settings, self._topics.decisions, Receipt, _receipt_key, _RECEIPTS_IDLE_SECONDS
        )

    def send(self, events: Event | Iterable[Event]) -> Iterator[Pending[int]]:
        """Rounds of delivery. Each is sent when the caller comes back for it."""
        given = [events] if isinstance(events, Event) else events
        records: Iterator[Outgoing] = map(self._record, given)
        if isinstance(given, Sequence):
            # What is all at hand is all checked first.
            records = iter(list(records))
        for first in records:
            yield self._sender.send(_one_round(chain([first], records)))

    def question(self, question: Question) -> Pending[Answer]:
        correlation = uuid4().hex.encode()
        record = Outgoing(
            self._topics.questions,
            question.request_id,
            self._encode(question),
            {"correlation_id": correlation},
        )
        answer: Pending[Answer] = Pending(_no_answer)
        self._answers.request(correlation, answer, lambda: self._sender.send([record]))
        return answer

    def change(self, event: Edit | Delete | Forget) -> Pending[Receipt]:
        event = event.model_copy(update={"event_id": event.event_id or uuid4().hex})
        record = self._record(event)
        logged: Pending[None] = Pending(unconfirmed)

        def confirm(delivery: Future[int]) -> None:
            if not delivery.exception():
                logged.settle(None)

        def send() -> Pending[int]:
            delivery = self._sender.send([record])
            delivery.future.add_done_callback(confirm)
            return delivery

        def missing(when: str) -> Unavailable:
            if not logged.future.done():
                return unconfirmed(when)
            return NoReceipt(
                f"no receipt {when}; the {event.type} is in the log, "
                "and will be applied once memrouter serve reaches it"
            )

        receipt: Pending[Receipt] = Pending(missing, follows=logged)
        # A failure to deliver goes to the receipt, and so ends the first wait too.
        receipt.future.add_done_callback(lambda _: logged.settle(None))
        self._receipts.request((event.tenant, event.event_id), receipt, send)
        return receipt

    def _record(self, event: Event) -> Outgoing:
        value = self._encode(event)
        if isinstance(event, Forget):
            # One that a worker would refuse must not pass for one that is merely slow.
            self._wire.event(load_object(value.encode()))
        return Outgoing(self._topics.turns, event.conversation_id or event.tenant, value)

    def _encode(self, message: Event | Question) -> str:
        # A tenant that nobody named stays out, or a worker's require_tenant would never see it.
        unnamed = {"tenant"} - message.model_fields_set
        if unnamed and self._wire.require_tenant:
            raise BadRecord("name the tenant, since require_tenant is on")
        value = message.model_dump_json(exclude_none=True, exclude=unnamed)
        if len(value.encode()) > MAX_RECORD_BYTES:
            raise BadRecord(f"as JSON it exceeds a record's {MAX_RECORD_BYTES:,} bytes")
        return value

    def close(self) -> None:
        """It takes no lock, since the garbage collector may call it on any thread."""
        for part in (self._sender, self._answers, self._receipts):
            part.closing = True
        for thread in (self._sender.thread, self._answers.thread, self._receipts.thread):
            if thread and thread is not threading.current_thread():
                thread.join(2 * TIMEOUT)


def _one_round(records: Iterator[Outgoing]) -> Iterator[Outgoing]:
    """Lazy, so that the events of a slow stream leave as they come."""
    size = 0
    for record in records:
        yield record
        if (size := size + len(record.value)) >= _ROUND_BYTES:
            return
