"""The wire format. `memrouter.wire` reads it; `schemas/` is generated from it."""

import hashlib
import json
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    StringConstraints,
    ValidationInfo,
    field_serializer,
    model_validator,
)
from pydantic.json_schema import WithJsonSchema

from memrouter.timestamps import parse_timestamp

MAX_RECORD_BYTES = 1_000_000
MAX_TEXT_BYTES = 200_000
MAX_METADATA_BYTES = 64_000
MAX_ID_LENGTH = 512
MAX_QUESTION_LENGTH = 2_000
MAX_CONVERSATIONS = 1_000
MAX_LIMIT = 500

ContentType = Literal["fact", "preference", "plan", "emotion", "routine"]
CONTENT_TYPES: tuple[ContentType, ...] = get_args(ContentType)
Role = Literal["user", "assistant", "system", "tool"]
Reason = Literal["router", "remember", "unknown_language", "edited", "erased"]
Scope = Literal["conversation", "speaker_in_conversation", "speaker", "tenant"]


def _time(value: object, info: ValidationInfo) -> datetime:
    return parse_timestamp(value, info.context or UTC)


def _last_time(value: object, info: ValidationInfo) -> datetime:
    return parse_timestamp(value, info.context or UTC, end_of_day=True)


def whole(value: object) -> object:
    """A data frame writes the id 2 as 2.0 once its column has a gap."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _id(value: object) -> object:
    if isinstance(value, float) and abs(value) >= 2**53:
        raise ValueError("is a number that may have been rounded; write the id as a string")
    return whole(value)


_TIME_INPUT = WithJsonSchema({"type": ["string", "number"]}, mode="validation")
Time = Annotated[datetime, BeforeValidator(_time), _TIME_INPUT]
# As an upper bound, a bare date includes that whole day.
LastTime = Annotated[datetime, BeforeValidator(_last_time), _TIME_INPUT]
Id = Annotated[
    str,
    StringConstraints(min_length=1, max_length=MAX_ID_LENGTH),
    BeforeValidator(_id),
    WithJsonSchema(
        {"type": ["string", "number"], "minLength": 1, "maxLength": MAX_ID_LENGTH},
        mode="validation",
    ),
]
Ids = Annotated[list[Id], Field(min_length=1, max_length=MAX_CONVERSATIONS)]


def is_machine(role: Role | None) -> bool:
    return role not in (None, "user")


def _now() -> datetime:
    return datetime.now(UTC)


class Message(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, hide_input_in_errors=True)

    def to_json(self) -> str:
        return self.model_dump_json(exclude_none=True)


class Attachment(Message):
    kind: Id
    description: str = ""


def searchable(text: str, attachments: list[Attachment] | None) -> str:
    """A turn as the models read it: its text, then what it shared."""
    if not attachments:
        return text
    return " ".join([text, *(f"[{each.kind}: {each.description}]" for each in attachments)])


def _check_text(text: str) -> None:
    if len(text.encode()) > MAX_TEXT_BYTES:
        raise ValueError(f"text: must not exceed {MAX_TEXT_BYTES:,} bytes, attachments included")


class Turn(Message):
    """One thing said in a conversation. It needs a `turn_id` or a `timestamp`."""

    type: Literal["turn"] = "turn"
    tenant: Id = "default"
    conversation_id: Id
    turn_id: Id = Field(default_factory=str)
    speaker: Id
    text: str = ""
    timestamp: Time = Field(default_factory=_now)
    speaker_id: Id | None = None
    role: Role | None = None
    reply_to: Id | None = None
    attachments: list[Attachment] | None = None
    remember: Literal["always", "never"] | None = None
    metadata: dict[str, JsonValue] | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if "text" not in self.model_fields_set and not self.attachments:
            raise ValueError("text: Field required")
        _check_text(searchable(self.text, self.attachments))
        metadata = json.dumps(self.metadata, ensure_ascii=False) if self.metadata else ""
        if len(metadata.encode()) > MAX_METADATA_BYTES:
            raise ValueError(f"metadata: must not exceed {MAX_METADATA_BYTES:,} bytes")
        if not self.turn_id:
            if "timestamp" not in self.model_fields_set:
                raise ValueError("a turn needs a turn_id or a timestamp")
            parts = [
                self.conversation_id,
                self.speaker_id or self.speaker,
                self.timestamp.astimezone(UTC).isoformat(),
                searchable(self.text, self.attachments),
            ]
            self.turn_id = hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
        return self


class Change(Message):
    tenant: Id = "default"
    timestamp: Time = Field(default_factory=_now)
    event_id: Id | None = None

    def receipt(self, changed: int) -> "Receipt":
        fields = self.model_dump()
        return Receipt.model_validate({"event": fields.pop("type"), "changed": changed} | fields)


class Edit(Change):
    """New text for a turn. The edit with the latest timestamp wins."""

    type: Literal["edit"] = "edit"
    conversation_id: Id
    turn_id: Id
    text: str

    @model_validator(mode="after")
    def _limit(self) -> Self:
        _check_text(self.text)
        return self


class Delete(Change):
    """Erases one turn for good."""

    model_config = ConfigDict(extra="forbid")

    type: Literal["delete"] = "delete"
    conversation_id: Id
    turn_id: Id


class Forget(Change):
    """Erases every turn of its scope up to its timestamp."""

    model_config = ConfigDict(extra="forbid")

    type: Literal["forget"] = "forget"
    scope: Scope
    conversation_id: Id | None = None
    speaker: Id | None = None
    speaker_id: Id | None = None

    @model_validator(mode="after")
    def _exact_ids(self) -> Self:
        by_conversation, by_speaker = "conversation" in self.scope, "speaker" in self.scope
        if by_conversation != bool(self.conversation_id):
            need = "needs a" if by_conversation else "takes no"
            raise ValueError(f"scope {self.scope} {need} conversation_id")
        if bool(self.speaker) + bool(self.speaker_id) != by_speaker:
            need = "needs exactly one of" if by_speaker else "takes neither of"
            raise ValueError(f"scope {self.scope} {need} speaker and speaker_id")
        return self


Event = Turn | Edit | Delete | Forget


class TurnRef(Message):
    conversation_id: Id
    turn_id: Id


class Period(Message):
    # A misspelt bound must not show more than was meant.
    model_config = ConfigDict(extra="forbid")

    since: Time | None = None
    until: LastTime | None = None


class Question(Message):
    """A question over the conversations that the caller may read."""

    request_id: Id
    tenant: Id = "default"
    conversation_ids: Ids
    question: Annotated[str, StringConstraints(max_length=MAX_QUESTION_LENGTH)]
    mode: Literal["answer", "recall"] = "answer"
    limit: Annotated[int, Field(ge=1, le=MAX_LIMIT)] = 60
    rerank: bool = True
    timestamp: LastTime | None = None
    asker: Id | None = None
    asker_id: Id | None = None
    speakers: Ids | None = None
    speaker_ids: Ids | None = None
    since: Time | None = None
    until: LastTime | None = None
    content_types: Annotated[list[ContentType], Field(min_length=1)] | None = None
    visible: dict[Id, Period] | None = None
    after: TurnRef | None = None
    deadline: Time | None = None
    standby: bool = False

    @model_validator(mode="after")
    def _not_blank(self) -> Self:
        if not self.question.strip():
            raise ValueError("question: must not be blank")
        return self


class Context(Message):
    """The turn that a memory replies to or follows."""

    turn_id: str
    speaker: str
    speaker_id: str | None = None
    text: str
    timestamp: datetime
    edited_at: datetime | None = None


class Remembered(Message):
    """A kept turn. `score` is its relevance in an answer, and the router's score in an export."""

    tenant: str | None = None
    conversation_id: str
    turn_id: str
    speaker: str
    text: str
    timestamp: datetime
    content_type: ContentType
    score: float
    speaker_id: str | None = None
    role: Role | None = None
    reply_to: str | None = None
    attachments: list[Attachment] | None = None
    remember: Literal["always", "never"] | None = None
    metadata: dict[str, JsonValue] | None = None
    edited_at: datetime | None = None
    context: Context | None = None


class HeldText(Message):
    """One copy of a turn's text in the store."""

    held_in: Literal["memory", "context", "window", "early_edit"]
    generation: str
    tenant: str
    conversation_id: str
    turn_id: str
    speaker: str | None
    speaker_id: str | None
    text: str
    timestamp: datetime | None
    edited_at: datetime | None
    attachments: list[Attachment] | None = None
    metadata: dict[str, JsonValue] | None = None


class Problem(Message):
    code: Literal["bad_request", "reader_failed", "too_large", "internal"]
    message: str


class Answer(Message):
    """The reply to one question."""

    request_id: str
    tenant: str
    status: Literal["answered", "recalled", "not_found", "expired", "error"]
    answer: str | None = None
    citations: list[TurnRef] = []
    memories: list[Remembered] = []
    error: Problem | None = None
    # Memories were left out so that the answer fits one record.
    truncated: bool = False

    @field_serializer("memories", when_used="json")
    def _compact(self, memories: list[Remembered]):  # type: ignore[no-untyped-def]
        # Unannotated, so that the schema stays that of the field.
        return [memory.model_dump(mode="json", exclude_none=True) for memory in memories]

    def to_json(self) -> str:
        return self.model_dump_json(
            exclude={f for f in ("error", "truncated") if not vars(self)[f]}
        )


class Decision(Message):
    """What became of a turn. It holds no text."""

    type: Literal["decision"] = "decision"
    tenant: str
    conversation_id: str
    turn_id: str
    op: Literal["ADD", "NOOP"]
    score: float | None = None
    content_type: ContentType | None = None
    reason: Reason
    router: str | None = None


class Receipt(Message):
    """Confirms an edit, delete or forget, with the number of turns that it changed."""

    type: Literal["receipt"] = "receipt"
    event: Literal["edit", "delete", "forget"]
    event_id: str | None = None
    tenant: str
    conversation_id: str | None = None
    turn_id: str | None = None
    scope: Scope | None = None
    changed: int


class DeadLetter(Message):
    """A record that could not be used, and where the original lies."""

    topic: str
    partition: int
    offset: int
    reason: str
    value_base64: str
    truncated: bool


JsonObject = dict[str, Any]
