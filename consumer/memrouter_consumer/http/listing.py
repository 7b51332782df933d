"""Pages of memories and of conversations. A cursor holds a place, so writes never shift a page."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from bisect import bisect_right
from typing import Annotated, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter
from pydantic_core import to_json

from memrouter.errors import BadRecord
from memrouter.messages import MAX_ID_LENGTH, MAX_LIMIT, ContentType, Remembered
from memrouter.store.filters import AllOf, Between, Condition
from memrouter.store.records import TurnRecord
from memrouter.store.store import Store, within
from memrouter.timestamps import micros

T = TypeVar("T")

Name = Annotated[str, Field(min_length=1, max_length=MAX_ID_LENGTH)]

# In microseconds, further from 1970 than any timestamp.
_EVER = 2**53
# Time, then order of arrival, then point id.
_Place = tuple[Annotated[int, Field(ge=-_EVER, le=_EVER)], int, str]
_PLACE: TypeAdapter[_Place] = TypeAdapter(_Place)
_ID = TypeAdapter(str)


class TenantQuery(BaseModel):
    # A misspelt filter must not show more than was meant.
    model_config = ConfigDict(extra="forbid")

    tenant: Name | None = None


class PageQuery(TenantQuery):
    limit: Annotated[int, Field(ge=1, le=MAX_LIMIT)] = 100
    cursor: Annotated[str | None, Field(description="The `next` of the page before.")] = None


class MemoryQuery(PageQuery):
    conversation_id: Name | None = None
    speaker: Name | None = None
    speaker_id: Name | None = None
    content_type: ContentType | None = None


class Memories(BaseModel):
    """Newest first. The last page has no `next`."""

    memories: list[Remembered]
    next: str | None = None


class Conversations(BaseModel):
    """The ids of those that have a memory, in order. The last page has no `next`."""

    conversations: list[str]
    next: str | None = None


def conversations(store: Store, tenant: str, query: PageQuery) -> Conversations:
    ids = store.backend.distinct("conversation_id", within(["memory"], tenant=tenant))
    rest = ids[bisect_right(ids, _read(_ID, query.cursor)) :] if query.cursor else ids
    page = rest[: query.limit]
    return Conversations(conversations=page, next=_cursor(page[-1]) if rest != page else None)


def memories(store: Store, tenant: str, query: MemoryQuery) -> Memories:
    filters = query.model_dump(exclude=set(PageQuery.model_fields))
    where = within(["memory"], tenant=tenant, **filters)
    before = _read(_PLACE, query.cursor) if query.cursor else (_EVER, 0, "")
    # One more than the page shows whether another follows.
    since = _reach_back(store, where, before[0] - 1, query.limit + 1)
    span = AllOf([where, Between("time", since, before[0])])
    found = [r for page in store.pages(TurnRecord, span) for r in page if _place(r) < before]
    shown = sorted(found, key=_place, reverse=True)[: query.limit]
    return Memories(
        memories=[record.as_memory() for record in store.unforgotten(shown)],
        next=_cursor(_place(shown[-1])) if len(found) > len(shown) else None,
    )


def _reach_back(store: Store, where: Condition, until: int, wanted: int) -> int:
    """A time since which there are `wanted` points and not many more, or else all that there are.

    The store scrolls by id only, so this keeps a page from reading a whole history.
    """

    def count(since: int) -> int:
        return store.backend.count(AllOf([where, Between("time", since, until)]))

    enough, too_late = -_EVER, until + 1
    held = count(enough)
    while held > 3 * wanted and too_late - enough > 1:
        middle = (enough + too_late) // 2
        if (found := count(middle)) >= wanted:
            enough, held = middle, found
        else:
            too_late = middle
    return enough


def _place(record: TurnRecord) -> _Place:
    assert record.timestamp
    return micros(record.timestamp), record.seq or 0, record.id


def _cursor(place: _Place | str) -> str:
    return urlsafe_b64encode(to_json(place)).decode().rstrip("=")


def _read(kind: TypeAdapter[T], cursor: str) -> T:
    try:
        return kind.validate_json(urlsafe_b64decode(f"{cursor}=="))
    except ValueError:
        raise BadRecord("cursor: must be the `next` of an earlier page") from None
