"""The routes. Writes go to the log; reads come from the store that is current."""

from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field

from memrouter.errors import BadRecord
from memrouter.memory import Memory
from memrouter.messages import Answer, Event, Forget, JsonObject, Receipt
from memrouter_consumer.client import AsyncClient, NoReceipt
from memrouter_consumer.http import listing
from memrouter_consumer.http.access import Caller, Keys
from memrouter_consumer.http.answering import Answering
from memrouter_consumer.http.bodies import (
    Events,
    HttpQuestion,
    described,
    read_object,
    read_objects,
)
from memrouter_consumer.http.guard import Guard
from memrouter_consumer.http.overview import Overview, Status
from memrouter_consumer.http.refusals import EXPECTED, Refusal, explain
from memrouter_consumer.settings import Settings

_PAGE = Path(__file__).with_name("page")
_DELIVERY_SECONDS = 30
_FAILED_ANSWERS = {"bad_request": 400, "reader_failed": 502}


class Accepted(BaseModel):
    """How many events are now in the log."""

    accepted: int


class NoQuery(BaseModel, extra="forbid"):
    """A tenant given in the address must not be passed over in silence."""


class ForgetQuery(NoQuery):
    wait: Annotated[float, Field(ge=0, le=300, description="Seconds to wait for the receipt.")] = 30


def make_app(
    settings: Settings, memory: Memory, client: AsyncClient, answering: Answering
) -> FastAPI:
    app = FastAPI(
        title="MemRouter",
        summary="Long-term memory for chat.",
        version=version("memrouter"),
        # Both of these pages would load their scripts from another site.
        docs_url=None,
        redoc_url=None,
        # Traces would carry query strings and the messages of exceptions.
        telemetry={"exclude": lambda _: True},
        redirect_slashes=False,
        exception_handlers=dict.fromkeys(EXPECTED, explain),
        generate_unique_id_function=lambda route: route.name,
        responses={"default": {"model": Refusal, "description": "The request failed."}},
    )
    app.add_middleware(Guard, settings=settings)
    keys, models = Keys(settings), dict[str, Any]()
    app.include_router(_writes(settings, keys, client, models), prefix="/v1")
    app.include_router(_questions(settings, keys, answering, models), prefix="/v1")
    app.include_router(_reads(settings, keys, memory), prefix="/v1")
    app.mount("/page", StaticFiles(directory=_PAGE))
    app.get("/", include_in_schema=False)(lambda: FileResponse(_PAGE / "index.html"))

    def openapi() -> JsonObject:
        document = FastAPI.openapi(app)
        document["components"]["schemas"] |= models
        return document

    app.openapi = openapi  # type: ignore[method-assign]
    return app


def _json(text: str, status: int = 200) -> Response:
    return Response(text, status, media_type="application/json")


def _writes(settings: Settings, keys: Keys, client: AsyncClient, models: JsonObject) -> APIRouter:
    routes = APIRouter()

    def event(caller: Caller, fields: JsonObject) -> Event:
        read = settings.wire.event(caller.completed(fields))
        caller.tenant(read.tenant)
        return read

    @routes.post("/events", status_code=202, openapi_extra=described(Events, models))
    async def post_events(
        request: Request, caller: Annotated[Caller, Depends(keys)], _: Annotated[NoQuery, Query()]
    ) -> Accepted:
        """Appends turns, edits, deletes and forgets to the log. If one is invalid, none is sent."""
        events = []
        for index, fields in enumerate(await read_objects(request)):
            try:
                events.append(event(caller, fields))
            except BadRecord as error:
                raise BadRecord(f"event {index}: {error}") from None
        return Accepted(accepted=await client.send(events, _DELIVERY_SECONDS))

    @routes.post(
        "/forget",
        response_model=Receipt,
        responses={202: {"model": Accepted, "description": "In the log, and not yet applied."}},
        openapi_extra=described(Forget, models),
    )
    async def forget(
        request: Request,
        caller: Annotated[Caller, Depends(keys)],
        query: Annotated[ForgetQuery, Query()],
    ) -> Response:
        """Erases every turn of a scope, through the log, and waits for the receipt."""
        erasure = event(caller, {"type": "forget"} | await read_object(request))
        if not isinstance(erasure, Forget):
            raise BadRecord("type: must be forget; other events go to /v1/events")
        try:
            return _json((await client.change(erasure, query.wait)).to_json())
        except NoReceipt:
            return _json(Accepted(accepted=1).model_dump_json(), 202)

    return routes


def _questions(
    settings: Settings, keys: Keys, answering: Answering, models: JsonObject
) -> APIRouter:
    routes, body = APIRouter(), described(HttpQuestion, models)

    async def reply(caller: Caller, fields: JsonObject) -> Response:
        question = settings.wire.validate(HttpQuestion, caller.completed(fields))
        caller.tenant(question.tenant)
        answer = await answering.answer(question)
        status = _FAILED_ANSWERS.get(answer.error.code, 500) if answer.error else 200
        return _json(answer.to_json(), status)

    @routes.post("/ask", response_model=Answer, openapi_extra=body)
    async def ask(
        request: Request, caller: Annotated[Caller, Depends(keys)], _: Annotated[NoQuery, Query()]
    ) -> Response:
        """An answer, with its citations and the memories behind it."""
        return await reply(caller, await read_object(request))

    @routes.post("/recall", response_model=Answer, openapi_extra=body)
    async def recall(
        request: Request, caller: Annotated[Caller, Depends(keys)], _: Annotated[NoQuery, Query()]
    ) -> Response:
        """Memories only, best first, whatever the question's `mode`."""
        return await reply(caller, await read_object(request) | {"mode": "recall"})

    return routes


def _reads(settings: Settings, keys: Keys, memory: Memory) -> APIRouter:
    routes, overview = APIRouter(), Overview(settings, memory)

    @routes.get("/memories", response_model=listing.Memories)
    def list_memories(
        caller: Annotated[Caller, Depends(keys)], query: Annotated[listing.MemoryQuery, Query()]
    ) -> Response:
        """A page of a tenant's memories, newest first."""
        page = listing.memories(memory.store, caller.tenant(query.tenant), query)
        return _json(page.model_dump_json(exclude_none=True))

    @routes.get("/conversations", response_model_exclude_none=True)
    def list_conversations(
        caller: Annotated[Caller, Depends(keys)], query: Annotated[listing.PageQuery, Query()]
    ) -> listing.Conversations:
        """A page of a tenant's conversations."""
        return listing.conversations(memory.store, caller.tenant(query.tenant), query)

    @routes.get("/status")
    async def status(
        caller: Annotated[Caller, Depends(keys)], query: Annotated[listing.TenantQuery, Query()]
    ) -> Status:
        """With no tenant named, a caller who may see all of them gets the whole store's counts."""
        whole = query.tenant is None and caller.tenants is None
        return await overview.status(None if whole else caller.tenant(query.tenant))

    return routes
