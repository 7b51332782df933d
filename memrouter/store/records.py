"""What the store holds, and the id and payload of each kind of point."""

import json
from datetime import datetime
from functools import lru_cache
from typing import Any, Literal, Self
from uuid import UUID, uuid5

from pydantic import BaseModel

from memrouter.messages import (
    Attachment,
    ContentType,
    Context,
    Decision,
    Reason,
    Remembered,
    Role,
    searchable,
)
from memrouter.store.backend import Payload
from memrouter.timestamps import micros

_NAMESPACE = UUID("6f1d3c0e-52a7-4b59-9d0c-7a41e8b2c913")
# Above every other version, so that nothing overwrites a tombstone.
ERASED_VERSION = 2**52
# Enough of a turn to understand its reply, without copying a long one into every payload.
EXCERPT_LENGTH = 1_000


@lru_cache(maxsize=16_384)
def point_id(*parts: str | int | None) -> str:
    # JSON keeps ("a:b", "c") apart from ("a", "b:c").
    return str(uuid5(_NAMESPACE, json.dumps(parts)))


@lru_cache(maxsize=16_384)
def turn_point_id(tenant: str, conversation_id: str, turn_id: str) -> str:
    return point_id("turn", tenant, conversation_id, turn_id)


def chat_key(tenant: str, conversation_id: str) -> str:
    """Marks a conversation's memories. Qdrant scans one condition several times faster than two."""
    return point_id("conversation", tenant, conversation_id)


def written(said: "Context | TurnRecord") -> int:
    """When the present text came to be: nobody may read it as of an earlier time."""
    if said.timestamp and said.edited_at:
        return micros(max(said.timestamp, said.edited_at))
    return micros(moment) if (moment := said.timestamp or said.edited_at) else 0


class TurnRecord(BaseModel):
    """One point for each turn. Only a `memory` has vectors.

    `rejected` and `erased` hold no text. `early_edit` holds an edit until its turn arrives.
    """

    kind: Literal["memory", "rejected", "erased", "early_edit"]
    version: int = 1
    tenant: str
    conversation_id: str
    turn_id: str
    seq: int | None = None
    speaker: str | None = None
    speaker_id: str | None = None
    timestamp: datetime | None = None
    edited_at: datetime | None = None
    role: Role | None = None
    reply_to: str | None = None
    remember: Literal["always", "never"] | None = None
    score: float | None = None
    content_type: ContentType | None = None
    reason: Reason = "router"
    router: str | None = None
    text: str | None = None
    attachments: list[Attachment] | None = None
    # As JSON text: Qdrant would round large integers and reorder keys.
    metadata: str | None = None
    context: Context | None = None

    # Assignments are not validated anyway, and pydantic's own bookkeeping slows ingest.
    __setattr__ = object.__setattr__

    @property
    def id(self) -> str:
        return turn_point_id(self.tenant, self.conversation_id, self.turn_id)

    @property
    def full_text(self) -> str:
        return searchable(self.text or "", self.attachments)

    def revised(self, **changes: Any) -> Self:
        return self.model_copy(update={"version": self.version + 1, **changes})

    def reject(self) -> None:
        self.kind = "rejected"
        self.text = self.attachments = self.metadata = self.context = self.content_type = None

    def tombstone(self) -> "TurnRecord":
        return tombstone(self.tenant, self.conversation_id, self.turn_id)

    def payload(self) -> Payload:
        payload = self.model_dump(mode="json", exclude_none=True)
        if self.reason == "router":
            # The default. Each string costs the engine several microseconds to take in.
            del payload["reason"]
        if self.kind == "memory":
            payload["chat"] = chat_key(self.tenant, self.conversation_id)
        if moment := self.timestamp or self.edited_at:
            payload |= {"time": micros(moment), "written": written(self)}
        if self.context:
            payload |= {
                "context_turn_id": self.context.turn_id,
                "context_time": micros(self.context.timestamp),
                "context_written": written(self.context),
            }
        return payload

    def as_context(self) -> Context:
        assert self.speaker and self.timestamp
        return Context(
            turn_id=self.turn_id,
            speaker=self.speaker,
            speaker_id=self.speaker_id,
            # The end of a turn is what the next one answers.
            text=self.full_text[-EXCERPT_LENGTH:],
            timestamp=self.timestamp,
            edited_at=self.edited_at,
        )

    def as_decision(self) -> Decision:
        op = "ADD" if self.kind == "memory" else "NOOP"
        return Decision.model_validate(vars(self) | {"op": op})

    def as_memory(self, **changes: Any) -> Remembered:
        metadata = json.loads(self.metadata) if self.metadata else None
        return Remembered.model_validate(vars(self) | {"metadata": metadata} | changes)


def tombstone(tenant: str, conversation_id: str, turn_id: str) -> TurnRecord:
    return TurnRecord(
        kind="erased",
        reason="erased",
        version=ERASED_VERSION,
        tenant=tenant,
        conversation_id=conversation_id,
        turn_id=turn_id,
    )


class Conversation(BaseModel):
    """The next sequence number, and the latest turns, rejected ones too.

    None stands in the window for a turn that may not be kept, so positions never shift.
    """

    kind: Literal["conversation"] = "conversation"
    tenant: str
    conversation_id: str
    next_seq: int = 0
    revision: int = 0
    window: list[Context | None] = []

    @property
    def id(self) -> str:
        return chat_key(self.tenant, self.conversation_id)

    def skip_to(self, seq: int, window_size: int) -> None:
        """Leaves blanks for the turns before `seq` that are erased, or no longer in the log."""
        if seq > self.next_seq:
            blanks = [None] * min(seq - self.next_seq, window_size)
            self.window, self.next_seq = [*self.window, *blanks][-window_size:], seq

    def append(self, said: Context | None, window_size: int) -> None:
        self.window = [*self.window, said][-window_size:]
        self.next_seq += 1
        self.revision = 0

    def payload(self) -> Payload:
        # A new turn outranks any number of scrubs of the window before it.
        version = (self.next_seq << 16) + self.revision
        return self.model_dump(mode="json", exclude_none=True) | {"version": version}
