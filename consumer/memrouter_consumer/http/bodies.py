"""Reads request bodies within their limits, and describes them for OpenAPI.

`Wire` validates them, not FastAPI, so that a record means the same here as on Kafka.
"""

import asyncio
from typing import Annotated, Any
from uuid import uuid4

from fastapi import HTTPException, Request
from pydantic import Field, TypeAdapter
from pydantic_core import from_json
from starlette.requests import ClientDisconnect

from memrouter.errors import BadRecord
from memrouter.messages import MAX_RECORD_BYTES, Event, Id, JsonObject, Question
from memrouter.wire import load_object

MAX_EVENTS = 1_000
MAX_EVENTS_BYTES = 4_000_000
_READ_SECONDS = 30

Events = Event | Annotated[list[Event], Field(max_length=MAX_EVENTS)]


class HttpQuestion(Question):
    """A question over the conversations that the caller may read."""

    request_id: Id = Field(default_factory=lambda: uuid4().hex)


async def _read(request: Request, limit: int) -> bytes:
    # A form on another site cannot send this type.
    kind = request.headers.get("content-type", "").partition(";")[0]
    if kind.strip().lower() != "application/json":
        raise HTTPException(415, "send the header Content-Type: application/json")
    too_large = HTTPException(413, f"the body exceeds {limit:,} bytes")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_READ_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"the body did not arrive within {_READ_SECONDS} s") from None
    return bytes(body)


async def read_object(request: Request) -> JsonObject:
    return load_object(await _read(request, MAX_RECORD_BYTES))


async def read_objects(request: Request) -> list[JsonObject]:
    """One object, or an array of them."""
    body = await _read(request, MAX_EVENTS_BYTES)
    try:
        parsed = from_json(body.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False)
    except ValueError as error:
        raise BadRecord(f"not one UTF-8 JSON object or array: {error}") from None
    objects = parsed if isinstance(parsed, list) else [parsed]
    if len(objects) > MAX_EVENTS:
        raise HTTPException(413, f"the body holds more than {MAX_EVENTS:,} events")
    if not all(isinstance(each, dict) for each in objects):
        raise BadRecord("each event must be a JSON object")
    return objects


def described(body: Any, models: JsonObject) -> JsonObject:
    """An operation's `requestBody`. The schemas that it refers to are added to `models`."""
    schema = TypeAdapter(body).json_schema(ref_template="#/components/schemas/{model}")
    models |= schema.pop("$defs", {})
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}
