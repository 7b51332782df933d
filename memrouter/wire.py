"""Turns raw records into messages, or says why not."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from memrouter.errors import BadRecord, describe
from memrouter.messages import (
    MAX_RECORD_BYTES,
    Answer,
    Delete,
    Edit,
    Event,
    Forget,
    Id,
    JsonObject,
    Message,
    Problem,
    Question,
    Turn,
)
from memrouter.timestamps import parse_timestamp

M = TypeVar("M", bound=Message)

_EVENTS: dict[str, type[Event]] = {"turn": Turn, "edit": Edit, "delete": Delete, "forget": Forget}
_ID: TypeAdapter[str] = TypeAdapter(Id, config={"coerce_numbers_to_str": True})
# Clocks differ a little; a forget further ahead would erase what nobody has said yet.
_CLOCK_SKEW = timedelta(seconds=60)


def load_object(raw: bytes | None) -> JsonObject:
    if not raw:
        raise BadRecord("the record is empty")
    if len(raw) > MAX_RECORD_BYTES:
        raise BadRecord(f"the record exceeds {MAX_RECORD_BYTES:,} bytes")
    try:
        fields = from_json(raw.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False)
    except ValueError as error:
        raise BadRecord(f"not UTF-8 JSON: {error}") from None
    if not isinstance(fields, dict):
        raise BadRecord("the record must be one JSON object")
    return fields


@dataclass(frozen=True)
class Wire:
    zone: tzinfo = UTC
    require_tenant: bool = False

    def event(self, fields: JsonObject, received: datetime | None = None) -> Event:
        """`received` is the Kafka record's time, so that a replay reads the record alike."""
        received = received or datetime.now(UTC)
        kind = "turn" if fields.get("type") is None else fields["type"]
        if not isinstance(kind, str) or kind not in _EVENTS:
            raise BadRecord(f"type: must be one of {', '.join(_EVENTS)}")
        event = self.validate(_EVENTS[kind], fields)
        if "timestamp" not in event.model_fields_set:
            event.timestamp = parse_timestamp(received.astimezone(self.zone), self.zone)
        if isinstance(event, Forget) and event.timestamp > received + _CLOCK_SKEW:
            raise BadRecord("timestamp: a forget may not lie in the future")
        return event

    def question(self, fields: JsonObject) -> Question:
        return self.validate(Question, fields)

    def validate(self, model: type[M], fields: JsonObject) -> M:
        if self.require_tenant and fields.get("tenant") is None:
            raise BadRecord("tenant: Field required, since require_tenant is on")
        # Producers write null for what they lack. A null tenant is more likely a bug
        # than a wish to share the default one, and erasures take nothing on trust.
        if model not in (Delete, Forget):
            fields = {k: v for k, v in fields.items() if v is not None or k == "tenant"}
        try:
            return model.model_validate(fields, context=self.zone)
        except ValidationError as error:
            raise BadRecord(describe(error)) from None


def _readable_id(value: object) -> str | None:
    try:
        return _ID.validate_python(value)
    except ValidationError:
        return None


def refusal(fields: JsonObject, error: BadRecord) -> Answer | None:
    """The answer to an invalid question, if there is a request id to address it to."""
    request_id = _readable_id(fields.get("request_id"))
    if request_id is None:
        return None
    return Answer(
        request_id=request_id,
        tenant=_readable_id(fields.get("tenant")) or "default",
        status="error",
        error=Problem(code="bad_request", message=str(error)),
    )
