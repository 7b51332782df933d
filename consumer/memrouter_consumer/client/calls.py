"""The calls that both clients offer. They differ only in how they wait."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Generic, TypedDict, TypeVar, Unpack
from uuid import uuid4

from memrouter.messages import (
    ContentType,
    Delete,
    Edit,
    Forget,
    JsonObject,
    Period,
    Question,
    Scope,
    Turn,
    TurnRef,
)
from memrouter_consumer.client.connection import Connection
from memrouter_consumer.settings import Settings, load_settings

# An answer and a receipt, or coroutines that give them.
A = TypeVar("A")
R = TypeVar("R")

Moment = datetime | str | float


class QuestionFields(TypedDict, total=False):
    request_id: str
    tenant: str
    limit: int
    rerank: bool
    timestamp: Moment | None
    asker: str | None
    asker_id: str | None
    speakers: Sequence[str] | None
    speaker_ids: Sequence[str] | None
    since: Moment | None
    until: Moment | None
    content_types: Sequence[ContentType] | None
    visible: Mapping[str, Period] | None
    after: Turn | TurnRef | None
    deadline: Moment | None
    standby: bool


class ChangeFields(TypedDict, total=False):
    tenant: str
    timestamp: Moment
    event_id: str


class ForgetFields(ChangeFields, total=False):
    conversation_id: str
    speaker: str
    speaker_id: str


def _known(fields: Mapping[str, object], allowed: type) -> JsonObject:
    """The wire format ignores unknown fields, but a misspelt filter must not pass here."""
    if unknown := sorted(fields.keys() - allowed.__annotations__.keys()):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    return dict(fields)


class Calls(ABC, Generic[A, R]):
    def __init__(self, settings: Settings | str | None = None, *, timeout: float = 60) -> None:
        """Takes settings, or brokers as `host:port`; what is not given is read as `serve` does."""
        if not isinstance(settings, Settings):
            settings = load_settings(bootstrap_servers=settings)
        self.settings, self.timeout = settings, timeout
        self._connection = Connection(settings)
        # This also runs for a client that is dropped, or still open at exit.
        self._close = weakref.finalize(self, self._connection.close)

    @abstractmethod
    def answer(self, question: Question, timeout: float | None = None) -> A:
        """The reply to a question, in the question's own `mode`."""

    @abstractmethod
    def change(self, event: Edit | Delete | Forget, timeout: float | None = None) -> R:
        """Sends the event through the log, and waits for its receipt."""

    def ask(
        self,
        question: str,
        conversation_ids: Sequence[str],
        *,
        timeout: float | None = None,
        **fields: Unpack[QuestionFields],
    ) -> A:
        """An answer from these conversations, with its citations and memories."""
        return self.answer(self._question("answer", question, conversation_ids, fields), timeout)

    def recall(
        self,
        question: str,
        conversation_ids: Sequence[str],
        *,
        timeout: float | None = None,
        **fields: Unpack[QuestionFields],
    ) -> A:
        """Memories only, best first."""
        return self.answer(self._question("recall", question, conversation_ids, fields), timeout)

    def edit(
        self,
        conversation_id: str,
        turn_id: str,
        text: str,
        *,
        timeout: float | None = None,
        **fields: Unpack[ChangeFields],
    ) -> R:
        """Gives a turn new text."""
        given = {"conversation_id": conversation_id, "turn_id": turn_id, "text": text}
        event = self.settings.wire.validate(Edit, given | _known(fields, ChangeFields))
        return self.change(event, timeout)

    def delete(
        self,
        conversation_id: str,
        turn_id: str,
        *,
        timeout: float | None = None,
        **fields: Unpack[ChangeFields],
    ) -> R:
        """Erases one turn for good."""
        given = {"conversation_id": conversation_id, "turn_id": turn_id}
        event = self.settings.wire.validate(Delete, given | _known(fields, ChangeFields))
        return self.change(event, timeout)

    def forget(
        self, scope: Scope, *, timeout: float | None = None, **fields: Unpack[ForgetFields]
    ) -> R:
        """Erases every turn of the scope, up to `timestamp` or now."""
        event = self.settings.wire.validate(Forget, {"scope": scope} | _known(fields, ForgetFields))
        return self.change(event, timeout)

    def _question(
        self, mode: str, text: str, conversation_ids: Sequence[str], fields: QuestionFields
    ) -> Question:
        given = {"request_id": uuid4().hex} | _known(fields, QuestionFields)
        if isinstance(turn := fields.get("after"), Turn):
            given["after"] = TurnRef(conversation_id=turn.conversation_id, turn_id=turn.turn_id)
        ids = [conversation_ids] if isinstance(conversation_ids, str) else conversation_ids
        return self.settings.wire.question(
            given | {"mode": mode, "question": text, "conversation_ids": ids}
        )

    def _seconds(self, timeout: float | None) -> float:
        return self.timeout if timeout is None else timeout
